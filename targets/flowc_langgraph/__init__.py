"""The LangGraph target. Only `steps`, `runtime` and `client` import LangGraph."""

from flowc_langgraph.compile.generator import LangGraphTarget

target = LangGraphTarget()

__all__ = ["target"]
