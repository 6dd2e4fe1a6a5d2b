"""Reads a thread's log from outside the graph."""

from __future__ import annotations

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph

from flowc.engine import RunLog
from flowc_langgraph.runtime.batches import after, log_of, numbered
from flowc_langgraph.runtime.graph import program_of
from flowc_langgraph.runtime.recorder import LOG, SIZE, Pending


def thread_config(thread: str, **more: Any) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, **more}}


async def log_on(graph: CompiledStateGraph[Any], thread: str) -> RunLog:
    """With the records that no checkpoint has yet. Raises `LogGap` or `MissingKey`."""
    assert isinstance(graph.checkpointer, BaseCheckpointSaver)
    saved, sealer = (
        await graph.checkpointer.aget_tuple(thread_config(thread)),
        program_of(graph).sealer,
    )
    if saved is None:
        return RunLog()
    reader = graph.copy({"stream_channels": LOG, "auto_validate": False})
    records = numbered((await reader.aget_state(saved.config)).values, sealer)
    size = max(saved.checkpoint["channel_values"].get(SIZE, 0), max(records, default=-1) + 1)
    return log_of(records | after(size, Pending.of(saved, sealer).records), size)
