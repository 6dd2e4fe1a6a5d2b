"""Gathers what some work does to a run, and turns that into an `ActivityResult`."""

from __future__ import annotations

from dataclasses import fields
from itertools import islice
from typing import Any

from flowc.engine import (
    Codec,
    Event,
    Json,
    Record,
    Run,
    RunLog,
    Unstorable,
    dump_halt,
    plain,
    publish,
)
from flowc_temporal.runtime.log import FORMAT, ActivityInput, ActivityResult, tag_of
from flowc_temporal.runtime.payloads import LOG_ROOM, ROOM, Part, Payloads, total
from flowc_temporal.runtime.results import shown_result

#: A log gives way to a snapshot once it has doubled, and grown by this many bytes.
_SLACK = 1_500
_REFUSAL_ROOM = 2_000


class Reporter:
    def __init__(self, task: ActivityInput, carried: list[Part] | None = None) -> None:
        self.task, self.payloads = task, Payloads(task["settings"]["key"])
        #: Records that a lost attempt had made. They come before `records`.
        self.carried = carried or task.get("carried", [])
        self.records: list[Record] = []
        self.notes: list[Json] = []
        self.ending: list[Json] = []
        self._refusals: dict[str, str] = {}

    def note_event(self, codec: Codec, event: Event) -> None:
        if not event.type.startswith("run."):  # the runner has its own
            shown = {field.name: getattr(event, field.name) for field in fields(event)}
            del shown["secrets"]
            try:
                self.notes.append({"event": codec.encode(shown)})
            except Unstorable:
                self.notes.append({"event": codec.encode(plain(shown))})

    def note_refusals(self, run: Run) -> None:
        if rejected := run.session.rejected:
            self.notes.append({"rejected": dict(rejected)})
            self._refusals |= rejected

    def conclude(self, run: Run, halt: BaseException | None) -> None:
        """Ends the run if it has halted, or has nothing left to do."""
        if halt:
            self.ending.append(dump_halt(halt, run))
        if halt or not run.frame.position.pending:
            run.end(halt)

    def take_notes(self, notes: list[Json]) -> None:
        """Those of a branch that ran elsewhere."""
        self.notes += notes
        for note in notes:
            self._refusals |= note.get("rejected", {})

    def partial_report(self) -> ActivityResult:
        """For work that leaves the run where it stands. It blocks."""
        pack, room = self.payloads.pack, self.task.get("room", ROOM)
        report = ActivityResult(
            records=self.payloads.fit(self.carried + pack(self.records, room), room + 200),
            notes=pack(self.notes, room),
            ending=pack(self.ending, room),
            format=FORMAT,
        )
        for id, why in islice(self._refusals.items(), 1):  # as a runner, it tells of the first
            report["refusals"] = {id: f"Invalid answer to {id!r}: {why}"[:_REFUSAL_ROOM]}
        return report

    def report(self, run: Run) -> ActivityResult:
        """For work that had the run to itself, and has concluded. It blocks."""
        report, task = self.partial_report(), self.task
        report["status"], report["pending"] = run.status, sorted(run.frame.position.pending)
        if run.status not in ("running", "paused"):
            report["shown"] = shown_result(run, tag_of(task))
        parts = grown = task["parts"] + report["records"]
        if not task["parts"]:
            report["snapshot"] = total(parts, "size")
        elif run.status == "running" and total(parts, "size") > 2 * task["snapshot"] + _SLACK:
            snapshot = RunLog(run.progress()).snapshot()
            parts = self.payloads.pack([snapshot], standing_for=total(parts, "count"))
            report["snapshot"] = total(parts, "size")
        if (parts := self.payloads.fit(parts, LOG_ROOM)) is not grown:
            report["parts"] = parts
        return report


def take_note(run: Run, note: Any) -> None:
    """Passes a worker's note on to the runner's own run."""
    session = run.session
    session.rejected.update(note.get("rejected", ()))
    if "event" in note:
        details = session.codec.decode_leniently(note["event"])
        publish(Event(**details, secrets=session.secrets), session.listeners)
