"""Lets a person have a finished call made again."""

from __future__ import annotations

from collections.abc import Collection

from flowc.errors import ResumeError, did_you_mean
from flowc.kernel.journal import Entry, Journal, is_inside
from flowc.kernel.matching import is_call
from flowc.kernel.progress import Progress
from flowc.kernel.records import Record

_KEPT = ("at", "args", "about", "model", "request", "reply")


def rerun_records(past: Progress, call_ids: Collection[str]) -> list[Record]:
    """The records that make these calls run again. Raises `ResumeError`."""
    if isinstance(call_ids, str):
        raise ResumeError(f"rerun= takes a list of call ids, as in rerun=[{call_ids!r}].")
    records: list[Record] = []
    journal = Journal([records.append], past.journal) if call_ids else Journal([])
    calls = {
        f"{scope}:{key}": entry
        for scope, entries in journal.scopes.items()
        for key, entry in entries.items()
        if is_call(key, entry)
    }
    for id in call_ids:
        if id not in calls:
            is_merged = any(entry["call_id"] == id for entry in past.ledger)
            raise ResumeError(
                f"The call {id!r} cannot run again: its superstep has merged. Start a new run."
                if is_merged
                else f"The run has no call {id!r} to run again. {did_you_mean(id, calls)}"
            )
        for outer in (id[:end] for end, sign in enumerate(id) if sign in ":/"):
            _reopen(journal, outer, id)
        for scope in [name for name in journal.scopes if name == id or is_inside(name, id)]:
            for key in list(journal.scopes[scope]):
                journal.put(f"{scope}:{key}", None)
        journal.put(
            id, {key: calls[id][key] for key in _KEPT if key in calls[id]} | {"rerun": True}
        )
    return records


def _reopen(journal: Journal, outer: str, id: str) -> None:
    """Makes the visit, item or call that made a call run again, to come to it."""
    entry: Entry = journal.get(outer)
    scope, _, key = outer.rpartition(":")
    is_subflow_visit = "/" in scope and scope.rpartition("/")[2].count(":") == 1
    if "value" in entry and (is_subflow_visit or is_call(key, entry)):
        raise ResumeError(
            f"The call {id!r} cannot run again, as later work rests on {outer!r}, which made it. "
            "If that is a call, give its id instead."
        )
    if entry.keys() & {"value", "error", "paused"}:
        journal.drop(outer, "value", "error", "paused")
