"""Turns a flow into source for LangGraph. Nothing here imports the engine."""
