"""What this target relies on that LangGraph does not promise. `test_compat.py` checks each.

1. The config keys for a task's checkpointer and its durability.
2. The syntax of a checkpoint's namespace.
3. Channels are made from a checkpoint in the order of the schemas, without a pause.
4. A compiled graph's channels and its class can be changed.
5. A checkpointer takes pending writes under a task id that LangGraph did not make.
6. The beta `DeltaChannel` can be subclassed, and an `Overwrite` makes it store a snapshot.
"""

from __future__ import annotations

import threading
import uuid
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel
from langgraph.channels import DeltaChannel as DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import get_runtime
from langgraph.types import Checkpointer

G = TypeVar("G", bound=CompiledStateGraph[Any])
_CHECKPOINTER, _DURABILITY = "__pregel_checkpointer", "__pregel_durability"
_loading = threading.local()


def checkpointer_in(config: RunnableConfig) -> BaseCheckpointSaver[Any] | None:
    saver = config["configurable"].get(_CHECKPOINTER)
    return saver if isinstance(saver, BaseCheckpointSaver) else None


def without_checkpoints(configurable: Mapping[str, Any]) -> dict[str, Any]:
    kept = dict(configurable)
    kept.pop(_CHECKPOINTER, None)
    kept.pop(_DURABILITY, None)
    return kept


def current_checkpoint() -> dict[str, str]:
    """The address of the checkpoint that this node has started from."""
    task = get_runtime().execution_info
    assert task is not None
    return {
        "thread_id": str(task.thread_id),
        "checkpoint_ns": task.checkpoint_ns.rpartition("|")[0],
        "checkpoint_id": task.checkpoint_id,
    }


def is_subgraph(node_config: RunnableConfig) -> bool:
    return "|" in node_config["configurable"]["checkpoint_ns"]


def is_called_again(node_config: RunnableConfig) -> bool:
    """Whether this is a subgraph's subgraph, or one that the same task has called before."""
    return bool(node_config["configurable"]["checkpoint_ns"].count("|") > 1)


def is_called_late(config: RunnableConfig) -> bool:
    """Whether a node of another graph makes this call, other than in its thread's first step."""
    if not config["configurable"].get("checkpoint_ns"):
        return False
    return is_subgraph(config) or config["metadata"].get("langgraph_step") != 1


def share_with_next_channels(value: object) -> None:
    """For the first channel that is made from a checkpoint."""
    _loading.value = weakref.ref(value)


def shared_by_first_channel() -> Any:
    return _loading.value()


def compile_as(
    cls: type[G],
    builder: StateGraph[Any],
    checkpointer: Checkpointer,
    *,
    name: str,
    hidden: Mapping[str, BaseChannel[Any, Any, Any]],
    replaced: Mapping[str, BaseChannel[Any, Any, Any]],
    streamed: str | Sequence[str],
    returned: str | Sequence[str],
) -> G:
    """`hidden` channels are in no schema. `replaced` ones stand in for LangGraph's own."""
    builder.channels.update(hidden)
    graph: Any = builder.compile(checkpointer, name=name)
    graph.channels.update(replaced)
    graph.stream_channels, graph.output_channels, graph.__class__ = streamed, returned, cls
    return graph  # type: ignore[no-any-return]


def extra_write(
    checkpoint: Mapping[str, str], channel: str, value: Any
) -> tuple[RunnableConfig, list[tuple[str, Any]], str]:
    """The arguments of `put_writes` for a write that belongs to no task."""
    return {"configurable": dict(checkpoint)}, [(channel, value)], str(uuid.uuid4())
