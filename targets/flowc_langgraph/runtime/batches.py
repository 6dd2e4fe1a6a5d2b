"""A thread's runs as LangGraph stores them: batches of the kernel's records, as JSON text.

Records are numbered, so one that was stored twice counts once. Two kinds are this target's own:

- `shape` (`shape`): the shape of the flow that the run goes on under.
- `history` (the fields of `History`): stands for everything before it.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pydantic import SecretStr

from flowc.engine import FlowGraph, Json, Progress, Record, Shape, Values, dumps, remembered_values

#: Text that holds a secret is one itself, as traces show what a node returns.
Batch = str | SecretStr


def pack(first: int, records: Sequence[Record | None]) -> Batch:
    """Records from number `first` on, with None for any that a crash has lost."""
    text = dumps([first, records])
    return SecretStr(text) if '"$":"secret"' in text else text


def unpack(batches: Iterable[Batch]) -> dict[int, Record]:
    """The records by number, in order."""
    numbered: dict[int, Record] = {}
    for batch in batches:
        first, records = json.loads(batch if isinstance(batch, str) else batch.get_secret_value())
        numbered |= {number: record for number, record in enumerate(records, first) if record}
    return dict(sorted(numbered.items()))


@dataclass
class History:
    #: The latest run.
    progress: Progress = field(default_factory=Progress)
    shape: Shape = field(default_factory=dict)
    #: The remembered `values` of the last finished run before it, and that run's `shape`.
    earlier: Json = None
    #: The number of the next record.
    size: int = 0

    @classmethod
    def of(cls, batches: Iterable[Batch]) -> History:
        history = cls()
        for number, record in unpack(batches).items():
            history.size = number + 1
            if record["type"] == "history":
                history.progress = Progress(**record["progress"])
                history.shape, history.earlier = record["shape"], record["earlier"]
            elif record["type"] == "shape":
                history.shape = record["shape"]
            else:
                history.progress.apply(record)
        return history

    def record(self) -> Record:
        progress = vars(self.progress)
        return {
            "type": "history",
            "progress": progress,
            "shape": dict(self.shape),
            "earlier": self.earlier,
        }

    def carried_over(self, graph: FlowGraph) -> History:
        """What the thread's next run keeps of it."""
        earlier, values = self.earlier, self.progress.values
        if self.progress.status == "done":
            kept = {name: values[name] for name in graph.remember if name in values}
            earlier = {"values": kept, "shape": self.shape} if graph.remember else None
        return History(earlier=earlier)

    def remembered(self, graph: FlowGraph, force: str | None) -> Values | None:
        if self.earlier is None:
            return None
        past = Progress(values=self.earlier["values"])
        return remembered_values(graph, past, self.earlier["shape"], force)
