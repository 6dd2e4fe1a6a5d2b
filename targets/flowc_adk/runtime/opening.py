"""Begins or restores a run from an ADK session alone, where no flowc runner drives."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from google.adk import Context, Event

from flowc.engine import (
    Begin,
    FlowGraph,
    InputError,
    Options,
    Record,
    Resume,
    ResumeError,
    RunLog,
    ThreadBusy,
    Values,
    changed_flow,
    digest,
    open_run,
    request_tag,
)
from flowc_adk.runtime import compat, forms, requests
from flowc_adk.runtime.claims import Claim
from flowc_adk.runtime.inputs import Input, chat_history
from flowc_adk.runtime.invocation import Invocation
from flowc_adk.runtime.level import entered_levels
from flowc_adk.runtime.program import Program
from flowc_adk.runtime.refusals import with_status
from flowc_adk.runtime.sealed_messages import unsealed_input, unsealed_response
from flowc_adk.runtime.session_runs import SessionRuns
from flowc_adk.runtime.session_state import caller_state

#: The key of `RunConfig.custom_metadata` for what a runner calls `rerun`.
RERUN = "flowc_rerun"
_HOW_TO_FORCE = "flowc_adk.runtime.forcing_workflow(FLOW)"
_AMBIGUOUS = "Another run in this session asks under the same id. If you mean this one, say again."


async def open_invocation(program: Program, ctx: Context, given: Any) -> Invocation:
    """`ctx` is the workflow's, and `given` its input."""
    claim = await Claim.of(program.graph, ctx)
    with claim.at_work():
        if program.graph.remember:
            await claim.wait_for_turn(compat.workflow_place(ctx))
        options, runs = await program.deployment.options(), SessionRuns(program.graph, ctx)
        if await claim.is_outdated(runs.marker.key):
            error = ResumeError if runs.own.size else ThreadBusy
            moved = "Another message has just moved this session on. Nothing was run."
            raise with_status(error(moved))
        if runs.own.size:
            invocation = await _resume(program, options, ctx, runs)
        else:
            invocation = await _begin(program, options, ctx, runs, claim, given)
        if invocation.run.session.codec.classes.include_secrets:
            options.sealer.require_key()
    if invocation.run.pending and not invocation.replies:  # ADK may leave it paused, silently
        claim.expect_no_node()
    invocation.claim = claim
    invocation.run.target = "adk"
    invocation.asking.has_forms = forms.are_safe(ctx)
    return invocation


async def _begin(
    program: Program, options: Options, ctx: Context, runs: SessionRuns, claim: Claim, given: Any
) -> Invocation:
    graph = program.graph
    await runs.check_is_new()
    log = await runs.thread_log(options.sealer) if graph.remember else None
    # The same id if the process dies before anything is stored, for idempotency keys' sake.
    run_id = program.deployment.run_id(f"run_{digest([ctx.invocation_id, ctx.node_path], 12)}")
    reading = Input(graph, await caller_state(graph, ctx, runs), _remembered(graph, log))
    try:
        order = Begin(reading.read(unsealed_input(program, ctx, given)), run_id, program.forces)
        run = open_run(graph, options, log, order, _HOW_TO_FORCE).run
    except InputError as error:
        if compat.is_outermost(ctx) and reading.is_plain_text:
            runs.check_none_is_paused()
        if taken := ", ".join(reading.from_state):
            raise InputError(f"{error} (The session's state gave {taken}.)") from None
        raise
    # With what it was carried over, the run's log needs none before it.
    carried: list[Record] = [log.carried_over(graph).snapshot()] if log else []
    invocation = program.invocation(run, runs.own, [*carried, run.first_record()])
    invocation.theirs = reading.theirs
    if log:
        invocation.writer.heading["carries"] = True
    # Another flow in this ADK invocation, or another run, may have stored nothing yet.
    if not await runs.is_first() or entered_levels(ctx) or claim.has_company:
        invocation.tag = request_tag(run.id)
    return invocation


def _remembered(graph: FlowGraph, log: RunLog | None) -> Values:
    """The fields that the thread carries over. Only a history has its value, as JSON."""
    if not (earlier := log and log.carried_over(graph).earlier):
        return {}
    values, decode = dict.fromkeys(earlier["values"]), graph.schema.codec.decode_leniently
    for name in values.keys() & {*graph.histories, chat_history(graph)}:
        if graph.schema.fields[name].kind in ("replace", "last"):  # any other is merged onto
            drafts = decode(earlier.get("drafts", {})).get(name, ())
            values[name] = [*(decode(earlier["values"][name]) or ()), *drafts]
    return values


async def _resume(
    program: Program, options: Options, ctx: Context, runs: SessionRuns
) -> Invocation:
    log = runs.own.log(options.sealer)
    config = ctx.get_invocation_context().run_config
    order = Resume(program.forces, ((config and config.custom_metadata) or {}).get(RERUN) or ())
    run, refitting = open_run(program.graph, options, log, order, _HOW_TO_FORCE)
    _check_can_go_on(program, ctx, runs, log)
    invocation = program.invocation(run, runs.own, refitting)
    invocation.theirs = (await caller_state(program.graph, ctx, runs)).values
    events = [event for event in runs.events if event.invocation_id == ctx.invocation_id]
    invocation.asking.recall(events, log.tag)
    responses = _responses(program, ctx, runs)
    if not log.tag and runs.is_asked_by_another(responses):
        invocation.tag = request_tag(run.id)
        invocation.asking.refuse(responses, _AMBIGUOUS)
    else:
        await _take_replies(invocation, _untagged(responses, log.tag))
    return invocation


def _check_can_go_on(program: Program, ctx: Context, runs: SessionRuns, log: RunLog) -> None:
    run_id, before, now = log.progress.run_id, runs.own.heading["wiring"], program.drawing.digest
    if before != now and not program.forces:
        raise changed_flow(run_id, {"its ADK graph": before}, {"its ADK graph": now}, _HOW_TO_FORCE)
    if log.progress.status == "denied":
        raise ResumeError(f"Run {run_id!r} is denied: it was already answered.")
    # An outer workflow that is resumed replays its finished nodes.
    is_replayed = log.progress.status == "done" and not compat.is_outermost(ctx)
    if program.graph.remember and not is_replayed and runs.has_moved_on():
        raise ResumeError(f"The session has moved on since run {run_id!r}. Start a new run.")


def _responses(program: Program, ctx: Context, runs: SessionRuns) -> dict[str, Any]:
    """What the user has replied to this run's requests since its last event."""
    own = runs.own.events
    asked = {id for event in own for id in event.long_running_tool_ids or ()}
    responses: dict[str, Any] = {}
    for event in reversed(runs.events):
        if event is own[-1]:
            break
        if event.author == "user" and event.invocation_id == ctx.invocation_id:
            responses = _responses_in(event, asked, compat.is_outermost(ctx)) | responses
    _check_one_answer_each(list(responses))
    return {
        requests.first_id(id): unsealed_response(program, ctx, id, each)
        for id, each in responses.items()
    }


def _responses_in(message: Event, asked: Collection[str], is_all_ours: bool) -> dict[str, Any]:
    """Raises `ResumeError` if a part of the message would be dropped."""
    given = message.get_function_responses()
    if given and is_all_ours:
        if others := [each.id for each in given if each.id not in asked]:
            raise ResumeError(
                f"{others[0]!r} is no request of this run. Answer under the id of the call of "
                f"{compat.REQUEST_INPUT} or {compat.REQUEST_CONFIRMATION}. Nothing was run."
            )
        parts = (message.content and message.content.parts) or ()
        if any(part.inline_data or part.file_data for part in parts):
            raise ResumeError("An answer takes no image or file. Send it alone. Nothing was run.")
    own = [(each.id, each.response) for each in given if each.id and each.id in asked]
    _check_one_answer_each([id for id, _ in own])
    return dict(own)


def _check_one_answer_each(ids: Collection[str]) -> None:
    if len(distinct := set(map(requests.first_id, ids))) < len(ids):
        raise ResumeError(f"A request has two answers at once, among {sorted(distinct)}. Send one.")


def _untagged(responses: Mapping[str, Any], tag: str) -> dict[str, Any]:
    for id in responses:
        if not id.endswith(tag):
            raise ResumeError(f"Request {id!r} is not pending. This run's ids end in {tag!r}.")
    return {id.removesuffix(tag): response for id, response in responses.items()}


async def _take_replies(invocation: Invocation, responses: Mapping[str, Any]) -> None:
    """A second answer raises `ResumeError`. After an invalid one, the run asks again."""
    run = invocation.run
    waiting = {request.id: request for request in run.pending}
    # After a mismatch in a replay, the same answers may come again. They have no effect.
    run.check({id: requests.read_again(r) for id, r in responses.items() if id not in waiting})
    responses = {id: response for id, response in responses.items() if id in waiting}
    try:
        replies = {id: requests.read_reply(reply, waiting[id]) for id, reply in responses.items()}
        run.check(replies)
        await run.rehearse(replies)
        invocation.replies = replies
    except ResumeError as error:
        invocation.asking.refuse(responses, error)
