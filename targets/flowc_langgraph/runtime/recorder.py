"""Gets a run's records into LangGraph's checkpointer.

A node returns the new records with its update, and the next checkpoint has them. That is too late
for a call's result, and for a node that is slow, fails or is cancelled. So records are also stored
as pending writes of the current checkpoint, where a resume finds them.
"""

from __future__ import annotations

import asyncio
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver

from flowc.engine import Record, Sealer
from flowc_langgraph.runtime import compat
from flowc_langgraph.runtime.batches import Batch, Numbered, after, batch_of, numbered

#: The channels of the records that nodes return and of their count, and the name of those that
#: could not wait.
LOG, SIZE, EARLY = "flowc:log", "flowc:size", "flowc:early"
#: How long a record may wait for its node to return, in seconds.
PATIENCE = 0.025
#: Each input has two checkpoints before its run begins, and several may have begun none.
_LOOK_BACK = 16


class Pending(NamedTuple):
    """What is stored beside a checkpoint, by the tasks that started from it."""

    records: Numbered
    #: Whether any of them has returned.
    returned: bool

    @classmethod
    def of(cls, saved: CheckpointTuple | None, sealer: Sealer) -> Pending:
        writes = (saved and saved.pending_writes) or ()
        # An `Overwrite` is left out. If no checkpoint has it, its step is taken again.
        batches = (v for _, name, v in writes if name in (LOG, EARLY) and isinstance(v, Batch))
        return cls(numbered(batches, sealer), any(name == LOG for _, name, _ in writes))


class Recorder:
    """The records of one invocation. Under `invoke` it uses the `blocking` methods."""

    def __init__(self, saver: BaseCheckpointSaver[Any], sealer: Sealer, blocking: bool) -> None:
        self._saver, self._sealer, self._blocking = saver, sealer, blocking
        self.is_durable = not isinstance(saver, InMemorySaver)
        self._checkpoint: dict[str, str] = {}
        #: The records since that checkpoint, the number of the first, and how many have gone.
        self._records: list[Record | None] = []
        self._first = self._returned = self._saved = 0
        self._nodes = 0
        self._timing = False
        self._saving: asyncio.Task[None] | None = None

    @classmethod
    def of(cls, config: RunnableConfig, sealer: Sealer, blocking: bool) -> Recorder | None:
        saver = compat.checkpointer_in(config)
        return None if saver is None else cls(saver, sealer, blocking)

    @property
    def thread(self) -> str:
        return self._checkpoint["thread_id"]

    def enter(self) -> None:
        """A node starts. `leave` must follow."""
        self._nodes += 1
        if (checkpoint := compat.current_checkpoint()) != self._checkpoint:
            self._checkpoint = checkpoint
            del self._records[: self._returned]
            self._first += self._returned
            self._returned = self._saved = 0

    async def leave(self) -> None:
        self._nodes -= 1
        if self._saving and not self._nodes:
            await asyncio.shield(self._saving)

    async def pending(self) -> Pending:
        config: RunnableConfig = {"configurable": self._checkpoint}
        saver = self._saver
        saved = saver.get_tuple(config) if self._blocking else await saver.aget_tuple(config)
        return Pending.of(saved, self._sealer)

    async def abandoned(self, size: int) -> Numbered:
        """The records of a step that new input has cut off, after a log of that size.

        They are beside the last checkpoint before the input, unless that has another child.
        """
        place = {key: self._checkpoint[key] for key in ("thread_id", "checkpoint_ns")}
        config: RunnableConfig = {"configurable": place}
        if self._blocking:
            latest = list(self._saver.list(config, limit=_LOOK_BACK))
        else:
            latest = [saved async for saved in self._saver.alist(config, limit=_LOOK_BACK)]
        found: Numbered = {}
        parent = None
        for saved in latest:
            is_in_line = parent in (None, saved.checkpoint["id"])
            if not is_in_line or saved.checkpoint["channel_values"].get(SIZE) != size:
                break
            found |= Pending.of(saved, self._sealer).records
            parent = (saved.parent_config or {}).get("configurable", {}).get("checkpoint_id", "")
        return after(size, found)

    def start(self, size: int, pending: Numbered | None = None) -> None:
        """Goes on from a checkpoint with `size` records, and from those that are beside it."""
        self._first, self._records = size, list((pending or {}).values())
        self._saved = len(self._records)

    def add(self, record: Record) -> None:
        self._records.append(record)
        if not self._timing:
            self._timing = True
            asyncio.get_running_loop().call_later(PATIENCE, self._time_is_up)

    def take(self) -> tuple[Batch, int]:
        """The records that no node has returned yet, and the size of the log with them."""
        start, self._returned = self._returned, len(self._records)
        return self._batch_from(start), self._first + self._returned

    def _batch_from(self, start: int) -> Batch:
        return batch_of(self._first + start, self._records[start:], self._sealer)

    async def save(self) -> None:
        """Stores what waits. A cancellation does not stop it."""
        await asyncio.shield(self._save_soon())

    def _save_soon(self) -> asyncio.Task[None]:
        if self._saving is None:  # one that failed stays, for a node to raise its error
            self._saving = asyncio.create_task(self._save_all())
        return self._saving

    async def _save_all(self) -> None:
        while self._saved < len(self._records):
            start, self._saved = self._saved, len(self._records)
            write = compat.extra_write(self._checkpoint, EARLY, self._batch_from(start))
            if self._blocking:
                self._saver.put_writes(*write)
            else:
                await self._saver.aput_writes(*write)
        self._saving = None

    def _time_is_up(self) -> None:
        self._timing = False
        # Returned records count too: under `invoke`, a node's thread may wait for a sibling's.
        if self._nodes and len(self._records) > self._saved:
            self._save_soon()
