"""Checks the replies to a paused run, all of them, before any is accepted."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from flowc.errors import InvalidUpdate, ResumeError, Unstorable, did_you_mean, explain, why_refused
from flowc.kernel.frame import Frame, all_of
from flowc.kernel.gates import as_update, combined
from flowc.kernel.journal import FORCED
from flowc.kernel.outcome import HALTS
from flowc.kernel.session import Session
from flowc.requests import Answer, Approve, Deny, Reply, reply_to_dict
from flowc.state.annotations import names_secret
from flowc.state.codec import Json, plain
from flowc.state.hints import load_hint
from flowc.state.json_data import JsonData, validated
from flowc.state.merge import Reset
from flowc.state.schema import Schema
from flowc.state.secrets import MASK_ADVICE, has_mask
from flowc.tools.ledger import Ledger


def check_replies(frame: Frame, open_ids: list[str], replies: Mapping[str, Reply]) -> None:
    """Raises `ResumeError` for the first reply that does not fit. It changes nothing."""
    session, waiting = frame.session, set(open_ids)
    if not isinstance(replies, Mapping):
        raise ResumeError("Give the answers by request id, as in {request.id: Approve()}.")
    for id, reply in replies.items():
        if id not in waiting:
            if isinstance(id, str) and "reply" in session.journal.get(id):
                raise ResumeError(f"Request {id!r} has already been answered.")
            fix = did_you_mean(id, waiting) if waiting else "The run waits for none."
            raise ResumeError(
                f"Request {id!r} is not pending: it is unknown or already answered. {fix}"
            )
        try:
            _check_reply(session, id, reply)
        except Exception as error:  # a validator may raise anything
            why = session.secrets.redact(why_refused(error))
            raise ResumeError(f"Invalid answer to {id!r}: {why}") from None
    if any(isinstance(reply, Approve) and reply.edit for reply in replies.values()):
        try:
            _check_gate_edits(frame, replies)
        except InvalidUpdate as error:
            raise ResumeError(f"Invalid edit: {error}") from None


def _check_reply(session: Session, id: str, reply: Any) -> None:
    stored = session.journal.get(id)["request"]
    kind, expects = stored["fields"]["kind"], stored["expects"]
    if kind == "input":
        if not isinstance(reply, Answer):
            raise ValueError("it is a question, which takes Answer(value).")
        _validate(expects, reply.value, session)
    elif not isinstance(reply, Approve | Deny):
        raise ValueError("it asks for approval, and takes Approve() or Deny().")
    elif isinstance(reply, Approve) and not isinstance(reply.edit or {}, Mapping):
        raise ValueError("`edit` must map names to their new values.")
    elif kind == "tool" and isinstance(reply, Approve):
        for name, value in (reply.edit or {}).items():
            if name not in expects["parameters"] and not expects["open"]:
                raise ValueError(
                    f"the tool has no argument {name!r}. "
                    f"{did_you_mean(name, expects['parameters'])}"
                )
            if _has_mask(value) and has_mask(plain(session.request(id).payload.get(name))):
                raise ValueError(f"{name!r} {MASK_ADVICE}")
            try:
                _validate(expects["parameters"].get(name), value, session)
            except ValidationError as error:
                raise ValueError(explain(error, name)) from None
    session.codec.encode(reply_to_dict(reply))


def _validate(stored_hint: Json, value: Any, session: Session) -> None:
    hint = load_hint(stored_hint, session.codec)
    try:
        adapter = TypeAdapter(hint)
    except PydanticUserError:
        adapter = TypeAdapter(hint, config=ConfigDict(arbitrary_types_allowed=True))
    validated(adapter, hint, value)


def _check_gate_edits(frame: Frame, replies: Mapping[str, Reply]) -> None:
    """Checks the edits of each frame's gates together with those that were given earlier."""
    session, edits = frame.session, dict[tuple[str, str], list[tuple[str, Mapping[str, Any]]]]()
    for scope, entries in session.journal.scopes.items():
        entry, id = entries.get("gate", {}), f"{scope}:gate"
        if "request" not in entry or "value" in entry:
            continue
        reply, request = replies.get(id) or session.reply(id), entry["request"]
        if isinstance(reply, Approve) and reply.edit:
            group = (request["expects"]["frame"], request["expects"]["model"])
            edits.setdefault(group, []).append((request["fields"]["node"], reply.edit))
    for (prefix, model_name), of_frame in edits.items():
        edit = combined(of_frame)
        if not prefix:
            _refuse_masks(edit, frame.state.schema)
            frame.state.fork().merge([("edit", as_update(edit, frame.state))])
            continue
        # A sub-flow's state is not at hand, so what depends on it is checked when it is.
        try:
            schema = Schema(session.codec.classes.find(model_name))
        except Unstorable:
            continue
        _refuse_masks(edit, schema)
        typed = {
            k: Reset(v)
            for k, v in edit.items()
            if k not in schema.fields or not schema.fields[k].constrained
        }
        schema.check(typed, {})


def _refuse_masks(edit: Mapping[str, Any], schema: Schema) -> None:
    for name in edit.keys() & schema.fields.keys():
        if names_secret(schema.fields[name].annotation) and _has_mask(edit[name]):
            raise InvalidUpdate(f"{name!r} {MASK_ADVICE}")


def _has_mask(value: Any) -> bool:
    return has_mask(value.data if isinstance(value, JsonData) else value)


def needs_its_node(session: Session, id: str, reply: Reply) -> bool:
    """Whether `check_replies` could check only a part of the reply."""
    has_values = isinstance(reply, Answer) or (isinstance(reply, Approve) and reply.edit)
    return bool(has_values) and not session.journal.get(id)["request"].get("whole")


async def rehearse(copy: Frame, replies: Mapping[str, Reply], *, is_forced: bool) -> None:
    """Replays a copy of the run as far as its `Rehearsal` goes. Raises `ResumeError`."""
    session = copy.session
    session.ledger = Ledger()
    session.journal.put(FORCED, {"loose": True} if is_forced else None)
    for id, reply in replies.items():
        session.note_reply(id, reply)
    with suppress(*HALTS):
        await copy.open(ready := copy.ready())
        await all_of(map(copy.visit, ready))
    for id, why in session.rejected.items():
        raise ResumeError(f"Invalid answer to {id!r}: {why}")
