"""The compiled graph. It sees each call before LangGraph stores anything of it."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing, closing, contextmanager
from itertools import chain
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.graph import Graph
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, StateUpdate

from flowc.engine import MASK
from flowc_langgraph.runtime import compat
from flowc_langgraph.runtime.calls import GraphCall, claims, current_call
from flowc_langgraph.runtime.inputs import may_hold_secret, sealed_input
from flowc_langgraph.runtime.program import Program
from flowc_langgraph.runtime.recorder import LOG, SIZE
from flowc_langgraph.runtime.state_view import no_outside_updates

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")
_NO_MORE = object()


class FlowStateGraph(CompiledStateGraph[Any]):
    """`invoke` and the other ways to call a graph all go through `stream` or `astream`."""

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Iterator[Any]:
        with self._called(input, config, options) as (call, stored):
            inner: Any = super().stream(stored, config, **options)
            with closing(inner):
                with _loading(call):
                    chunk = next(inner, _NO_MORE)
                while chunk is not _NO_MORE and not call.fault:
                    call.is_parked = True
                    yield chunk
                    call.is_parked = False
                    chunk = next(inner, _NO_MORE)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        with self._called(input, config, options) as (call, stored):
            inner: Any = super().astream(stored, config, **options)
            async with aclosing(inner):
                with _loading(call):
                    chunk = await anext(inner, _NO_MORE)
                while chunk is not _NO_MORE and not call.fault:
                    call.is_parked = True
                    yield chunk
                    call.is_parked = False
                    chunk = await anext(inner, _NO_MORE)

    def astream_events(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        events = super().astream_events(input, config, **options)
        is_private = isinstance(input, Command) or may_hold_secret(input, program_of(self))
        return (
            _without(input, events) if is_private and isinstance(events, AsyncIterator) else events
        )

    def bulk_update_state(  # type: ignore[override]
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]], **options: Any
    ) -> RunnableConfig:
        for update in chain.from_iterable(supersteps):
            self._refuse_update(update.values)
        return super().bulk_update_state(config, supersteps, **options)

    async def abulk_update_state(  # type: ignore[override]
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]], **options: Any
    ) -> RunnableConfig:
        for update in chain.from_iterable(supersteps):
            self._refuse_update(update.values)
        return await super().abulk_update_state(config, supersteps, **options)

    def _refuse_update(self, values: Any) -> None:
        """LangGraph would store it first, secrets and all."""
        if values and not (isinstance(values, Mapping) and values.keys() == {LOG, SIZE}):
            raise no_outside_updates()

    def get_graph(self, config: RunnableConfig | None = None, **options: Any) -> Graph:
        return self._without_idle_helper(super().get_graph(config, **options))

    async def aget_graph(self, config: RunnableConfig | None = None, **options: Any) -> Graph:
        return self._without_idle_helper(await super().aget_graph(config, **options))

    def _without_idle_helper(self, drawing: Graph) -> Graph:
        layout = program_of(self).layout
        if layout.pause not in layout.nodes and layout.pause in drawing.nodes:
            drawing.remove_node(drawing.nodes[layout.pause])
        return drawing

    @contextmanager
    def _called(
        self, input: Any, config: RunnableConfig | None, options: dict[str, Any]
    ) -> Iterator[tuple[GraphCall, Any]]:
        """The call, and what LangGraph may store in place of its input."""
        inherited = ensure_config(config)  # a node that calls a graph need not pass its own on
        has_saver = isinstance(self.checkpointer, BaseCheckpointSaver) or (
            self.checkpointer is not False and compat.checkpointer_in(inherited)
        )
        if has_saver and not options.get("durability") and "checkpoint_during" not in options:
            options["durability"] = "sync"  # LangGraph's default lets steps outrun their storage
        modes = options.get("stream_mode")
        call = GraphCall("custom" in ([modes] if isinstance(modes, str) else modes or ()))
        call.settings = (self.config or {}).get("configurable", {}) | inherited["configurable"]
        is_fork = bool(call.settings.get("checkpoint_id"))
        call.may_be_repeated = is_fork or compat.is_called_late(inherited)
        if isinstance(input, Command):
            self._refuse_update(input.update)
            # The flow decides where it goes, so a `goto` only wakes the run.
            is_reply = input.resume is not None
            input = Command(resume=_with_tickets(input.resume, call)) if is_reply else None
        elif may_hold_secret(input, program := program_of(self)):
            input = sealed_input(input, program) if has_saver else call.ticket_for(input)
        claims.open(call)
        try:
            yield call, input
            if call.fault:
                raise call.fault
        finally:
            if not call.is_parked:  # its last checkpoint may have been stored only just now
                call.note_activity()
            claims.close(call)


def program_of(graph: CompiledStateGraph[Any]) -> Program:
    program: Program = graph.builder.state_schema.program
    return program


async def _without(input: Any, events: Any) -> AsyncIterator[Any]:
    """LangChain adds the input to the first event, as the caller gave it."""
    async with aclosing(events):
        async for event in events:
            if event["data"].get("input") is input:
                event["data"]["input"] = MASK
            yield event


@contextmanager
def _loading(call: GraphCall) -> Iterator[None]:
    outside = current_call.set(call)
    try:
        yield
    finally:
        current_call.reset(outside)


def _with_tickets(resume: Any, call: GraphCall) -> Any:
    """Replies may hold secrets, or values that LangGraph's serializer would refuse or change."""
    if isinstance(resume, Mapping) and all(_INTERRUPT_ID.fullmatch(str(key)) for key in resume):
        return {id: call.ticket_for(replies) for id, replies in resume.items()}
    return call.ticket_for(resume)
