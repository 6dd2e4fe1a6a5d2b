"""The LangGraph target. Only the run-time, from `flowc_langgraph.steps` on, imports LangGraph."""

from flowc_langgraph.compile.generator import LangGraphTarget

target = LangGraphTarget()

__all__ = ["target"]
