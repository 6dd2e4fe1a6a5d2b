"""Reads a thread from outside the graph's nodes."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import Any, NamedTuple, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, StateUpdate

from flowc_langgraph.runtime import compat
from flowc_langgraph.runtime.batches import after, numbered
from flowc_langgraph.runtime.invocation import CURRENT
from flowc_langgraph.runtime.program import Program
from flowc_langgraph.runtime.recorder import Pending
from flowc_langgraph.runtime.state_view import StateView

T = TypeVar("T")


def program_of(graph: CompiledStateGraph[Any]) -> Program:
    program: Program = graph.channels[CURRENT].program  # type: ignore[union-attr]
    return program


def at_once(work: Coroutine[Any, Any, T]) -> T:
    """The result of work on a `blocking` thread, which never waits for an event loop."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise AssertionError("Blocking work has waited.")


class Moment(NamedTuple):
    """One checkpoint of a thread."""

    view: StateView
    #: The config of the checkpoint before it.
    parent: RunnableConfig | None
    interrupt_ids: list[str]
    #: Whether a task that started from it has raised, as the first does for an invalid input.
    has_failed: bool


class Thread:
    """Under `invoke` and `update_state` it is `blocking`, and uses the checkpointer's sync side."""

    def __init__(
        self, graph: CompiledStateGraph[Any], config: RunnableConfig, *, blocking: bool = False
    ) -> None:
        self._graph, self.config, self.blocking = graph, config, blocking
        self.program = program_of(graph)
        #: What `update_state` returns.
        self.made = config
        self._is_paused = False
        self._reader = graph.copy({"stream_channels": CURRENT, "auto_validate": False})

    async def read(self, config: RunnableConfig | None = None) -> Moment | None:
        """The thread's own checkpoint, with the records beside it. Or else one before that."""
        saver = compat.checkpointer_in(self.config) or self._graph.checkpointer
        if not isinstance(saver, BaseCheckpointSaver):
            raise ValueError("No checkpointer set")
        saved = await self._call(saver, "get_tuple", config or self._address())
        if saved is None:
            return None
        at = self._at(saved.config)
        state = await self._call(CompiledStateGraph, "get_state", self._reader, at)
        view: StateView = state.values.owner.view
        if config is None and await self._is_latest(saver, saved.checkpoint["id"]):
            size = max(view.size, max(numbered(view.batches(), view.sealer), default=-1) + 1)
            view.later = after(size, Pending.of(saved, view.sealer).records)
        ids = [each.id for each in state.interrupts]
        return Moment(view, saved.parent_config, ids, any(task.error for task in state.tasks))

    async def write(self, update: Command[str] | dict[str, Any]) -> None:
        """Adds a checkpoint, which is then the thread's own."""
        layout = self.program.layout
        await self.pass_on(update, layout.begin)
        self._is_paused = isinstance(update, Command) and update.goto == [layout.pause]

    async def ask_again(self) -> None:
        """An interrupt belongs to one checkpoint, so after a `write` the thread would show none."""
        if self._is_paused and not self.config["configurable"].get("checkpoint_ns"):
            await self._call(self._graph, "invoke", None, self._address(checkpoint_id=None))

    async def pass_on(self, values: Any, as_node: str | None) -> None:
        """LangGraph's own `update_state`."""
        steps = [[StateUpdate(values, as_node)]]
        made = await self._call(
            CompiledStateGraph, "bulk_update_state", self._graph, self.config, steps
        )
        self.config, self.made = self._at(made), made
        self._is_paused = False

    async def _is_latest(self, saver: Any, id: str) -> bool:
        """What is beside an earlier checkpoint is the future of another branch."""
        if not self.config["configurable"].get("checkpoint_id"):
            return True
        latest = await self._call(saver, "get_tuple", self._address(checkpoint_id=None))
        return bool(latest and latest.checkpoint["id"] == id)

    def _address(self, **changes: Any) -> RunnableConfig:
        given = self.config["configurable"] | changes
        given["thread_id"] = str(given["thread_id"])
        return {"configurable": {key: value for key, value in given.items() if value is not None}}

    def _at(self, checkpoint: RunnableConfig) -> RunnableConfig:
        settings = self.config["configurable"] | checkpoint["configurable"]
        return {**self.config, "configurable": settings}

    async def _call(self, owner: Any, method: str, *args: Any) -> Any:
        if self.blocking:
            return getattr(owner, method)(*args)
        return await getattr(owner, f"a{method}")(*args)
