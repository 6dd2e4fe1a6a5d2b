"""A run as plain JSON, which its records bring up to date. Folding them needs no flow."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from flowc.kernel.records import Record
from flowc.state.codec import Json
from flowc.state.state import apply_delta

Scopes = dict[str, dict[str, dict[str, Json]]]


@dataclass
class Progress:
    run_id: str = ""
    values: dict[str, Json] = field(default_factory=dict)
    pending: list[str] = field(default_factory=list)
    visits: dict[str, int] = field(default_factory=dict)
    loops: dict[str, int] = field(default_factory=dict)
    steps: int = 0
    journal: Scopes = field(default_factory=dict)
    ledger: list[dict[str, Any]] = field(default_factory=list)
    status: str = "running"
    error: dict[str, Any] | None = None
    first_span: str = ""
    remember: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, records: Iterable[Record]) -> Progress:
        progress = cls()
        for record in records:
            progress.apply(record)
        return progress

    def apply(self, record: Record) -> None:
        """Folds in one record. A step or a ledger line that is already in is ignored."""
        match record["type"]:
            case "begin":
                vars(self).update(vars(Progress(record["run_id"], pending=list(record["pending"]))))
                self.remember = record.get("remember", [])
                apply_delta(self.values, record["changes"])
            case "snapshot" | "history":
                vars(self).update(record["progress"])
            case "edit":
                apply_delta(self.values, record["changes"])
            case "entry":
                put_entry(self.journal, record["scope"], record["key"], record["entry"])
            case "call" if record["index"] >= len(self.ledger):
                self.ledger.append(record["entry"])
            case "step" if record["step"] > self.steps:
                apply_delta(self.values, record["changes"])
                for name in record["nodes"]:
                    self.visits[name] = self.visits.get(name, 0) + 1
                self.loops.update(record["loops"])
                self.steps, self.pending, self.journal = record["step"], list(record["next"]), {}
            case "status":
                self.status, self.error = record["status"], record["error"]
                self.first_span = record.get("first_span", self.first_span)


def put_entry(scopes: Scopes, scope: str, key: str, entry: dict[str, Json] | None) -> None:
    if entry is None:
        scopes.get(scope, {}).pop(key, None)
    elif scope in scopes:
        scopes[scope][key] = entry
    else:
        scopes[scope] = {key: entry}
