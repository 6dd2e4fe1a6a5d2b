"""What a paused run waits for, and the replies that it takes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from flowc.errors import ResumeError
from flowc.state.json_data import as_json_data
from flowc.state.shown import shown


@dataclass(frozen=True, slots=True)
class Request:
    """A gate (`node`), a call that needs approval (`tool`) or a question (`input`)."""

    id: str
    kind: Literal["node", "tool", "input"]
    node: str | None
    #: What the gate's function returned, the call's arguments, or the question's payload.
    payload: Any = None
    tool: str | None = None
    question: str | None = None
    path: str = ""
    #: The JSON schema of the answer to a question.
    schema: dict[str, Any] | None = None

    def to_dict(self) -> dict[str, Any]:
        """The request as JSON data, with secrets masked."""
        return dict(shown(self))


@dataclass(frozen=True, slots=True)
class Approve:
    """Lets a gate or a call go ahead. `edit` sets fields of the state, or arguments of the call."""

    edit: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Deny:
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Answer:
    """The answer to a question."""

    value: Any


Reply = Approve | Deny | Answer


class Paused(BaseException):
    """Unwinds a node that waits for replies. `except Exception` does not catch it."""

    def __init__(self, ids: Iterable[str]) -> None:
        super().__init__("The run is pausing. Let this exception pass.")
        self.ids = list(ids)


def reply_to_dict(reply: Reply) -> dict[str, Any]:
    match reply:
        case Approve(edit):
            return {"approve": True, "edit": dict(edit or {})}
        case Deny(reason):
            return {"approve": False, "reason": reason or ""}
    return {"value": reply.value}


def as_json_reply(reply: Reply, *, may_be_python: bool = False) -> Reply:
    """The reply with its values marked as having come as JSON."""
    marked = partial(as_json_data, may_be_python=may_be_python)
    if isinstance(reply, Approve) and isinstance(reply.edit, Mapping):
        return Approve({name: marked(value) for name, value in reply.edit.items()})
    return Answer(marked(reply.value)) if isinstance(reply, Answer) else reply


def reply_from_dict(data: Any) -> Reply:
    """A reply as engines and HTTP carry it. Anything unclear is refused, so it never approves."""
    if isinstance(data, Reply):
        return data
    if isinstance(data, Mapping):
        keys, edit, reason = set(data), data.get("edit") or {}, data.get("reason") or ""
        if keys == {"value"}:
            return Answer(data["value"])
        if (
            data.get("approve") is True
            and keys <= {"approve", "edit"}
            and isinstance(edit, Mapping)
        ):
            return Approve(edit)
        if data.get("approve") is False and keys <= {"approve", "reason"}:
            return Deny(str(reason))
    raise ResumeError(
        'A reply is {"approve": true, "edit": {...}}, {"approve": false, "reason": "..."} or '
        '{"value": ...}; "edit" and "reason" may be left out.'
    )
