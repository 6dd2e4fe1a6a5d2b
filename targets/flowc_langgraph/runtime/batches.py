"""A thread's log as LangGraph stores it: batches of records, as JSON text.

Each record has a number, so one that was stored twice counts once, and one that is gone shows.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pydantic import SecretStr

from flowc.engine import Record, RunLog, Sealer, pack, unpack

#: Format 1 kept a batch with a secret in it as a `SecretStr`.
Batch = str | SecretStr
#: Records by number. None stands for a sibling's that a crash has lost, and that it makes anew.
Numbered = dict[int, Record | None]
_CAUSES = (
    "Checkpoints were deleted or have expired, or the checkpointer keeps only the latest. "
    "A flow needs all the checkpoints of a thread's latest run."
)


def batch_of(first: int, records: Sequence[Record | None], sealer: Sealer) -> str:
    return pack({"first": first, "records": records}, sealer)


def numbered(batches: Iterable[Batch], sealer: Sealer) -> Numbered:
    found: Numbered = {}
    for batch in batches:
        data = unpack(batch if isinstance(batch, str) else batch.get_secret_value(), sealer)
        first, records = (data["first"], data["records"]) if isinstance(data, dict) else data
        # When format 1 resumed after a crash, it did not mark the records that were lost.
        if isinstance(data, list) and found and any(map(_is_start, records[1:])):
            found |= dict.fromkeys(range(max(found) + 1, first))
        found |= {n: r for n, r in enumerate(records, first) if r or n not in found}
    return found


def after(size: int, pending: Numbered) -> Numbered:
    """The pending writes of a checkpoint whose log has this size. A crash may have lost any."""
    return {number: pending.get(number) for number in range(size, max(pending, default=-1) + 1)}


def log_of(records: Numbered, size: int = 0) -> RunLog:
    """Raises `LogGap` unless there are `size` records or more, with none missing."""
    pieces = {number: [record] if record else [] for number, record in records.items()}
    return RunLog.of(pieces, size=size, causes=_CAUSES)


def compacted(log: RunLog, sealer: Sealer) -> str:
    """One batch that stands for the whole log."""
    return batch_of(log.size - 1, [log.snapshot()], sealer)


def _is_start(record: Record | None) -> bool:
    return bool(record and record["type"] == "status" and record["status"] == "running")
