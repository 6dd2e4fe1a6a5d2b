"""One flow's runs on one target, in a store: who may begin or resume which, and from what."""

from __future__ import annotations

import dataclasses
from collections.abc import Awaitable, Callable, Collection
from functools import cached_property
from typing import NamedTuple

from flowc.errors import LogGap, ResumeError, StoreError, ThreadBusy, UnknownRun, UsageError, a_type
from flowc.hosting.log import RunLog
from flowc.hosting.opening import Begin, Opened, Resume, open_run
from flowc.ir.graph import FlowGraph
from flowc.ir.shape import Shape, shape_of
from flowc.kernel.progress import Progress
from flowc.kernel.records import Record
from flowc.kernel.result import FlowCheckpoint
from flowc.kernel.run import Run
from flowc.kernel.session import Options
from flowc.state.codec import digest
from flowc.stores.base import UNFINISHED, Release, RunInfo, Store, thread_claim

#: Outlasts a process that holds a claim only to see whether the run is alive, in seconds.
_CLAIM_WAIT = 0.05


class Restored(NamedTuple):
    run: Run
    #: False if the process died before the engine had stored anything.
    begun: bool
    #: What was applied to make the run fit a changed flow, or to make calls run again.
    refitting: list[Record]


@dataclasses.dataclass
class Registry:
    graph: FlowGraph
    target: str
    options: Options
    store: Store
    load: Callable[[str], Awaitable[Progress | None]]

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self.graph)

    @cached_property
    def digest(self) -> str:
        return digest(self.shape, 16)

    def create(self, run: Run, thread: str | None) -> tuple[RunInfo, Release]:
        """Lists a new run, and claims it."""
        store, now = self.store, run.session.clock.now()
        info = RunInfo(run.id, self.graph.name, self.target, thread, self.digest, now, now)
        if release := store.claim(run.id):
            try:
                first = run.first_record() if store.durable else None
                if first:
                    first["notes"] = dict(self.options.notes)
                if store.create(info, self.shape, first):
                    return info, release
            except BaseException:
                release()
                raise
            release()
        raise UsageError(f"There is already a run {run.id!r}. Resume it, or use another id.")

    def info(self, run_id: str) -> RunInfo:
        info = self.store.info(run_id)
        if info is None:
            fix = "Give the store that it began in (store=, or --store)."
            raise UnknownRun(f"There is no run {run_id!r}. {fix}")
        if info.flow != self.graph.name:
            raise ResumeError(f"Run {run_id!r} is of flow {info.flow!r}, not {self.graph.name!r}.")
        if info.target != self.target:
            raise ResumeError(
                f"Run {run_id!r} began on target {info.target!r}. Use that, not {self.target!r}."
            )
        return info

    def reclaim(self, which: str | FlowCheckpoint) -> tuple[RunInfo, Release]:
        """Claims a run that may be resumed."""
        run_id = which.run_id if isinstance(which, FlowCheckpoint) else which
        if not isinstance(run_id, str):
            raise ResumeError(f"Give result.run_id or result.checkpoint, not {a_type(which)}.")
        release = self.store.claim(run_id, _CLAIM_WAIT)
        if release is None:
            raise ResumeError(f"Run {run_id!r} is already running or being resumed. Wait for it.")
        try:
            info = self.info(run_id)
            if info.status in ("done", "denied"):
                raise ResumeError(f"Run {run_id!r} is {info.status}: it was already answered.")
            if isinstance(which, FlowCheckpoint) and which.revision != info.revision:
                raise ResumeError(
                    f"The checkpoint is stale: run {run_id!r} has moved on. Use its latest one."
                )
            if info.thread is not None and self._on_thread(info.thread)[0].run_id != run_id:
                raise ResumeError(
                    f"Thread {info.thread!r} has moved on since run {run_id!r}. Start a new run."
                )
        except BaseException:
            release()
            raise
        return info, release

    def open(self, log: RunLog | None, order: Begin | Resume) -> Opened:
        return open_run(self.graph, self.options, log, order, "force=True (--force)")

    async def restore(self, info: RunInfo, *, force: bool, rerun: Collection[str] = ()) -> Restored:
        store, stored = self.store, await self.load(info.run_id)
        past = stored or await self._as_it_began(info)
        if not past.run_id:
            raise StoreError(f"Run {info.run_id!r} is listed, but the store has lost its progress.")
        is_reshaped = info.shape != self.digest
        shape = await store.io(store.shape, info.shape) if is_reshaped else self.shape
        run, refitting = self.open(RunLog(past, shape), Resume(force, rerun))
        run.target, run.revision = self.target, info.revision
        if info.status == "canceled":
            run.status = "canceled"
        return Restored(run, stored is not None, refitting)

    def stopped(self, info: RunInfo, run: Run) -> None:
        """Saves how a run stopped, and its shape, now that any refitting has been stored."""
        info.status, info.updated, info.shape = run.status, run.session.clock.now(), self.digest
        if run.session.rejected:
            info.revision -= 1  # the checkpoint that was answered stays good
        if run.status == "canceled" and not (self.store.durable or run.frame.position.steps):
            self.store.append(run.id, run.first_record())  # the engine may have nothing of it yet
        if run.status != "done":
            shown = run.result()
            info.pending = [request.to_dict() for request in shown.pending]
            info.error = dataclasses.asdict(shown.error) if shown.error else None
        self.store.update(info, self.shape)

    def claim_thread(self, thread: str) -> Release:
        """Keeps others from beginning a run on a thread that is free."""
        release = self.store.claim(thread_claim(self.graph.name, thread))
        if release is None:
            raise ThreadBusy(f"Thread {thread!r} is starting another run. Wait for that one.")
        try:
            for other in self._on_thread(thread, *UNFINISHED):
                raise ThreadBusy(
                    f"Thread {thread!r} has an unfinished run, {other.run_id}. "
                    "Resume or cancel it first."
                )
        except BaseException:
            release()
            raise
        return release

    async def last_run(self, thread: str) -> tuple[RunLog, list[str]]:
        """The last run on a free thread, and the run that it no longer needs, if there is one."""
        store = self.store
        runs = await store.io(self._on_thread, thread)
        if not runs:
            return RunLog(), []
        info = await store.io(self.info, runs[0].run_id)
        try:
            past = await self.load(info.run_id)
        except LogGap:
            if info.status != "canceled":  # cancelling is the way out of that error
                raise
            past = None
        if past is None and info.status == "canceled":
            past = await self._as_it_began(info)
        if not (past and past.run_id):
            raise StoreError(f"The store has lost {info.run_id}, the last run on {thread!r}.")
        shape = await store.io(store.shape, info.shape)
        return RunLog(past, shape), [older.run_id for older in runs[1:]]

    async def _as_it_began(self, info: RunInfo) -> Progress:
        return Progress.of((await self.store.io(self.store.records, info.run_id))[:1])

    def _on_thread(self, thread: str, *statuses: str) -> list[RunInfo]:
        return self.store.runs(flow=self.graph.name, thread=thread, statuses=statuses, limit=2)
