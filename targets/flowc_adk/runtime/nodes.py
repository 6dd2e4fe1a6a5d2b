"""The nodes of a generated workflow. ADK schedules them, and the kernel does each one's work."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from typing import Any, ClassVar, Self

from google.adk import Context, Event
from google.adk.workflow import Node, Workflow
from pydantic import PrivateAttr

from flowc.engine import HALTS, FlowGraph, all_of, ready_among
from flowc_adk.compile.names import node_name
from flowc_adk.runtime import compat
from flowc_adk.runtime.edges import ANY, NEXT, miswired
from flowc_adk.runtime.invocation import Invocation
from flowc_adk.runtime.opening import open_invocation
from flowc_adk.runtime.program import Program
from flowc_adk.runtime.session_runs import lost, own_events


class Start(Node):
    """Begins or restores the run. It emits nothing, so ADK runs it again on every resume."""

    rerun_on_resume: bool = True
    _program: Program = PrivateAttr()

    @classmethod
    def of(cls, program: Program, name: str) -> Self:
        start = cls(name=name, description="Reads the input, or the answers.")
        start._program = program
        return start

    @property
    def program(self) -> Program:
        return self._program

    async def run_node_impl(self, *, ctx: Context, node_input: Any) -> AsyncGenerator[Any, None]:
        program, outer = self.program, ctx.parent_ctx
        assert outer is not None and isinstance(outer.node, Workflow)
        program.read_edges(outer.node)
        if program.edges.is_last(self.name):
            raise miswired(f"no edge leads from {self.name}")
        handed_over = program.handed_over.get(ctx.invocation_id)
        invocation = handed_over or await open_invocation(program, outer, node_input)
        if invocation.resumed:
            events = own_events(outer, compat.unrewound(outer.session.events))
            if program.edges.has_lost_a_join(events):
                raise lost("the event of a join")
            routed = (event for event in events if event.actions.route is not None)
            invocation.finished = {event.node_info.path: event.actions.route for event in routed}
        invocation.enter(outer)
        yield None


def program_of(workflow: Workflow) -> Program:
    for node in workflow.graph.nodes if workflow.graph else ():
        if isinstance(node, Start):
            node.program.read_edges(workflow)
            return node.program
    raise miswired("it has no start node")


class _Worker(Node):
    """Does its `work` in a task, and meanwhile yields events, so that finished calls are stored.

    With `wait_for_output`, ADK takes it for finished only once it has given a route or an output.
    Without either, the workflow stops there, and a resume runs the node again.
    """

    rerun_on_resume: bool = True
    wait_for_output: bool = True
    merges: ClassVar[bool] = False

    @property
    def runs(self) -> Collection[str] | None:
        """The flow's nodes that an edge to this one starts, or None for those that follow it."""
        return ()

    async def work(self, invocation: Invocation, ctx: Context) -> None:
        raise NotImplementedError

    def conclude(self, invocation: Invocation, ctx: Context) -> Event:
        """The node's last event. By default, it ends the superstep."""
        frame, edges = invocation.run.frame, invocation.edges
        invocation.supersteps.commit()
        ready = ready_among(frame.graph, frame.position.pending)
        if not ready and edges.is_last(self.name):
            return invocation.stop(ctx)
        return invocation.event(edges.route(self.name, ready))

    async def run_node_impl(self, *, ctx: Context, node_input: Any) -> AsyncGenerator[Any, None]:
        invocation = Invocation.of(ctx)
        if ctx.node_path in invocation.finished:  # a second answer to it has woken it
            ctx.route = invocation.finished[ctx.node_path]
            return
        async with invocation.salvaging(ctx):
            if invocation.due:
                await invocation.catch_up()
                yield invocation.event()
            task = asyncio.create_task(self.work(invocation, ctx))
            async with aclosing(invocation.attend(self.flow_name, task)) as events:
                async for event in events:
                    yield event
            async with invocation.turn:
                await invocation.catch_up()
                try:
                    event = self._last_event(invocation, ctx, task)
                except Exception as error:
                    if not invocation.driven:
                        raise
                    invocation.fault = error
                    invocation.cancel()
                    return
                yield event
                if invocation.storing_end:
                    invocation.release()
                invocation.storing_end = False
        if invocation.run.error and not invocation.driven:
            raise invocation.run.error

    def _last_event(self, invocation: Invocation, ctx: Context, task: asyncio.Task[Any]) -> Event:
        if invocation.canceled and task.cancelled():
            return invocation.event()
        try:
            task.result()
            return self.conclude(invocation, ctx)
        except HALTS as halt:
            return invocation.stop(ctx, halt)

    @property
    def flow_name(self) -> str:
        """Its name in the flow. A helper has one that no node can have."""
        return f"<{self.name}>"


class _FlowNode(_Worker):
    #: Its name in the flow, if ADK reserves that.
    renamed_from: str | None = None

    @classmethod
    def of(cls, graph: FlowGraph, name: str) -> Self:
        if name not in graph.nodes:
            raise miswired(f"the flow has no node {name}")
        node, own = graph.nodes[name], node_name(graph, name)
        description = node.label or node.summary
        return cls(name=own, description=description, renamed_from=None if own == name else name)

    @property
    def flow_name(self) -> str:
        return self.renamed_from or self.name

    @property
    def runs(self) -> Collection[str]:
        return (self.flow_name,)


class SingleNode(_FlowNode):
    """A whole superstep: the node's gate, its visit, the merge and the route."""

    async def work(self, invocation: Invocation, ctx: Context) -> None:
        async def step() -> None:
            if len(ready := await invocation.open_for(self.flow_name)) > 1:
                raise miswired(f"{', '.join(ready)} must run as siblings")
            await invocation.supersteps.visit(self.flow_name)

        await invocation.stoppable(step)


class Sibling(_FlowNode):
    """It never fails or pauses, as ADK would stop the others. The merge node does that for it."""

    async def work(self, invocation: Invocation, ctx: Context) -> None:
        async def visit() -> None:
            try:
                ready = await invocation.open_for(self.flow_name)
            except HALTS:  # the merge node meets the same
                return
            if ctx.parent_ctx is not None and isinstance(ctx.parent_ctx.node, Workflow):
                invocation.edges.check_merges(self.name, len(ready))
            await invocation.supersteps.visit(self.flow_name, commits_here=False)

        await invocation.stoppable(visit)

    def conclude(self, invocation: Invocation, ctx: Context) -> Event:
        return invocation.event(NEXT)


class Pause(_Worker):
    """Asks the gates of the siblings that follow it."""

    @property
    def runs(self) -> None:
        return None

    async def work(self, invocation: Invocation, ctx: Context) -> None:
        await invocation.stoppable(invocation.supersteps.open)

    def conclude(self, invocation: Invocation, ctx: Context) -> Event:
        return invocation.event(NEXT)


class Merge(_Worker):
    """Ends a superstep. On a resume, it first runs the siblings that had failed or paused."""

    merges: ClassVar[bool] = True

    async def work(self, invocation: Invocation, ctx: Context) -> None:
        graph, supersteps = invocation.run.graph, invocation.supersteps
        await invocation.stoppable(supersteps.open)
        # The journal says what has finished. A new id keeps ADK from replaying an earlier try.
        run_id = f"e{len(ctx.session.events)}"
        await all_of(
            ctx.run_node(Sibling.of(graph, name), run_id=run_id) for name in supersteps.due
        )
        if invocation.canceled:
            raise asyncio.CancelledError


class Stepper(Merge):
    """Takes a whole superstep, whatever its nodes are."""

    @property
    def runs(self) -> Collection[str]:
        return ANY


class End(_Worker):
    """Gives the final state, for a flow whose last node has other edges too."""

    async def work(self, invocation: Invocation, ctx: Context) -> None:
        return None
