"""What really happened in a trial, kept in a file so that it outlasts a kill, and the verdict."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

#: A tool has had its effect and returns; the node has been given a value; something has failed on
#: purpose; the process was killed.
What = Literal["effect", "seen", "broke", "kill"]


class Note(NamedTuple):
    what: str
    label: str
    #: An effect's idempotency key, or the value that was seen.
    detail: str


class Diary:
    _open: ClassVar[dict[str, Diary]] = {}

    def __init__(self, path: str) -> None:
        self.path, self._lock = path, threading.Lock()
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self.notes: list[Note] = []
        #: The labels of the slow tools that are running in this process.
        self.threads: list[str] = []
        #: Called after each note.
        self.on_note: Callable[[], object] = lambda: None
        self.read()
        self._open[path] = self

    @classmethod
    def at(cls, path: str) -> Diary:
        return cls._open[path]

    def read(self) -> None:
        """Takes in what another process has written."""
        with self._lock:
            self.notes = [
                Note(*line.split(" ")) for line in Path(self.path).read_text().splitlines()
            ]

    def note(self, what: What, label: str, detail: object = "") -> None:
        with self._lock:
            os.write(self._file, f"{what} {label} {detail}\n".encode())
            self.notes.append(Note(what, label, str(detail)))
        self.on_note()

    def breaks_now(self, label: str) -> bool:
        """True the first time."""
        if is_first := ("broke", label, "") not in self.notes:
            self.note("broke", label)
        return is_first

    def close(self) -> None:
        with self._lock:
            del self._open[self.path]
            os.close(self._file)
            self._file = -1  # a thread that is still running must not write to another's file


def faults(notes: list[Note], required: Collection[str], tickets: int) -> Iterator[str]:
    """How the notes differ from an undisturbed run's, which has each `required` effect once."""
    keys: dict[str, set[str]] = defaultdict(set)  # by label, as a service would tell calls apart
    seen: dict[str, set[str]] = defaultdict(set)
    #: The keys that have had an effect, and those whose results a kill may have caught on the way.
    used: dict[str, str] = {}
    caught: set[str] = set()
    shown: set[str] = set()
    for what, label, detail in notes:
        if what == "effect":
            if detail in used and detail not in caught:
                yield f"The tool of {label} returned, and ran again."
            caught.discard(used.setdefault(detail, label) and detail)
            keys[label].add(detail)
        elif what == "seen":
            seen[label].add(detail)
            shown.add(detail)
        elif what == "kill":
            caught |= used.keys() - shown
            # Where either of two tools may do the work, the one that is in doubt may be dropped.
            for label in [label for label in keys if label.endswith("?")]:
                keys[label] -= caught
    for label, values in seen.items():
        if len(values) > 1:
            yield f"Step {label} was given {len(values)} different values."
    if (made := len(keys.pop("ticket", ()))) != tickets:
        yield f"There were {made} tickets, and not {tickets}."
    for label in sorted({*keys, *required}):
        if len(keys[label]) > 1 or (label in required and label not in used.values()):
            yield f"Step {label} had its effect {len(keys[label])} times, and not once."
