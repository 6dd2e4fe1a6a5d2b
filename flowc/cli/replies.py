"""Replies as `flowc resume` takes them, and the options that would give them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from flowc.errors import InputError, UsageError
from flowc.parsing import parse_json
from flowc.requests import Answer, Approve, Deny, Reply, as_json_reply
from flowc.state.json_data import read_number


def parse_replies(
    approve: Sequence[str],
    edit: Sequence[str],
    deny: Sequence[str],
    reason: str | None,
    answer: Sequence[str],
) -> dict[str, Reply]:
    if reason is not None and not deny:
        raise UsageError("--reason goes with --deny ID.")
    edits = [_assignment("--edit", text) for text in edit]
    for id, values in edits:
        if not isinstance(values, dict):
            raise UsageError(f"--edit {id} takes a JSON object, such as '{{\"amount\": 5}}'.")
    given: list[tuple[str, Reply]] = [(id, Approve(values)) for id, values in edits]
    given += [(id, Approve()) for id in approve if id not in dict(edits)]
    given += [(id, Deny(reason or "")) for id in deny]
    given += [(id, Answer(value)) for id, value in (_assignment("--answer", a) for a in answer)]
    replies: dict[str, Reply] = {}
    for id, reply in given:
        if replies.setdefault(id, reply) is not reply:
            raise UsageError(f"Request {id!r} is given two replies. Give one.")
    return {id: as_json_reply(reply) for id, reply in replies.items()}


def reply_options(requests: Iterable[Mapping[str, Any]]) -> list[str]:
    """The options that approve these requests, with a blank to fill in for each question."""
    return [
        word
        for request in requests
        for word in (
            ("--answer", f"{request['id']}=JSON")
            if request["kind"] == "input"
            else ("--approve", request["id"])
        )
    ]


def _assignment(option: str, text: str) -> tuple[str, Any]:
    id, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"{option} takes ID=JSON, and {id[:80]!r} has no '='.")
    try:
        return id, parse_json(value, f"{option} {id}", read_number)
    except InputError as error:
        raise InputError(
            f"{error} Mind the shell's quotes, as in {option} 'ID=\"text\"'."
        ) from None
