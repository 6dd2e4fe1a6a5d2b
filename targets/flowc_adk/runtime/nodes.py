"""The nodes of a generated workflow. ADK schedules them, and the kernel does each one's work."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from typing import Any, ClassVar, Self

from google.adk import Context, Event
from google.adk.workflow import Node, Workflow
from pydantic import Field

from flowc.engine import HALTS, FlowGraph, all_of, ready_among
from flowc_adk.compile.names import node_name
from flowc_adk.runtime.drawing import ANY, NEXT, DrawnFlow, miswired
from flowc_adk.runtime.invocation import FlowLevel
from flowc_adk.runtime.level import level_of
from flowc_adk.runtime.outbox import Outbox, add_to, current_outbox


class Worker(Node):
    """Does its `work` in a task, and meanwhile yields events, so that finished calls are stored.

    With `wait_for_output`, ADK takes it for finished only once it has given a route or an output.
    Without either, the workflow stops there, and a resume runs the node again.
    """

    rerun_on_resume: bool = True
    wait_for_output: bool = True
    #: For `flow_of`. A run has its own.
    flow: Any = Field(default=None, exclude=True, repr=False)
    merges: ClassVar[bool] = False

    @property
    def runs(self) -> Collection[str] | None:
        """The flow's nodes that an edge to this one starts, or None for those that follow it."""
        return ()

    @property
    def flow_name(self) -> str:
        """Its name in the flow. A helper has one that no node can have."""
        return f"<{self.name}>"

    def is_silent(self, level: FlowLevel) -> bool:
        """Whether nothing can need an event of this node's while it works."""
        return False

    async def work(self, level: FlowLevel, ctx: Context) -> None:
        raise NotImplementedError

    def conclude(self, level: FlowLevel) -> Event | None:
        """The node's last event. By default, it ends the superstep."""
        frame, drawing = level.supersteps.frame, level.drawing
        level.supersteps.commit()
        ready = ready_among(frame.graph, frame.position.pending)
        if not ready and drawing.is_last(self.name):
            return level.stop()
        return level.moving_on(drawing.route(self.name, ready))

    async def run_node_impl(self, *, ctx: Context, node_input: Any) -> AsyncGenerator[Any, None]:
        level: FlowLevel = level_of(ctx)
        invocation = level.invocation
        if ctx.node_path in invocation.finished:  # a second answer to it has woken it
            ctx.route = invocation.finished[ctx.node_path]
            return
        async with level.at_work(ctx):
            if invocation.due:
                await invocation.catch_up()
                with invocation.storing(invocation.event()) as event:
                    yield event
            done: asyncio.Future[None]
            if self.is_silent(level):
                outbox, done = None, await self._work_here(level, ctx)
            else:
                outbox = Outbox(ctx, level.supersteps.frame.path + self.flow_name)
                done = task = asyncio.create_task(self._work_for(outbox, level))
                async with aclosing(invocation.attend(outbox, task)) as events:
                    async for posted in events:
                        yield posted
            async with invocation.turn:
                await invocation.catch_up()
                try:
                    last = self._last_event(level, done)
                except Exception as error:
                    level.break_down(error)
                    return
                if outbox and (posted := outbox.take_event()):
                    if last is None or last.content:
                        yield posted
                    else:
                        add_to(last, posted)
                with invocation.storing(last):
                    yield last
                level.last_event_stored()
        if level is invocation and invocation.run.error and not invocation.driven:
            raise invocation.run.error

    async def _work_for(self, outbox: Outbox, level: FlowLevel) -> None:
        current_outbox.set(outbox)
        await self.work(level, outbox.ctx)

    async def _work_here(self, level: FlowLevel, ctx: Context) -> asyncio.Future[None]:
        """Saves the cost of a task."""
        done = asyncio.get_running_loop().create_future()
        try:
            await self.work(level, ctx)
            done.set_result(None)
        except (Exception, *HALTS) as error:
            done.set_exception(error)
        if (task := asyncio.current_task()) and task.cancelling():  # the node has swallowed that
            raise asyncio.CancelledError from done.exception()
        return done

    def _last_event(self, level: FlowLevel, task: asyncio.Future[None]) -> Event | None:
        if level.invocation.canceled and task.cancelled():
            return level.invocation.event()
        try:
            task.result()
            return self.conclude(level)
        except HALTS as halt:
            return level.stop(halt)


class FlowNode(Worker):
    #: Its name in the flow, if ADK reserves that.
    renamed_from: str | None = None
    #: `adk web` draws a sub-flow's `graph`, or an Agent's `tools` and their workflows as `nodes`.
    graph: Any = Field(default=None, repr=False)
    nodes: list[Workflow] | None = Field(default=None, repr=False)
    tools: list[str] | None = None

    @classmethod
    def named(cls, name: str, in_adk: str | None = None) -> Self:
        return cls(name=in_adk or name, renamed_from=name if name != (in_adk or name) else None)

    def describe(self, flow: FlowGraph) -> None:
        """Takes on what ADK shows of the flow's node."""
        node = flow.nodes[self.flow_name]
        self.description = node.label or node.summary
        children = flow.children.get(node.name, ())
        nested = [child.drawing.workflow for child in children if isinstance(child, DrawnFlow)]
        if tools := getattr(node.action, "tools", None):
            self.tools, self.nodes = list(map(_tool_name, tools)), nested or None
        elif nested:
            self.graph = nested[0].graph

    @property
    def flow_name(self) -> str:
        return self.renamed_from or self.name

    @property
    def runs(self) -> Collection[str]:
        return (self.flow_name,)

    def is_silent(self, level: FlowLevel) -> bool:
        graph = level.supersteps.frame.graph
        node = graph.nodes.get(self.flow_name)
        return bool(node and not (node.takes_context or graph.gates) and level.is_settled)


def _tool_name(tool: Any) -> str:
    named = getattr(tool, "graph", tool)  # a sub-flow goes by its flow's name
    return str(getattr(named, "name", None) or getattr(named, "__name__", named))


class SingleNode(FlowNode):
    """A whole superstep: the node's gate, its visit, the merge and the route."""

    async def work(self, level: FlowLevel, ctx: Context) -> None:
        async def step() -> None:
            if len(ready := await level.open_for(self.flow_name)) > 1:
                raise miswired(f"{', '.join(ready)} must run as siblings")
            await level.supersteps.visit(self.flow_name)

        await level.stoppable(step)


class Sibling(FlowNode):
    """It never fails or pauses, as ADK would stop the others. The merge node does that for it."""

    async def work(self, level: FlowLevel, ctx: Context) -> None:
        async def visit() -> None:
            try:
                ready = await level.open_for(self.flow_name)
            except HALTS:  # the merge node meets the same
                return
            if ctx.parent_ctx is not None and isinstance(ctx.parent_ctx.node, Workflow):
                level.drawing.check_merges(self.name, len(ready))
            await level.supersteps.visit(self.flow_name, commits_here=False)

        await level.stoppable(visit)

    def conclude(self, level: FlowLevel) -> Event:
        return level.moving_on(NEXT)


class Pause(Worker):
    """Asks the gates of the siblings that follow it."""

    description: str = "Waits until the next nodes are approved."

    @property
    def runs(self) -> None:
        return None

    async def work(self, level: FlowLevel, ctx: Context) -> None:
        await level.stoppable(level.supersteps.open)

    def conclude(self, level: FlowLevel) -> Event:
        return level.moving_on(NEXT)


class Merge(Worker):
    """Ends a superstep. On a resume, it first runs the siblings that had failed or paused."""

    description: str = "Merges the writes of parallel nodes."
    merges: ClassVar[bool] = True

    async def work(self, level: FlowLevel, ctx: Context) -> None:
        graph, supersteps = level.supersteps.frame.graph, level.supersteps
        await level.stoppable(supersteps.open)
        # The journal says what has finished. A new id keeps ADK from replaying an earlier try.
        run_id = f"e{len(ctx.session.events)}"
        siblings = (Sibling.named(name, node_name(graph, name)) for name in supersteps.due)
        await all_of(ctx.run_node(sibling, run_id=run_id) for sibling in siblings)
        if level.invocation.canceled:
            raise asyncio.CancelledError


class Stepper(Merge):
    """Takes a whole superstep, whatever its nodes are."""

    description: str = "Takes a superstep that is not drawn."

    @property
    def runs(self) -> Collection[str]:
        return ANY

    def looping(self) -> Any:
        """The edges with which it takes all of a flow's supersteps."""
        return self, {self.name: self, "_end": End(name="_end")}


class End(Worker):
    """Gives the output, for a flow whose last node has other edges too."""

    description: str = "Gives the output."

    async def work(self, level: FlowLevel, ctx: Context) -> None:
        return None
