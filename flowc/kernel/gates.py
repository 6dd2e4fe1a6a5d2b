"""Asks a superstep's gates, and applies their edits once all are approved."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from flowc.errors import ApprovalDenied, InvalidUpdate
from flowc.kernel.frame_state import FrameState
from flowc.requests import Approve, Deny, Paused, Request
from flowc.state.merge import Reset
from flowc.state.schema import Update
from flowc.state.state import State
from flowc.tools.functions import resolved


def denial(request: Request, reply: Deny) -> ApprovalDenied:
    return ApprovalDenied(f"Node {request.path!r}", reply.reason, gate=True)


def combined(edits: Iterable[tuple[str, Mapping[str, Any]]]) -> dict[str, Any]:
    """Several gates' edits as one. Raises `InvalidUpdate` if they disagree."""
    values: dict[str, Any] = {}
    editors: dict[str, str] = {}
    for node, edit in edits:
        for name, value in edit.items():
            if editors.setdefault(name, node) != node and values[name] != value:
                raise InvalidUpdate(
                    f"The edits at {editors[name]!r} and {node!r} give {name!r} different values."
                )
            values[name] = value
    return values


def as_update(edit: Mapping[str, Any], state: State) -> Update:
    resets = {name: value if type(value) is Reset else Reset(value) for name, value in edit.items()}
    return state.schema.check(resets, state.values)


async def pass_gates(frame: FrameState, gated: Sequence[str]) -> None:
    """Returns when all are approved. Raises `Paused`, `ApprovalDenied` or `FlowError`."""
    session = frame.session
    ids = {name: f"{frame.visit_id(name)}:gate" for name in gated}
    for name, id in ids.items():
        try:
            if "reply" not in session.journal.get(id):
                await session.consult(await _request(frame, name, id))
        except Exception as error:
            raise frame.failure(name, error) from error
        if isinstance(reply := session.reply(id), Deny):
            raise denial(session.request(id), reply)
    waiting = session.journal.unanswered(ids.values())
    if session.rehearsal or not waiting:  # a rehearsal tries the edits that there are so far
        _apply_edits(frame, ids)
    if waiting:
        raise Paused(waiting)


async def _request(frame: FrameState, name: str, id: str) -> Request:
    session, graph, pause = frame.session, frame.graph, frame.graph.nodes[name].pause
    if "request" not in session.journal.get(id):
        payload = await resolved(pause(frame.state.view)) if callable(pause) else None
        payload = session.secrets.redact_within(payload, afresh=True)
        request = Request(
            id, "node", name, payload, f"node:{graph.name}.{name}", path=frame.path + name
        )
        expects = {"frame": frame.prefix, "model": session.codec.classes.name(graph.state)}
        session.note_request(request, expects, is_whole=not frame.prefix, loose=True)
    return session.request(id)


def _apply_edits(frame: FrameState, ids: Mapping[str, str]) -> None:
    session, state, first = frame.session, frame.state, next(iter(ids.values()))
    replies = {name: session.reply(id) for name, id in ids.items()}
    edits = {
        name: reply.edit
        for name, reply in replies.items()
        if isinstance(reply, Approve) and reply.edit
    }
    if not edits:
        return
    # Validation can make values up, such as a default id, so its first result is the one kept.
    if applied := session.journal.get(first).get("value"):
        frame.edit(
            {
                name: Reset(state.schema.codec.freeze(v))
                for name, v in session.codec.decode(applied).items()
            }
        )
        return
    try:
        update = as_update(combined(edits.items()), state)
        frame.edit(update)
    except InvalidUpdate as error:
        for name in edits:
            session.reject(ids[name], error)
        if session.executor.approval is not None:
            raise frame.failure(next(iter(edits)), error) from error
        raise Paused(ids[name] for name in edits) from None
    session.journal.update(
        first, value=session.codec.encode({k: v.value for k, v in update.items()})
    )
