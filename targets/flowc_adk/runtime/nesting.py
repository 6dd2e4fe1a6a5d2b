"""Runs a sub-flow as a nested workflow, whose nodes take the supersteps of its frame.

Its progress is in the run's journal, and not in ADK's replay. So each try is new to ADK, and
begins at the first superstep that has work left.
"""

from __future__ import annotations

import asyncio
from functools import lru_cache

from google.adk import Event
from google.adk.workflow import START, Workflow

from flowc.engine import Frame, FrameSteps, Halt
from flowc_adk.compile.names import workflow_name
from flowc_adk.runtime import compat
from flowc_adk.runtime.drawing import NEXT, Drawing, DrawnFlow, miswired
from flowc_adk.runtime.invocation import Invocation
from flowc_adk.runtime.level import Level, LevelContext
from flowc_adk.runtime.nodes import Stepper


class _Nested(Level):
    """It stops in silence. The node that runs it then pauses or fails, as on any target."""

    #: What the sub-flow's caller is to raise.
    error: BaseException | None = None

    def stop(self, halt: Halt | None = None) -> Event | None:
        self.error = self.error or halt
        return None if halt else self.invocation.event(NEXT)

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
    caller = LevelContext(invocation.outbox_of(frame.path).ctx, level)
    try:
        await caller.run_node(workflow, run_id=invocation.new_run_id(), use_sub_branch=True)
    finally:
        task = asyncio.current_task()
        # An abort ends every workflow at once. It is no failure, and will reach this task too.
        if compat.is_aborted(caller) and task and not task.cancelling():
            await asyncio.Event().wait()
    if level.error:
        raise level.error
    if pending := ", ".join(sorted(frame.position.pending)):
        raise miswired(f"{graph.name} ended before {pending}")


@lru_cache(maxsize=256)
def _stepping(name: str) -> Drawing:
    """For a sub-flow that only a node's own code names, so that no workflow was generated."""
    step = Stepper(name="_step")
    return Drawing(Workflow(name=name, edges=[(START, step), step.looping()]))
