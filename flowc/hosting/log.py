"""A run's log as an engine keeps it: numbered pieces, each the JSON text of some records."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from flowc.errors import LogGap
from flowc.ir.graph import FlowGraph
from flowc.ir.shape import shape_of
from flowc.kernel.drafts import drafts_in
from flowc.kernel.progress import Progress
from flowc.kernel.records import Record, ShapeRecord, SnapshotRecord
from flowc.state.codec import Json, digest, dumps
from flowc.state.sealing import Sealer


def pack(data: Json, sealer: Sealer) -> str:
    """Records, or JSON around them, as text. It is sealed if there is a secret in it."""
    return sealer.seal_secrets(dumps(data))


def unpack(text: str, sealer: Sealer) -> Any:
    """The inverse of `pack`. Raises `MissingKey`."""
    return json.loads(sealer.unseal(text))


def shape_record(graph: FlowGraph) -> ShapeRecord:
    return {"type": "shape", "shape": shape_of(graph)}


def request_tag(run_id: str) -> str:
    """What an engine's clients see after each request's id, if the run is not its thread's first.

    Requests have the same ids in every run, so an answer could otherwise reach the wrong one.
    """
    return f"@{digest(run_id, 4)}"


@dataclass
class RunLog:
    """What the records of a run say, and what its thread carries over from the run before."""

    progress: Progress = field(default_factory=Progress)
    shape: Mapping[str, str] = field(default_factory=dict)
    #: Of the thread's run before it: remembered `values`, `shape`, `remember` and `drafts`.
    earlier: Json = None
    #: The run's `request_tag`, if it has one.
    tag: str = ""
    #: The number of the next piece.
    size: int = 0

    @classmethod
    def of(cls, pieces: Mapping[int, Sequence[Record]], *, size: int = 0, causes: str) -> RunLog:
        """Folds pieces that are numbered from 0, or from the last that starts with a snapshot.

        There must be at least `size`. If any is missing, it raises `LogGap`, whose message gives
        the `causes` by which this engine loses them.
        """
        log = cls()
        starts = (n for n, records in pieces.items() if records and "progress" in records[0])
        first, log.size = max(starts, default=0), max(size, max(pieces, default=-1) + 1)
        missing = [number for number in range(first, log.size) if number not in pieces]
        if missing or not log.follow(r for n in range(first, log.size) for r in pieces[n]):
            amount = f"{len(missing)} of its {log.size - first} pieces" if missing else "a part"
            raise LogGap(
                f"The stored log of this run or thread lacks {amount}, so its state is unknown. "
                f"{causes} Restore what is missing, or start a new thread. Nothing was run."
            )
        return log

    def follow(self, records: Iterable[Record]) -> bool:
        """Folds in records. False if it has stopped at one that shows that others are missing."""
        for record in records:
            if record["type"] == "shape":
                self.shape = record["shape"]
            elif "progress" in record:
                self.shape, self.earlier = record.get("shape", {}), record.get("earlier")
                self.tag = record.get("tag", "")
            elif (record["type"] != "begin" and not self.progress.run_id) or (
                record["type"] == "step" and record["step"] > self.progress.steps + 1
            ):
                return False
            self.progress.apply(record)
        return True

    def snapshot(self) -> SnapshotRecord:
        """One record that stands for all so far."""
        return {
            "type": "snapshot",
            "progress": vars(self.progress),
            "shape": dict(self.shape),
            "earlier": self.earlier,
            "tag": self.tag,
        }

    def carried_over(self, graph: FlowGraph) -> RunLog:
        """The log that the thread's next run starts from, which needs no earlier piece."""
        earlier, past, codec = self.earlier, self.progress, graph.schema.codec
        if past.run_id and not graph.remember:
            earlier = None
        elif past.run_id:
            kept = {name: past.values[name] for name in graph.remember if name in past.values}
            earlier = {"values": kept, "shape": dict(self.shape), "remember": past.remember}
            drafts = drafts_in(past.journal, codec, closed=True)
            if drafts := {name: drafts[name] for name in kept if name in drafts}:
                earlier["drafts"] = codec.encode(drafts)
        return RunLog(earlier=earlier, size=self.size)
