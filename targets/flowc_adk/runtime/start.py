"""The first node of a workflow that is run by itself, and not as a sub-flow."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

from google.adk import Context
from google.adk.workflow import Node, Workflow
from pydantic import Field

from flowc_adk.runtime import compat
from flowc_adk.runtime.drawing import miswired
from flowc_adk.runtime.invocation import Invocation
from flowc_adk.runtime.nesting import run_nested
from flowc_adk.runtime.opening import open_invocation
from flowc_adk.runtime.program import Program
from flowc_adk.runtime.session_runs import lost, own_events


class Start(Node):
    """Begins or restores the run. It gives no route, so ADK runs it again on every resume."""

    description: str = "Reads the input, or the answers."
    rerun_on_resume: bool = True
    program: Program | None = Field(default=None, exclude=True, repr=False)

    async def run_node_impl(self, *, ctx: Context, node_input: Any) -> AsyncGenerator[Any, None]:
        program, workflow = self.program, ctx.parent_ctx
        assert workflow is not None
        if program is None or program.drawing.is_last(self.name):
            raise miswired(f"no edge leads from {self.name}")
        handed_over = program.handed_over.get(ctx.invocation_id)
        invocation = handed_over or await open_invocation(program, workflow, node_input)
        if invocation.resumed:
            _note_finished_nodes(invocation, workflow)
        invocation.run.session.drive_subflow = partial(run_nested, invocation)
        invocation.enter(workflow)
        yield None


def _note_finished_nodes(invocation: Invocation, workflow: Context) -> None:
    events = own_events(workflow, compat.unrewound(workflow.session.events))
    events = [event for event in events if compat.is_from_a_child(event, workflow)]
    if invocation.drawing.has_lost_a_join(events):
        raise lost("the event of a join")
    routed = (event for event in events if event.actions.route is not None)
    invocation.finished = {event.node_info.path: event.actions.route for event in routed}


def program_of(workflow: Workflow) -> Program:
    for node in workflow.graph.nodes if workflow.graph else ():
        if isinstance(node, Start) and node.program:
            return node.program
    raise miswired("it has no start node")
