"""Turns a flow into source for Temporal. Nothing here imports the engine."""
