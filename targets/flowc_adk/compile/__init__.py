"""Turns a flow into source for ADK. Nothing here imports the engine."""
