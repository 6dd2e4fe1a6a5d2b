"""The first node of a workflow that is run by itself, and not as a sub-flow."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

from google.adk import Context
from google.adk.workflow import Node, Workflow
from pydantic import Field

from flowc.engine import InputError, LogGap, MissingKey, ResumeError, ThreadBusy
from flowc_adk.runtime import compat, refusals
from flowc_adk.runtime.calls import CallObserver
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
        invocation = program.handed_over.get(ctx.invocation_id)
        try:
            invocation = invocation or await open_invocation(program, workflow, node_input)
        except (LogGap, MissingKey) as error:
            raise refusals.with_status(error) from None
        except (InputError, ResumeError, ThreadBusy) as refusal:
            # Only an error keeps an outer workflow or agent from going on.
            if not (refusals.takes_a_reply(refusal) and compat.is_outermost(workflow)):
                raise refusals.with_status(refusal) from None
            yield refusals.as_reply(refusal)
            compat.stop_workflow()
        if invocation.resumed:
            _note_finished_nodes(invocation, workflow)
        invocation.enter(workflow)
        session = invocation.run.session
        session.drive_subflow = partial(run_nested, invocation)
        if not invocation.driven:  # a flowc runner's session has no client and no plugins
            session.observers = [*session.observers, calls := CallObserver(invocation)]
            session.streams.append(calls.stream)
        invocation.start()


def _note_finished_nodes(invocation: Invocation, workflow: Context) -> None:
    events = own_events(workflow, compat.unrewound(workflow.session.events))
    events = [event for event in events if compat.is_from_a_child(event, workflow)]
    if invocation.drawing.has_lost_a_join(events):
        raise refusals.with_status(lost("the event of a join"))
    routed = (event for event in events if event.actions.route is not None)
    invocation.finished = {event.node_info.path: event.actions.route for event in routed}


def program_of(workflow: Workflow) -> Program:
    for node in workflow.graph.nodes if workflow.graph else ():
        if isinstance(node, Start) and node.program:
            return node.program
    raise miswired("it has no start node")
