"""Begins or restores a run from an ADK session alone, where no flowc runner drives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from google.adk import Context, Event

from flowc.engine import (
    Options,
    ResumeError,
    Run,
    ThreadBusy,
    Values,
    changed_flow,
    digest,
    refit,
    remembered_values,
    rerun_records,
    shape_of,
)
from flowc_adk.compile.names import unforced
from flowc_adk.runtime import messages
from flowc_adk.runtime.history import KEY, History, own_events
from flowc_adk.runtime.invocation import Invocation, memory_service
from flowc_adk.runtime.program import Program

#: The key of `RunConfig.custom_metadata` for what a runner calls `rerun`.
RERUN = "flowc_rerun"
_HOW_TO_FORCE = "flowc_adk.runtime.forcing_workflow(FLOW)"
#: Each in-memory service's runs that are being resumed, by the point that they were resumed from.
_resumed = WeakKeyDictionary[object, WeakValueDictionary[tuple[str, int], Invocation]]()


async def open_run(program: Program, ctx: Context, given: Any) -> Invocation:
    """`ctx` is the workflow's, and `given` its input."""
    events = own_events(ctx, ctx.session.events)
    history, options = History(events), await program.deployment.options()
    if history.batches:
        invocation = _restore(program, options, ctx, history)
        await _take_replies(invocation, _responses(ctx, events))
        _claim(ctx, history, invocation)
    else:
        graph = program.graph
        remembered = _remembered(program, ctx) if graph.remember else None
        # The same id if the process dies before anything is stored, for idempotency keys' sake.
        run_id = f"run_{digest([ctx.invocation_id, ctx.node_path], 12)}"
        input = messages.read_input(graph, given)
        run = Run.begin(graph, options, input, program.deployment.run_id(run_id), remembered)
        invocation = Invocation(program, run, history, [run.first_record()])
    invocation.run.target = "adk"
    invocation.run.session.streams.append(invocation.stream)
    return invocation


def _restore(program: Program, options: Options, ctx: Context, history: History) -> Invocation:
    graph, past = program.graph, history.progress()
    reshaped = history.shape_text != program.shape and history.shape != shape_of(graph)
    if (reshaped or history.wiring != program.wiring.digest) and not program.forces:
        before, now = history.shape, shape_of(graph)
        if not reshaped:
            before, now = (
                {"its ADK graph": history.wiring},
                {"its ADK graph": program.wiring.digest},
            )
        raise changed_flow(past.run_id, before, now, _HOW_TO_FORCE)
    if past.status == "denied":
        raise ResumeError(f"Run {past.run_id!r} is denied: it was already answered.")
    if graph.remember and _runs(ctx)[-1].invocation_id != ctx.invocation_id:
        raise ResumeError(f"The session has moved on since run {past.run_id!r}. Start a new run.")
    config = ctx.get_invocation_context().run_config
    records = rerun_records(past, ((config and config.custom_metadata) or {}).get(RERUN) or ())
    records += refit(graph, past, history.shape) if reshaped else []
    for record in records:
        past.apply(record)
    run = Run.restore(graph, options, past)
    run.is_forced = program.forces
    return Invocation(program, run, history, records)


async def _take_replies(invocation: Invocation, responses: dict[str, Any]) -> None:
    """A second answer raises `ResumeError`. After an invalid one, the run asks again."""
    run = invocation.run
    waiting = {request.id: request for request in run.pending}
    # After a mismatch in a replay, the same answers may come again. They have no effect.
    run.check({id: messages.read_again(r) for id, r in responses.items() if id not in waiting})
    responses = {id: response for id, response in responses.items() if id in waiting}
    try:
        replies = {id: messages.read_reply(reply, waiting[id]) for id, reply in responses.items()}
        run.check(replies)
        await run.rehearse(replies)
        invocation.replies = replies
    except ResumeError as error:
        invocation.refusals = dict.fromkeys(responses, f"{messages.NONE_ACCEPTED} {error}")


def _claim(ctx: Context, history: History, invocation: Invocation) -> None:
    """Lets one of two answers through. Other services refuse a stale session themselves."""
    run = invocation.run
    if invocation.replies and (service := memory_service(ctx)):
        resumed = _resumed.setdefault(service, WeakValueDictionary())
        if resumed.setdefault((run.id, len(history.batches)), invocation) is not invocation:
            raise ResumeError(f"Run {run.id!r} is already being resumed. Wait for it.")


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
    """This workflow's runs in the session, oldest first, without those that were rewound."""
    inside = unforced(ctx.node_path).rpartition("@")[0] + "@"
    invocations: dict[str, dict[str, list[Event]]] = {}
    for event in ctx.session.events:
        while event.actions.rewind_before_invocation_id in invocations:
            invocations.popitem()
        runs, path = invocations.setdefault(event.invocation_id, {}), unforced(event.node_info.path)
        if path.startswith(inside) and KEY in (event.custom_metadata or ()):
            runs.setdefault(path.removeprefix(inside).partition("/")[0], []).append(event)
    return [History(events) for runs in invocations.values() for events in runs.values()]


def _remembered(program: Program, ctx: Context) -> Values:
    """The session is the thread. ADK cannot cancel a run, so a failed one does not hold it."""
    for history in reversed(_runs(ctx)):
        past = history.progress()
        if past.status == "paused":
            raise ThreadBusy(f"Run {past.run_id} is paused in this session. Answer it first.")
        if past.status == "done":
            force = None if program.forces else _HOW_TO_FORCE
            return remembered_values(program.graph, past, history.shape, force)
    return {}
