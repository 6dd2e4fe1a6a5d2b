"""What this target relies on that LangGraph does not promise. `test_compat.py` checks each.

1. The config keys for a task's checkpointer and its durability.
2. The syntax of a checkpoint's namespace.
3. Channels are made from a checkpoint in the order of the schemas, without a pause.
4. A compiled graph's channels, its nodes, its builder and its class can be changed.
5. A checkpointer takes pending writes under a task id that LangGraph did not make.
6. The beta `DeltaChannel` can be subclassed, and an `Overwrite` makes it store a snapshot.
7. A `Command` can be subclassed, to write more than its `update` shows.
8. The `messages` and `tools` streams are fed by callback handlers of two classes.
9. LangChain has a list of the context variables whose handlers it adds to every run.
"""

from __future__ import annotations

import asyncio
import contextvars
import threading
import uuid
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeGuard, TypeVar

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import _configure_hooks
from langgraph.channels import BaseChannel
from langgraph.channels import DeltaChannel as DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.constants import TAG_HIDDEN
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel._messages import StreamMessagesHandler
from langgraph.pregel._tools import StreamToolCallHandler
from langgraph.runtime import get_runtime
from langgraph.types import Checkpointer, Command

G = TypeVar("G", bound=CompiledStateGraph[Any])
_CHECKPOINTER, _DURABILITY = "__pregel_checkpointer", "__pregel_durability"
_loading = threading.local()


def checkpointer_in(config: RunnableConfig) -> BaseCheckpointSaver[Any] | None:
    saver = config.get("configurable", {}).get(_CHECKPOINTER)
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


def place_of(node_config: RunnableConfig) -> tuple[tuple[str, ...], str]:
    """The namespace that a node's updates are streamed in, and the node's name."""
    *namespace, task = node_config["configurable"]["checkpoint_ns"].split("|")
    return tuple(namespace), task.partition(":")[0]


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
    replaced: Mapping[str, BaseChannel[Any, Any, Any]],
    read: str,
    shown: str | Sequence[str],
    subgraphs: Mapping[str, CompiledStateGraph[Any]],
    helpers: Collection[str] = (),
    hidden: Collection[str] = (),
    first: str | None = None,
) -> G:
    """`replaced` channels stand in for LangGraph's own. Each node's input is the channel `read`.

    Callers get the channels that are `shown`. `helpers` are left out of traces, and `hidden` nodes
    out of streams. The node `first` takes the place of START, which saves a step.
    """
    graph: Any = builder.compile(checkpointer, name=name)
    graph.channels.update(replaced)
    graph.stream_channels, graph.output_channels, graph.__class__ = shown, shown, cls
    for key in builder.nodes:
        node = graph.nodes[key]
        node.channels, node.tags = read, [TAG_HIDDEN] if key in hidden else None
        node.subgraphs = [subgraphs[key]] if key in subgraphs else []
        node.node = _Shortcut(node, is_traced=key not in helpers)
    if first:
        start = graph.nodes[START] = graph.nodes[first].copy({"triggers": [START]})
        start.node = graph.nodes[first].node
    return graph  # type: ignore[no-any-return]


class _Shortcut(Runnable[Any, Any]):
    """Runs a node and its writers. LangGraph's own way also tells the callbacks, if there are none.

    That is a third of a step's cost. The node's input says whether it `is_watched`.
    """

    def __init__(self, node: Any, *, is_traced: bool) -> None:
        self.name, self._bound, self._writers = (
            None,
            node.bound,
            [w.func for w in node.flat_writers],
        )
        self._traced: Runnable[Any, Any] | None = node.node if is_traced else None

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if self._traced and input.is_watched:
            return self._traced.invoke(input, config, **kwargs)
        return self._written(_context_with(config).run(self._bound.invoke, input, config), config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if self._traced and input.is_watched:
            return await self._traced.ainvoke(input, config, **kwargs)
        work = self._bound.ainvoke(input, config)
        return self._written(await asyncio.create_task(work, context=_context_with(config)), config)

    def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if self._traced:
            return self._traced.astream(input, config, **kwargs)
        return super().astream(input, config, **kwargs)

    def _written(self, output: Any, config: RunnableConfig | None) -> Any:
        for write in self._writers:
            write(output, config)
        return output


def _context_with(config: RunnableConfig | None) -> contextvars.Context:
    context = contextvars.copy_context()
    context.run(var_child_runnable_config.set, config)
    return context


class _Command(Command[str]):
    __slots__ = ("_writes",)
    _writes: Mapping[str, Any]

    def _update_as_tuples(self) -> Sequence[tuple[str, Any]]:
        return list(self._writes.items())


def command(shown: Any, goto: Sequence[str], writes: Mapping[str, Any]) -> Command[str]:
    """Traces show its update as `shown`, while the channels get the `writes`."""
    made = _Command(update=shown, goto=goto)
    object.__setattr__(made, "_writes", writes)
    return made


def is_a_stream(handler: object) -> bool:
    """Whether a callback handler is only how LangGraph feeds its `messages` or `tools` stream."""
    return isinstance(handler, StreamMessagesHandler | StreamToolCallHandler)


def is_message_stream(handler: object) -> TypeGuard[StreamMessagesHandler]:
    return isinstance(handler, StreamMessagesHandler)


@contextmanager
def without_global_handlers() -> Iterator[None]:
    """Those that listen through a `with` block, as `get_usage_metadata_callback` does."""
    with ExitStack() as stack:
        for variable, *_ in _configure_hooks:
            stack.callback(variable.reset, variable.set(None))
        yield


@contextmanager
def inside(config: RunnableConfig) -> Iterator[None]:
    """Makes it the config of whatever is called without one."""
    outside = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(outside)


def stream_messages(node_config: RunnableConfig, messages: list[BaseMessage]) -> None:
    """Puts messages in the `messages` stream, as if the node had returned them."""
    metadata = node_config["metadata"]
    for handler in getattr(node_config.get("callbacks"), "handlers", ()):
        if is_message_stream(handler):
            id, name = uuid.uuid4(), metadata["langgraph_node"]
            handler.on_chain_start({}, {}, run_id=id, metadata=metadata, name=name)
            handler.on_chain_end(messages, run_id=id)


def extra_write(
    checkpoint: Mapping[str, str], channel: str, value: Any
) -> tuple[RunnableConfig, list[tuple[str, Any]], str]:
    """The arguments of `put_writes` for a write that belongs to no task."""
    return {"configurable": dict(checkpoint)}, [(channel, value)], str(uuid.uuid4())
