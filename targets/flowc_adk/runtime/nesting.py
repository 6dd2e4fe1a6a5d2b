"""Runs a sub-flow as a nested workflow, whose nodes take the supersteps of its frame.

Its progress is in the run's journal, and not in ADK's replay. So each try is new to ADK, and
begins at the first superstep that has work left.
"""

from __future__ import annotations

import asyncio
from contextlib import aclosing
from functools import lru_cache
from typing import Any

from google.adk import Event
from google.adk.events import EventActions
from google.adk.workflow import START, Workflow

from flowc.engine import Frame, FrameSteps, Halt
from flowc_adk.compile.names import workflow_name
from flowc_adk.runtime import compat
from flowc_adk.runtime.drawing import NEXT, Drawing, DrawnFlow, miswired
from flowc_adk.runtime.invocation import FlowLevel, Invocation
from flowc_adk.runtime.level import LevelContext
from flowc_adk.runtime.nodes import Stepper


class _Nested(FlowLevel):
    """It stops in silence. The node that runs it then pauses or fails, as on any target."""

    #: What the sub-flow's caller is to raise.
    error: BaseException | None = None

    def stop(self, halt: Halt | None = None) -> Event | None:
        self.error = self.error or halt
        return None if halt else self.moving_on(NEXT)

    def moving_on(self, route: Any) -> Event:
        """In memory, the records can wait. Most are gone with the run's own step."""
        if self.invocation.run.session.save:
            return self.invocation.moving_on(route)
        return Event(actions=EventActions(route=route))

    def break_down(self, error: Exception) -> None:
        self.error = error


async def run_nested(invocation: Invocation, frame: Frame) -> None:
    graph, steps = frame.graph, FrameSteps(frame)
    if not await steps.next_nodes():
        return
    drawing = graph.drawing if isinstance(graph, DrawnFlow) else _stepping(workflow_name(graph))
    workflow = drawing.workflow
    if frame.position.steps:
        workflow = drawing.beginning_at(await steps.open())
    level = _Nested(invocation, steps, drawing)
    node = invocation.outbox_of(frame.path).ctx
    ctx = LevelContext(**compat.place_within(node, workflow, invocation.new_run_id()))
    ctx.level = level
    try:
        # Not through `run_node`, which would search the session for an earlier run of it.
        async with aclosing(workflow.run(ctx=ctx, node_input=None)) as events:
            async for _ in events:  # its nodes give theirs to ADK themselves
                pass
    finally:
        task = asyncio.current_task()
        # An abort ends every workflow at once. It is no failure, and will reach this task too.
        if frame.position.pending and task and not task.cancelling() and compat.is_aborted(ctx):
            await asyncio.Event().wait()
    if error := level.error or ctx.error:
        raise error
    if pending := ", ".join(sorted(frame.position.pending)):
        raise miswired(f"{graph.name} ended before {pending}")


@lru_cache(maxsize=256)
def _stepping(name: str) -> Drawing:
    """For a sub-flow that only a node's own code names, so that no workflow was generated."""
    step = Stepper(name="_step")
    return Drawing(Workflow(name=name, edges=[(START, step), step.looping()]))
