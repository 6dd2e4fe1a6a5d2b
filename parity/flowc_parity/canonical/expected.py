"""Expected results, in a notation short enough to write each one out in full.

A trace such as `"a | b c | (m)"` lists the merged supersteps. It gives `steps`, `visits`, the
state's `log` and how often each body ran. A name in brackets is a node with no body of the kit's
(a Map, a Call, a sub-flow or a bare join), which neither logs nor counts.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel

from flowc import Event, FlowResult, Request, ResumeError
from flowc_parity.canonical.exact import differences

_DIGEST = re.compile(r"-[0-9a-f]{12}-")


class Pending(NamedTuple):
    """A request, with `#` for the digest in a journal key."""

    id: str
    kind: str
    node: str | None
    payload: Any
    tool: str | None
    question: str | None

    @classmethod
    def of(cls, request: Request) -> Pending:
        id = _DIGEST.sub("-#-", request.id)
        return cls(id, request.kind, request.node, request.payload, request.tool, request.question)


def _flow_and_node(visit: str) -> list[str]:
    return visit.rpartition("/")[2].split(":")[:2]


def gate(visit: str, payload: Any = None) -> Pending:
    flow, node = _flow_and_node(visit)
    return Pending(f"{visit}:gate", "node", node, payload, f"node:{flow}.{node}", None)


def question(visit: str, text: str, payload: Any = None, *, nth: int = 1) -> Pending:
    return Pending(f"{visit}:ask-#-{nth}", "input", _flow_and_node(visit)[1], payload, None, text)


def approval(visit: str, tool: str, *, nth: int = 1, **args: Any) -> Pending:
    return Pending(f"{visit}:{tool}-#-{nth}", "tool", _flow_and_node(visit)[1], args, tool, None)


def tally(names: str) -> Counter[str]:
    """`"a b*2"` as counts."""
    counts: Counter[str] = Counter()
    for word in names.split():
        name, _, times = word.partition("*")
        counts[name] += int(times or 1)
    return counts


def _show(event: Event) -> str:
    data = repr(event.data) if event.type in ("token", "progress") else ""
    return " ".join(filter(None, (event.type, event.path, data)))


@dataclass(frozen=True)
class Refused:
    """The turn raises this error, and leaves the run as it was."""

    error: type[Exception] = ResumeError
    says: str = ""


class Expected:
    """A result. `fields` are those of the state that are not at their defaults.

    `also` counts what has run in this run beyond the trace: tools, items, sub-flows' bodies, and
    bodies that did not merge. `ledger` lists `tool:outcome`, sorted. `events` are this turn's, in
    order, or as a mapping, those of the given paths.
    """

    def __init__(
        self,
        status: str,
        trace: str,
        *pending: Pending,
        error: tuple[str, str | None, str] | None = None,
        also: str = "",
        says: str = "",
        ids: Sequence[str] | None = None,
        ledger: str | None = None,
        events: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
        **fields: Any,
    ) -> None:
        names = trace.replace("|", " ").split()
        logged = [name for name in names if not name.startswith("(")]
        self.fields = {"log": logged} | fields
        self.says, self.events = says, events
        self.facts = {
            "status": status,
            "steps": trace.count("|") + 1 if names else 0,
            "visits": dict(sorted(Counter(name.strip("()") for name in names).items())),
            "pending": list(pending),
            "error": error,
            "ran": dict(sorted((Counter(logged) + tally(also)).items())),
        }
        if ids is not None:
            self.facts["ids"] = list(ids)
        if ledger is not None:
            self.facts["ledger"] = ledger.split()

    def check(self, result: FlowResult[Any], ran: Mapping[str, int]) -> list[str]:
        found = facts_of(result) | {"ran": dict(sorted(ran.items()))}
        wanted = self.facts | _state_facts(type(result.state), self.fields, defaults=True)
        message = result.error.message if result.error else result.reason or ""
        unsaid = [] if self.says in message else [f"message: {message!r} lacks {self.says!r}"]
        return differences(wanted, found) + unsaid

    def check_events(self, events: Sequence[Event]) -> list[str]:
        if not isinstance(self.events, Mapping):
            found = {"events": [_show(event) for event in events]}
            return [] if self.events is None else differences({"events": self.events}, found)
        return differences(
            {f"events of {path}": list(wanted) for path, wanted in self.events.items()},
            {
                f"events of {path}": [
                    _show(event).replace(f" {path}", "", 1)
                    for event in events
                    if event.path == path
                ]
                for path in self.events
            },
        )


def _state_facts(
    model: type[BaseModel], values: Mapping[str, Any], *, defaults: bool = False
) -> dict[str, Any]:
    start = vars(model.model_construct()) if defaults else {}
    return {f"state.{name}": value for name, value in {**start, **values}.items()}


def facts_of(result: FlowResult[Any]) -> dict[str, Any]:
    """All of a result that is the same on every target."""
    return {
        "status": result.status,
        "steps": result.steps,
        "visits": dict(sorted(result.visits.items())),
        "pending": [Pending.of(request) for request in result.pending],
        "ids": [request.id for request in result.pending],
        "error": result.error and (result.error.kind, result.error.node, result.error.path),
        "ledger": sorted(f"{entry.tool}:{entry.outcome}" for entry in result.ledger),
        **_state_facts(type(result.state), vars(result.state)),
    }


def done(trace: str, /, **more: Any) -> Expected:
    return Expected("done", trace, **more)


def paused(trace: str, /, *pending: Pending, **more: Any) -> Expected:
    return Expected("paused", trace, *pending, **more)


def denied(trace: str, /, **more: Any) -> Expected:
    return Expected("denied", trace, **more)


def canceled(trace: str, /, **more: Any) -> Expected:
    return Expected("canceled", trace, **more)


def failed(trace: str, kind: str, path: str | None, /, **more: Any) -> Expected:
    """`path` starts with the failed node, and goes on into any sub-flows."""
    node = path and path.partition("/")[0]
    return Expected("failed", trace, error=(kind, node, path or ""), **more)
