"""The nodes of a generated workflow. ADK schedules them, and the kernel does each one's work."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from typing import Any, ClassVar, Self

from google.adk import Context, Event
from google.adk.workflow import Node, Workflow
from pydantic import PrivateAttr

from flowc.engine import HALTS, FlowGraph, Outcome, all_of, ready_among
from flowc_adk.compile.names import node_name
from flowc_adk.runtime.edges import ANY, NEXT, miswired
from flowc_adk.runtime.history import own_events
from flowc_adk.runtime.invocation import Invocation
from flowc_adk.runtime.opening import open_run
from flowc_adk.runtime.program import Program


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
        program.wire(outer.node)
        if program.wiring.is_last(self.name):
            raise miswired(f"no edge leads from {self.name}")
        handed_over = program.handed_over.get(ctx.invocation_id)
        invocation = handed_over or await open_run(program, outer, node_input)
        if invocation.resumed:
            events = own_events(outer, outer.session.events)
            routed = (event for event in events if event.actions.route is not None)
            invocation.finished = {event.node_info.path: event.actions.route for event in routed}
        invocation.enter(outer)
        yield None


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

    async def work(self, invocation: Invocation, ctx: Context) -> Any:
        raise NotImplementedError

    def conclude(self, invocation: Invocation, ctx: Context, result: Any) -> Event:
        """The node's last event. By default, `result` holds the outcomes of a whole superstep."""
        frame, wiring = invocation.frame, invocation.wiring
        if result:
            frame.commit(result)
        ready = ready_among(frame.graph, frame.position.pending)
        if not ready and wiring.is_last(self.name):
            return invocation.stop(ctx)
        return invocation.event(wiring.route(self.name, ready))

    async def run_node_impl(self, *, ctx: Context, node_input: Any) -> AsyncGenerator[Any, None]:
        invocation = Invocation.of(ctx)
        if ctx.node_path in invocation.finished:  # a second answer to it has woken it
            ctx.route = invocation.finished[ctx.node_path]
            return
        if invocation.due:
            yield invocation.event()
        task = asyncio.create_task(self.work(invocation, ctx))
        async with invocation.salvaging(ctx):
            async with aclosing(invocation.attend(self.flow_name, task)) as events:
                async for event in events:
                    yield event
            async with invocation.turn:
                try:
                    event = self._last_event(invocation, ctx, task)
                except Exception as error:
                    if not invocation.driven:
                        raise
                    invocation.fault = error
                    invocation.cancel()
                    return
                yield event
                invocation.storing_end = False
        if invocation.run.error and not invocation.driven:
            raise invocation.run.error

    def _last_event(self, invocation: Invocation, ctx: Context, task: asyncio.Task[Any]) -> Event:
        if invocation.canceled and task.cancelled():
            return invocation.event()
        try:
            return self.conclude(invocation, ctx, task.result())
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


class Alone(_FlowNode):
    """A whole superstep: the node's gate, its visit, the merge and the route."""

    async def work(self, invocation: Invocation, ctx: Context) -> list[Outcome]:
        async def step() -> list[Outcome]:
            if len(ready := await invocation.open(self.flow_name)) > 1:
                raise miswired(f"{', '.join(ready)} must run as siblings")
            return [await invocation.frame.visit(self.flow_name, alone=True)]

        return await invocation.stoppable(step)


class Sibling(_FlowNode):
    """It never fails or pauses, as ADK would stop the others. The merge node does that for it."""

    async def work(self, invocation: Invocation, ctx: Context) -> None:
        async def visit() -> None:
            try:
                ready = await invocation.open(self.flow_name)
            except HALTS:  # the merge node meets the same
                return
            if ctx.parent_ctx is not None and isinstance(ctx.parent_ctx.node, Workflow):
                invocation.wiring.check_merges(self.name, len(ready))
            invocation.outcomes[self.flow_name] = await invocation.frame.visit(self.flow_name)

        await invocation.stoppable(visit)

    def conclude(self, invocation: Invocation, ctx: Context, result: Any) -> Event:
        return invocation.event(NEXT)


class Pause(_Worker):
    """Asks the gates of the siblings that follow it."""

    @property
    def runs(self) -> None:
        return None

    async def work(self, invocation: Invocation, ctx: Context) -> None:
        await invocation.stoppable(invocation.open)

    def conclude(self, invocation: Invocation, ctx: Context, result: Any) -> Event:
        return invocation.event(NEXT)


class Merge(_Worker):
    """Ends a superstep. On a resume, it first runs the siblings that had failed or paused."""

    merges: ClassVar[bool] = True

    async def work(self, invocation: Invocation, ctx: Context) -> list[Outcome]:
        frame, outcomes = invocation.frame, invocation.outcomes
        ready = await invocation.stoppable(invocation.open)
        for name in ready:
            if name not in outcomes and (recalled := frame.recall(name)):
                outcomes[name] = recalled
        # The journal says what has finished. A new id keeps ADK from replaying an earlier try.
        run_id = f"e{len(ctx.session.events)}"
        await all_of(
            ctx.run_node(Sibling.of(frame.graph, name), run_id=run_id)
            for name in ready
            if name not in outcomes
        )
        if invocation.canceled:
            raise asyncio.CancelledError
        return [outcomes.pop(name) for name in ready]


class Stepper(Merge):
    """Takes a whole superstep, whatever its nodes are."""

    @property
    def runs(self) -> Collection[str]:
        return ANY


class End(_Worker):
    """Gives the final state, for a flow whose last node has other edges too."""

    async def work(self, invocation: Invocation, ctx: Context) -> None:
        return None
