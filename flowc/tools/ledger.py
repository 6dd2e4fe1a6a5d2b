"""The record of a run's calls, from which its guards count."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from flowc.errors import CallLimitExceeded

#: `answered` is by a hook, `refused` by a guard, and `invalid` for the arguments.
Outcome = Literal["ok", "cached", "answered", "failed", "timeout", "denied", "refused", "invalid"]


class Usage(NamedTuple):
    cost: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(slots=True)
class LedgerEntry:
    tool: str
    call_id: str
    outcome: Outcome
    attempts: int
    duration: float
    cost: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def counts(self) -> bool:
        """Whether the guards count it."""
        return self.outcome not in ("denied", "refused", "invalid")

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__slots__}


class Ledger:
    """Guards count call ids, so a call that is resumed or repeated counts once."""

    __slots__ = ("_admitted", "_on_entry", "entries")

    def __init__(
        self,
        entries: Iterable[LedgerEntry] = (),
        on_entry: Callable[[LedgerEntry], None] | None = None,
    ) -> None:
        self.entries = list(entries)
        self._on_entry = on_entry
        self._admitted: dict[str | None, set[str]] = {}  # by tool, and under None for all
        for entry in self.entries:
            if entry.counts:
                self.admit(entry.tool, entry.call_id, None, None)

    def fork(self, on_entry: Callable[[LedgerEntry], None]) -> Ledger:
        """A copy of the entries, whose guards count together with this ledger's."""
        fork = Ledger((), on_entry)
        fork.entries, fork._admitted = list(self.entries), self._admitted
        return fork

    def admit(self, tool: str, call_id: str, per_tool: int | None, per_run: int | None) -> None:
        of_tool, of_run = (
            self._admitted.setdefault(tool, set()),
            self._admitted.setdefault(None, set()),
        )
        if call_id in of_run:
            return
        for calls, limit in ((of_tool, per_tool), (of_run, per_run)):
            if limit is not None and len(calls) >= limit:
                raise self.refusal(tool, limit, per_run=calls is of_run)
        of_tool.add(call_id)
        of_run.add(call_id)

    @staticmethod
    def refusal(tool: str, limit: int, *, per_run: bool) -> CallLimitExceeded:
        whose = "the run's" if per_run else "its"
        return CallLimitExceeded(
            f"Tool {tool!r} was not called: {whose} limit of {limit} per run is used up."
        )

    def add(self, entry: LedgerEntry) -> None:
        self.entries.append(entry)
        if not entry.counts:
            for key in (entry.tool, None):
                self._admitted.get(key, set()).discard(entry.call_id)
        if self._on_entry:
            self._on_entry(entry)
