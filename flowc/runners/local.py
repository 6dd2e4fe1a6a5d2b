"""`FlowRunner`: runs a flow in this process, on the kernel alone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TypeVar, Unpack

from flowc.ir.graph import FlowOf
from flowc.kernel.progress import Progress
from flowc.kernel.records import Record
from flowc.kernel.run import Run
from flowc.runners.base import Replies, Runner, RunnerOptions

S = TypeVar("S")


class FlowRunner(Runner[S]):
    target = "local"

    def __init__(self, flow: FlowOf[S], **options: Unpack[RunnerOptions]) -> None:
        super().__init__(flow, **options)
        self._in_memory: dict[str, Run] = {}

    async def _begin(self, run: Run) -> None:
        await self._continue(run, {}, ())

    async def _continue(self, run: Run, replies: Replies, refitting: Sequence[Record]) -> None:
        if self.store.durable:
            # No node runs before the last step, or the replies that let it run, are on disk.
            run.session.barrier = partial(self._stored, run.id)
        else:
            self._in_memory[run.id] = run
        for record in refitting:
            run.session.record(record)
        await run.drive(replies)

    async def _load(self, run_id: str) -> Progress | None:
        if self.store.durable:
            past = Progress.of(await self.store.io(self.store.records, run_id))
            return past if past.run_id else None
        return run.progress() if (run := self._in_memory.get(run_id)) else None

    async def _discard(self, run_id: str) -> None:
        self._in_memory.pop(run_id, None)

    def _log(self, run_id: str, record: Record) -> None:
        self.store.append(run_id, record)
