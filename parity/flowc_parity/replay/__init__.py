"""Plays a scenario on one target, with each call answered, replayed or made once."""
