"""Gets a run's records into LangGraph's checkpointer.

A node returns the new records with its update, and the next checkpoint has them. That is too late
for a call's result, and for a node that is slow, fails or is cancelled. So records are also stored
as pending writes of the current checkpoint, where a resume finds them.
"""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.constants import CONF, CONFIG_KEY_CHECKPOINTER

from flowc.engine import Record
from flowc_langgraph.runtime.batches import Batch, pack, unpack

#: The channel of the records that nodes return, and the name of those that could not wait.
LOG, EARLY = "flowc:log", "flowc:early"
#: How long a record may wait for its node to return, in seconds.
PATIENCE = 0.025


class Pending(NamedTuple):
    """What is stored beside a checkpoint, by the tasks that started from it."""

    batches: list[Batch]
    #: Whether any of them has returned.
    returned: bool

    @classmethod
    def of(cls, saved: CheckpointTuple | None) -> Pending:
        writes = (saved and saved.pending_writes) or ()
        return cls(
            [value for _, name, value in writes if name in (LOG, EARLY) and _is_batch(value)],
            any(name == LOG for _, name, _ in writes),
        )

    def has_step(self) -> bool:
        return any(record["type"] == "step" for record in unpack(self.batches).values())


def _is_batch(value: Any) -> bool:
    """False for the write that begins a thread's next run. If that is lost, it begins again."""
    return isinstance(value, Batch)


class Recorder:
    """The records of one invocation. Under `invoke` it uses the `blocking` methods."""

    def __init__(self, saver: BaseCheckpointSaver[Any], blocking: bool) -> None:
        self._saver, self._blocking = saver, blocking
        self.is_durable = not isinstance(saver, InMemorySaver)
        self._checkpoint: dict[str, str] = {}
        #: The records since that checkpoint, the number of the first, and how many have gone.
        self._records: list[Record | None] = []
        self._first = self._returned = self._saved = 0
        self._nodes = 0
        self._timing = False
        self._saving: asyncio.Task[None] | None = None

    @classmethod
    def of(cls, config: RunnableConfig, blocking: bool) -> Recorder | None:
        saver = config[CONF].get(CONFIG_KEY_CHECKPOINTER)
        return cls(saver, blocking) if isinstance(saver, BaseCheckpointSaver) else None

    def enter(self, config: RunnableConfig) -> None:
        """A node starts. `leave` must follow."""
        self._nodes += 1
        task = config[CONF]
        namespace = task["checkpoint_ns"].rpartition("|")[0]
        id = task["checkpoint_map"][namespace]
        if id != self._checkpoint.get("checkpoint_id"):
            self._checkpoint = {
                "thread_id": str(task["thread_id"]),
                "checkpoint_ns": namespace,
                "checkpoint_id": id,
            }
            del self._records[: self._returned]
            self._first += self._returned
            self._returned = self._saved = 0

    async def leave(self) -> None:
        self._nodes -= 1
        if self._saving and not self._nodes:
            await asyncio.shield(self._saving)

    async def pending(self) -> Pending:
        config: RunnableConfig = {CONF: self._checkpoint}
        saver = self._saver
        return Pending.of(
            saver.get_tuple(config) if self._blocking else await saver.aget_tuple(config)
        )

    def start(self, number: int, pending: Sequence[Batch] = ()) -> None:
        """Numbers records from here on, after those that no checkpoint has yet."""
        stored = unpack(pending)
        self._first = min(stored, default=number)
        self._records = [stored.get(n) for n in range(self._first, number)]
        self._saved = len(self._records)

    def add(self, record: Record) -> None:
        self._records.append(record)
        if not self._timing:
            self._timing = True
            asyncio.get_running_loop().call_later(PATIENCE, self._time_is_up)

    def take(self) -> Batch:
        """The records that no node has returned yet."""
        start, self._returned = self._returned, len(self._records)
        return pack(self._first + start, self._records[start:])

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
            batch = pack(self._first + start, self._records[start:])
            config: RunnableConfig = {CONF: self._checkpoint}
            write = (config, [(EARLY, batch)], str(uuid.uuid4()))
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
