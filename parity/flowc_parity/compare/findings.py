"""What a check found, and where."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

from flowc.errors import FlowcError
from flowc.state.secrets import Secrets
from flowc.terminal import escaped

Kind = Literal[
    "engines",
    "nondeterministic",
    "order",
    "expectation",
    "unused",
    "replay",
    "connection",
    "scenario",
    "crash",
    "alone",
]


@dataclass(frozen=True)
class Finding:
    kind: Kind
    message: str
    _: KW_ONLY
    #: Counted from 1, and None in a scenario of one turn.
    turn: int | None = None
    step: int | None = None
    #: The node, with its place inside sub-flows and Maps.
    node: str | None = None
    field: str | None = None
    diff: str = ""
    advice: str = ""

    def masked(self, secrets: Secrets) -> Finding:
        """The finding as it is shown: without secrets or control characters."""
        message, diff, advice = (
            escaped(secrets.redact(text)) for text in (self.message, self.diff, self.advice)
        )
        return replace(self, message=message, diff=diff, advice=advice)

    @property
    def headline(self) -> str:
        where = {"turn": self.turn, "step": self.step, "node": self.node, "field": self.field}
        place = ", ".join(f"{name} {at!r}" for name, at in where.items() if at is not None)
        return f"At {place}: {self.message}" if place else self.message

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.headline, self.diff, self.advice]))


class Unanswerable(FlowcError):
    """Raised in place of a call that the scenario cannot answer. Catching it hides nothing."""

    retryable = False
