"""A sub-flow as a LangGraph subgraph, which is streamed and traced under its own nodes' names.

It has no checkpoints. Its work is in the journal of the run, so a resume starts it at the nodes
that are due, and a pause leaves it as a value for the run's one interrupt.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Annotated, Any, Self

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.channels import EphemeralValue, UntrackedValue
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from flowc.engine import (
    HALTS,
    FlowError,
    FlowGraph,
    Frame,
    FrameSteps,
    Halt,
    UsageError,
    Values,
    thaw,
)
from flowc_langgraph.compile.analysis import Layout
from flowc_langgraph.runtime import compat
from flowc_langgraph.runtime.calls import GraphCall
from flowc_langgraph.runtime.drawing import Drawn, subflow_of
from flowc_langgraph.runtime.message_ids import Numbering
from flowc_langgraph.runtime.messages import message_fields, shown_messages
from flowc_langgraph.runtime.program import Program
from flowc_langgraph.runtime.schemas import typed_dict
from flowc_langgraph.runtime.transcripts import Transcripts
from flowc_langgraph.runtime.writes import NodeInput, own_writes

_INPUT, _SHOWN = "flowc:input", "flowc:shown"


class SubRun:
    """One run of a sub-flow."""

    def __init__(self, frame: Frame, program: Program, call: GraphCall, chats: Transcripts) -> None:
        self._frame, self._steps, self._schema = frame, FrameSteps(frame), frame.graph.schema
        self._call, self._transcripts = call, chats
        self._graph: Subgraph = program.subgraph_of(frame.graph)
        self._names, self._chats = self._graph.layout.names, message_fields(frame.graph)
        # A field that a flow keeps from its callers would otherwise be shown by its sub-flow.
        outer, root = _current.get(), program.graph.schema
        is_nested = outer is not None and outer._call is call
        hidden = outer._hidden if outer and is_nested else root.fields.keys() - root.outputs.keys()
        self._hidden: set[str] = hidden | (self._schema.fields.keys() - self._schema.outputs.keys())
        self._outputs = [name for name in self._schema.outputs if name not in hidden]
        self._unfinished = 0
        self._halt: Halt | None = None
        self.due: list[str] = []
        self.has_news = True

    async def drive(self) -> None:
        """Raises the sub-flow's `Halt`."""
        if not await self._advance():
            return
        outside = _current.set(self)
        try:
            async for _ in self._graph.astream(self.node_input(), stream_mode=[]):
                pass
        finally:
            _current.reset(outside)
        if self._halt:
            raise self._halt

    async def visit(self, name: str, config: RunnableConfig) -> Command[str]:
        """The last sibling to finish merges the superstep."""
        values = self._frame.state.values  # which a lone node with a route changes at once
        lengths = {field: len(values[field] or ()) for field in self._chats}
        halt, writes = await self._steps.visit(name), None
        if (task := asyncio.current_task()) and task.cancelling():  # user code swallowed it
            raise asyncio.CancelledError
        if halt:
            self._call.leave_out(config)
        elif self._call.shows_subgraphs or self._call.is_watched:
            writes = self._writes_of(name, lengths)
        self._unfinished -= 1
        if self._unfinished:
            return compat.command(writes, (), {_SHOWN: writes})
        try:
            await self._advance()
        except HALTS as stopped:
            if stopped is halt and isinstance(halt, FlowError):
                raise  # so that traces show which node has failed
            self._halt, self.due = stopped, []
        self.has_news = not self._halt
        return compat.command(writes, self.due, {_SHOWN: writes})

    def node_input(self) -> NodeInput:
        state = self.fields(self._schema.fields) if self._call.is_watched else None
        return NodeInput.of(self, self._schema, state, self._outputs)

    def outputs(self) -> Values:
        is_read = self._call.shows_subgraphs or self._call.is_watched
        return self.fields(self._outputs) if is_read else {}

    def fields(self, names: Iterable[str]) -> Values:
        values = {name: thaw(self._frame.state.values[name]) for name in names}
        for name in self._chats & values.keys():
            values[name] = values[name] and shown_messages(values[name], self._ids(name).id_at)
        return values

    async def _advance(self) -> list[str]:
        self.due = [self._names[name] for name in await self._steps.next_nodes()]
        self._unfinished = len(self.due)
        return self.due

    def _writes_of(self, name: str, lengths: Mapping[str, int]) -> Values | None:
        writes = own_writes(self._steps.outcome(name), self._schema)
        writes = {field: write for field, write in writes.items() if field not in self._hidden}
        for field in self._chats & writes.keys():
            if isinstance(writes[field], list):
                adds, ids = self._schema.fields[field].kind == "append", self._ids(field)
                first = lengths[field] if adds else 0
                new = [ids.id_at(first + n) for n in range(len(writes[field]))]
                writes[field] = shown_messages(writes[field], new.__getitem__)
        return writes or None

    def _ids(self, name: str) -> Numbering:
        frame = self._frame
        if frame.root_field(name):
            return self._transcripts.ids(name)
        return Numbering.fresh(frame.session.run_id, frame.prefix, name)


#: The run that a subgraph is being called for.
_current = ContextVar[SubRun | None]("sub_run", default=None)


class _Step(Runnable[NodeInput, Command[str]]):
    def __init__(self, name: str) -> None:
        self.name = self._node = name

    async def ainvoke(
        self, input: NodeInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Command[str]:
        assert config is not None
        run: SubRun = input.owner
        return await run.visit(self._node, config)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        raise NotImplementedError  # `_StartChannel` has refused the call


class _RunChannel(UntrackedValue[Any]):
    _run: SubRun | None = None

    def from_checkpoint(self, checkpoint: Any) -> Self:
        channel = type(self)(self.typ)
        channel._run = _current.get()
        return channel

    def is_available(self) -> bool:
        return True


class _InputChannel(_RunChannel):
    def get(self) -> Any:
        return self._run and self._run.node_input()


class _ShownChannel(_RunChannel):
    def update(self, values: Sequence[Any]) -> bool:
        return bool(values and self._run and self._run.has_news)

    def get(self) -> Any:
        return self._run.outputs() if self._run else {}


class _StartChannel(EphemeralValue[Any]):
    """Leads to the nodes that are due, which after a resume need not be the first."""

    def update(self, values: Sequence[Any]) -> bool:
        if values and not isinstance(values[0], NodeInput):
            raise UsageError("A sub-flow's graph runs only inside its flow. Compile the sub-flow.")
        start = [Command(update={_SHOWN: None}, goto=each.owner.due) for each in values]
        return super().update(start)


class Subgraph(Drawn):
    @property
    def layout(self) -> Layout:
        layout: Layout = self.builder.state_schema.layout
        return layout


def subgraph(flow: FlowGraph, program: Program) -> Subgraph:
    layout = Layout(flow)
    channels = {_INPUT: Annotated[Any, _InputChannel], _SHOWN: Annotated[Any, _ShownChannel]}
    state = typed_dict(flow.state.__name__, channels)
    state.layout = layout  # a copy of the graph keeps its schemas, and little else
    builder = StateGraph(state).add_edge(START, END)
    for name, alias in layout.names.items():
        builder.add_node(alias, _Step(name))  # type: ignore[type-var]
    graph = compat.compile_as(
        Subgraph,
        builder,
        None,
        name=flow.name,
        replaced={START: _StartChannel(Any)},
        read=_INPUT,
        shown=_SHOWN,
        subgraphs=subgraphs_of(layout, program),
    )
    graph.config = {"recursion_limit": sys.maxsize}
    return graph


def subgraphs_of(layout: Layout, program: Program) -> dict[str, CompiledStateGraph[Any]]:
    children = {alias: subflow_of(layout.graph.nodes[name]) for name, alias in layout.names.items()}
    return {alias: program.subgraph_of(child) for alias, child in children.items() if child}
