"""Begins or restores a run from an ADK session alone, where no flowc runner drives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from google.adk import Context, Event

from flowc.errors import ResumeError, ThreadBusy
from flowc.ir.shape import differences, shape_of
from flowc.kernel.progress import Progress
from flowc.kernel.refit import stored_values
from flowc.kernel.run import Run
from flowc.state.codec import digest
from flowc.state.schema import Values
from flowc_adk.runtime import messages
from flowc_adk.runtime.history import KEY, History
from flowc_adk.runtime.invocation import Invocation
from flowc_adk.runtime.program import Program


def open_run(program: Program, wiring: str, ctx: Context, given: Any) -> Invocation:
    """`ctx` is the workflow's, and `wiring` the digest of its edges."""
    events = own_events(ctx)
    history = History.of(events)
    if history.batches:
        invocation = _resume(program, wiring, ctx, history, _responses(ctx, events))
    else:
        graph = program.graph
        remembered = _remembered(program, ctx) if graph.remember else None
        # The same id if the process dies before anything is stored, for idempotency keys' sake.
        run_id = f"run_{digest([ctx.invocation_id, ctx.node_path], 12)}"
        input = messages.read_input(graph, given)
        invocation = Invocation(Run.begin(graph, program.options, input, run_id, remembered))
        invocation.note(invocation.run.first_record())
        invocation.heading = {"shape": program.shape, "wiring": wiring}
    invocation.run.target = "adk"
    if program.can_stream:
        invocation.run.session.listeners.append(invocation.stream)
    return invocation


def own_events(ctx: Context) -> list[Event]:
    """Those of the workflow's nodes, in this invocation."""
    invocation, inside = ctx.invocation_id, f"{ctx.node_path}/"
    return [
        event
        for event in ctx.session.events
        if event.invocation_id == invocation and event.node_info.path.startswith(inside)
    ]


def _resume(
    program: Program, wiring: str, ctx: Context, history: History, responses: dict[str, Any]
) -> Invocation:
    graph = program.graph
    changes = (
        differences(history.shape, shape_of(graph)) if history.shape_text != program.shape else []
    )
    if changes or history.wiring != wiring:
        raise ResumeError(
            f"The flow has changed since this run began: "
            f"{'; '.join(changes) or 'its ADK graph has other edges'}. "
            "Undo the change, or send a message to start a new run."
        )
    run = Run.restore(graph, program.options, history.progress())
    if run.status == "denied" or (run.status == "done" and responses):
        raise ResumeError(f"Run {run.id!r} is {run.status}: it was already answered.")
    if graph.remember and run.status != "done" and _runs(ctx)[-1].invocation != ctx.invocation_id:
        raise ResumeError(f"The session has moved on since run {run.id!r}. Start a new run.")
    waiting = {request.id: request for request in run.pending}
    # The kernel refuses any id that is not pending, whatever its reply.
    run.check({id: response for id, response in responses.items() if id not in waiting})
    invocation = Invocation(run, {})
    try:
        replies = {id: messages.read_reply(reply, waiting[id]) for id, reply in responses.items()}
        run.check(replies)
        invocation.replies = replies
    except ResumeError as error:
        invocation.refusals = dict.fromkeys(responses, f"No answer was accepted. {error}")
    return invocation


def _responses(ctx: Context, own: Sequence[Event]) -> dict[str, Any]:
    """What the user has replied to this workflow's requests since its last event."""
    asked = {id for event in own for id in event.long_running_tool_ids or ()}
    responses: dict[str, Any] = {}
    for event in reversed(ctx.session.events):
        if event is own[-1]:
            break
        if event.author == "user" and event.invocation_id == ctx.invocation_id:
            given = event.get_function_responses()
            responses = {r.id: r.response for r in given if r.id and r.id in asked} | responses
    return responses


def _runs(ctx: Context) -> list[History]:
    """This workflow's runs in the session, oldest first."""
    runs: dict[tuple[str, str], list[Event]] = {}
    inside = f"{ctx.node_path.rpartition('@')[0]}@"
    for event in ctx.session.events:
        if rewound := event.actions.rewind_before_invocation_id:
            while any(invocation == rewound for invocation, _ in runs):
                runs.popitem()
        elif KEY in (event.custom_metadata or ()) and event.node_info.path.startswith(inside):
            turn = event.node_info.path.removeprefix(inside).partition("/")[0]
            runs.setdefault((event.invocation_id, turn), []).append(event)
    return [History.of(events) for events in runs.values()]


def _remembered(program: Program, ctx: Context) -> Values:
    """The session is the thread. ADK cannot cancel, so a failed run does not hold it."""
    for history in reversed(_runs(ctx)):
        past: Progress = history.progress()
        if past.status == "paused":
            raise ThreadBusy(f"Run {past.run_id} is paused in this session. Answer it first.")
        if past.status == "done":
            return stored_values(program.graph, past, history.shape, program.graph.remember)
    return {}
