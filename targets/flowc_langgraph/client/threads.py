"""A thread's log, for the runner and the native client."""

from __future__ import annotations

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph

from flowc.engine import RunLog
from flowc_langgraph.runtime.threads import Thread


def thread_config(thread: str, **more: Any) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, **more}}


async def log_on(graph: CompiledStateGraph[Any], thread: str) -> RunLog:
    """With the records that no checkpoint has yet. Raises `LogGap` or `MissingKey`."""
    if (moment := await Thread(graph, thread_config(thread)).read()) is None:
        return RunLog()
    log = moment.view.log()
    log.size += len(moment.view.later)
    return log
