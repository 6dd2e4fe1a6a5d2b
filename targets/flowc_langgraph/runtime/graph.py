"""The compiled graph. It sees each call before LangGraph stores anything of it."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.graph import Graph
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from flowc_langgraph.runtime import compat
from flowc_langgraph.runtime.calls import GraphCall, claims, current_call
from flowc_langgraph.runtime.inputs import hidden_input
from flowc_langgraph.runtime.program import Program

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
        call.may_be_repeated = compat.is_called_late(inherited)
        if isinstance(input, Command):
            input = dataclasses.replace(input, resume=_with_tickets(input.resume, call))
        elif input is not None:
            input = hidden_input(input, program_of(self), call, is_stored=bool(has_saver))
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


@contextmanager
def _loading(call: GraphCall) -> Iterator[None]:
    outside = current_call.set(call)
    try:
        yield
    finally:
        current_call.reset(outside)


def _with_tickets(resume: Any, call: GraphCall) -> Any:
    """Replies may hold secrets, or values that LangGraph's serializer would refuse or change."""
    if resume is None:
        return None
    if isinstance(resume, Mapping) and all(_INTERRUPT_ID.fullmatch(str(key)) for key in resume):
        return {id: call.ticket_for(replies) for id, replies in resume.items()}
    return call.ticket_for(resume)
