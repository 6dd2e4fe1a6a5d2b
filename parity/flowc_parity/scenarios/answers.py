"""Answers a run's requests as a scenario says. What it does not answer stays open."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from flowc.errors import ResumeError, did_you_mean
from flowc.requests import Answer, Approve, Deny, Reply, Request, reply_from_dict

ANY_APPROVAL = "*"


class Answers:
    def __init__(self, answers: Mapping[str, Any]) -> None:
        self._answers = answers
        self._uses: Counter[str] = Counter()
        self._asked: set[str] = set()

    def to(self, request: Request) -> Reply | None:
        """Raises `ResumeError` for an answer that is no reply to this kind of request."""
        innermost = request.path.rpartition("/")[2].partition("[")[0]
        names = [request.id, request.tool, request.path, innermost, request.node]
        self._asked.update(filter(None, names[1:]))
        for name in [*names, *[ANY_APPROVAL] * (request.kind != "input")]:
            if name is None or name not in self._answers:
                continue
            given = self._answers[name]
            if isinstance(given, list):
                if self._uses[name] >= len(given):
                    continue
                given = given[self._uses[name]]
            self._uses[name] += 1
            return _reply(given, request)
        return None

    def unused(self) -> list[str]:
        found = []
        for name, given in self._answers.items():
            uses = self._uses[name]
            if name != ANY_APPROVAL and not uses:
                hint = did_you_mean(name, self._asked) if self._asked else "Nothing was asked."
                found.append(f"The answer for {name!r} was not used. {hint}")
            elif isinstance(given, list) and uses < len(given):
                found.append(f"Only {uses} of the {len(given)} answers for {name!r} were used.")
        return found


def _reply(given: Any, request: Request) -> Reply:
    if isinstance(given, Reply):
        return given
    if request.kind == "input":
        wrapped = isinstance(given, Mapping) and given.keys() == {"value"}
        return Answer(given["value"] if wrapped else given)
    if isinstance(given, Mapping):
        return reply_from_dict(given)
    word = str(given).strip().casefold()
    if word in ("approve", "true"):
        return Approve()
    if word in ("deny", "false"):
        return Deny()
    raise ResumeError(f"{request.path!r} asks for approval. Answer it with `approve` or `deny`.")
