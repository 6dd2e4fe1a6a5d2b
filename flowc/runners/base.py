"""`Runner`: runs, resumes, streams and cancels. A target supplies three methods."""

from __future__ import annotations

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from types import ModuleType
from typing import Any, Generic, Self, TypedDict, TypeVar, Unpack

from flowc.errors import FlowError, ResumeError, UsageError
from flowc.events import Event, Listener
from flowc.hosting.opening import Begin
from flowc.ir.graph import FlowLike
from flowc.kernel.late import collect_threads
from flowc.kernel.progress import Progress
from flowc.kernel.records import Record
from flowc.kernel.result import FlowCheckpoint, FlowResult
from flowc.kernel.run import Run
from flowc.kernel.session import Options
from flowc.requests import Reply
from flowc.runners.active import POLL, ActiveRun, events_of
from flowc.runners.late import StoredLateResults
from flowc.runners.registry import Registry
from flowc.stores import StoreLocation, open_store
from flowc.tools.executor import Executor
from flowc.tools.loop import KeptLoop

S = TypeVar("S")
Replies = Mapping[str, Reply]
#: Without a store file, this many finished runs stay readable, besides each thread's latest.
KEPT_IN_MEMORY = 256


class RunnerOptions(TypedDict, total=False):
    executor: Executor | None
    store: StoreLocation
    concurrency: int | None
    max_steps: int | None
    deps: Any
    listeners: Sequence[Listener]
    notes: Mapping[str, str]


class RunOptions(TypedDict, total=False):
    run_id: str | None
    #: The thread whose remembered fields the run starts from.
    thread: str | None
    #: Carries the thread on even if a remembered field seems to have been renamed.
    force: bool


class ResumeOptions(TypedDict, total=False):
    #: Goes on under a changed flow, and past calls that a node no longer repeats.
    force: bool
    #: The ids of finished calls to make again.
    rerun: Collection[str]


class Runner(ABC, Generic[S]):
    """Runs one flow on one target. See `RunnerOptions` for the options."""

    target: str
    #: The generated module, for a compiled target.
    module: ModuleType

    def __init__(self, flow: FlowLike, **options: Unpack[RunnerOptions]) -> None:
        if unknown := options.keys() - RunnerOptions.__annotations__.keys():
            known = ", ".join(RunnerOptions.__annotations__)
            raise UsageError(f"A runner has no option {min(unknown)!r}. It takes: {known}.")
        self.graph = flow.validate()
        self.store = open_store(options.pop("store", None))
        given: dict[str, Any] = {
            name: value for name, value in options.items() if value is not None
        }
        #: What the generated module's `build` takes, to run as this runner does.
        self._build_options: dict[str, Any] = given | {"sealer": self.store.sealer}
        self.options = Options(**self._build_options)
        self._registry = Registry(self.graph, self.target, self.options, self.store, self._load)
        self._active: dict[str, ActiveRun] = {}
        self._background: dict[str, asyncio.Task[FlowResult[S]]] = {}
        self._finished: deque[str] = deque()
        self._loop = KeptLoop()

    # What a target supplies

    @abstractmethod
    async def _begin(self, run: Run) -> None:
        """Takes a new run from `run.start()` to `run.end()`, and stores its progress."""

    @abstractmethod
    async def _continue(self, run: Run, replies: Replies, refitting: Sequence[Record]) -> None:
        """The same for a restored run, with replies that have passed `run.check`.

        `refitting` are records that `force` or `rerun` has applied to it, yet to be stored.
        """

    @abstractmethod
    async def _load(self, run_id: str) -> Progress | None:
        """The run's stored progress, or None if the engine has none."""

    async def _reach(self) -> None:
        """Raises if the engine is out of reach, before a run is listed or marked as running."""

    async def _discard(self, run_id: str) -> None:
        """Deletes what the engine holds of a run."""

    def _log(self, run_id: str, record: Record) -> None:
        """Keeps a run's timeline and ledger in the store. The engine keeps the rest."""
        if record["type"] == "step":
            self.store.append(run_id, {**record, "changes": {}})
        elif record["type"] in ("call", "status"):
            self.store.append(run_id, record)

    # What users call

    async def run(self, input: Any = None, **options: Unpack[RunOptions]) -> FlowResult[S]:
        """Runs until the flow is done, pauses, or is denied or canceled. Raises `FlowError`."""
        return await self._drive(await self._new(input, **options))

    async def resume(
        self,
        run: str | FlowCheckpoint,
        answers: Replies | None = None,
        **options: Unpack[ResumeOptions],
    ) -> FlowResult[S]:
        """Goes on with a run that paused, failed, crashed or was canceled. Raises `ResumeError`."""
        return await self._drive(await self._reopen(run, answers or {}, **options))

    def run_sync(self, input: Any = None, **options: Unpack[RunOptions]) -> FlowResult[S]:
        return self._loop.run(self.run(input, **options))

    def resume_sync(
        self,
        run: str | FlowCheckpoint,
        answers: Replies | None = None,
        **options: Unpack[ResumeOptions],
    ) -> FlowResult[S]:
        return self._loop.run(self.resume(run, answers, **options))

    async def start(self, input: Any = None, **options: Unpack[RunOptions]) -> str:
        """Starts a run in the background, and returns its id once it is stored."""
        active = await self._new(input, **options)
        self._spawn(active)
        return active.run.id

    async def start_resume(
        self,
        run: str | FlowCheckpoint,
        answers: Replies | None = None,
        **options: Unpack[ResumeOptions],
    ) -> str:
        active = await self._reopen(run, answers or {}, **options)
        self._spawn(active)
        return active.run.id

    async def stream(
        self, input: Any = None, **options: Unpack[RunOptions]
    ) -> AsyncGenerator[Event, None]:
        """Like `run`, but yields events. The last has the result. Leaving early cancels the run."""
        active = await self._new(input, **options)
        async with aclosing(events_of(active, self._spawn(active))) as events:
            async for event in events:
                yield event

    async def stream_resume(
        self,
        run: str | FlowCheckpoint,
        answers: Replies | None = None,
        **options: Unpack[ResumeOptions],
    ) -> AsyncGenerator[Event, None]:
        active = await self._reopen(run, answers or {}, **options)
        async with aclosing(events_of(active, self._spawn(active))) as events:
            async for event in events:
                yield event

    async def get(self, run_id: str) -> FlowResult[S]:
        """A run as it stands. A failed run is returned, with its `error`."""
        if active := self._active.get(run_id):
            return active.run.result()
        info = await self.store.io(self._registry.info, run_id)
        run = (await self._registry.restore(info, force=True)).run
        run.status = await self.store.io(self.store.status, info)
        if run.session.threads:  # their calls belong in the ledger, if they have ended
            run.session.late_results = StoredLateResults(self.store, run.id)
            await collect_threads(run.session, None)
        if run.status != "failed":
            run.error = None
        return run.result()

    async def wait(self, run_id: str) -> FlowResult[S]:
        """`get`, once the run has stopped, here or in another process."""
        if task := self._background.get(run_id):
            await asyncio.wait([task])
            if not task.cancelled() and not isinstance(task.exception(), FlowError):
                return task.result()
        elif active := self._active.get(run_id):
            await active.stopped()
        store = self.store
        while await store.io(lambda: store.status(self._registry.info(run_id))) == "running":
            await asyncio.sleep(POLL)
        return await self.get(run_id)

    async def cancel(self, run_id: str) -> FlowResult[S]:
        """Stops new work, keeps what has finished, and withdraws pending requests."""
        store = self.store
        while True:
            if active := self._active.get(run_id):
                active.interrupt(asyncio.CancelledError())
                await active.stopped()
            elif release := await store.claiming(store.claim, run_id):
                break
            else:
                await store.io(store.request_cancel, run_id)
                await asyncio.sleep(POLL)
        try:
            info = await store.io(self._registry.info, run_id)
            await store.io(store.cancel_claimed, info, self.options.executor.clock.now())
        finally:
            release()
        return await self.get(run_id)

    async def close(self) -> None:
        """Cancels runs in the background, and frees connections."""
        for run_id in list(self._background):
            await self.cancel(run_id)
        await self.store.io(self.store.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _new(
        self, input: Any, run_id: str | None = None, thread: str | None = None, force: bool = False
    ) -> ActiveRun:
        for name, value in (("run_id", run_id), ("thread", thread)):
            if value is not None and not (isinstance(value, str) and value and value.isprintable()):
                raise UsageError(f"{name}={value!r} must be printable text.")
        await self._reach()
        store, registry = self.store, self._registry
        free_thread = await store.claiming(registry.claim_thread, thread) if thread else None
        try:
            log, superseded = await registry.last_run(thread) if thread else (None, [])
            run = registry.open(log, Begin(input, run_id, force)).run
            info, release = await store.claiming(registry.create, run, thread)
        finally:
            if free_thread:
                free_thread()
        if not store.durable:
            self._finished += superseded
        return self._activate(ActiveRun(run, info, release, partial(self._begin, run)))

    async def _reopen(
        self,
        which: str | FlowCheckpoint,
        replies: Replies,
        force: bool = False,
        rerun: Collection[str] = (),
    ) -> ActiveRun:
        store, registry = self.store, self._registry
        info, release = await store.claiming(registry.reclaim, which)
        try:
            run, begun, refitting = await registry.restore(info, force=force, rerun=rerun)
            run.check(replies)
            await run.rehearse(replies)
            await self._reach()
            info = await store.io(store.move, info, "running", run.session.clock.now())
        except BaseException:
            release()
            raise
        resume = partial(self._continue, run, replies, refitting)
        advance = resume if begun else partial(self._begin, run)
        return self._activate(ActiveRun(run, info, release, advance))

    def _activate(self, active: ActiveRun) -> ActiveRun:
        run = active.run
        run.target, run.revision, run.thread = self.target, active.info.revision, active.info.thread
        run.status, run.error = "running", None
        if self.store.durable:
            run.session.sinks.append(partial(self._log, run.id))
            run.session.save = partial(self._stored, run.id)
            run.session.late_results = StoredLateResults(self.store, run.id)
        self._active[run.id] = active
        return active

    async def _stored(self, run_id: str) -> None:
        """Returns once the records that `_log` has queued are on disk."""
        await asyncio.sleep(0)  # other calls and runs that are at this point then share the write
        self.store.flush()
        self.store.confirm(run_id)

    def _spawn(self, active: ActiveRun) -> asyncio.Task[FlowResult[S]]:
        run_id = active.run.id

        def forget(task: asyncio.Task[Any]) -> None:
            if self._background.get(run_id) is task:
                del self._background[run_id]
            error = None if task.cancelled() else task.exception()
            if error and not isinstance(error, FlowError | ResumeError):
                logging.getLogger("flowc").error("Run %s stopped: %s", run_id, error)

        task = self._background[run_id] = asyncio.create_task(self._drive(active))
        task.add_done_callback(forget)
        return task

    async def _drive(self, active: ActiveRun) -> FlowResult[S]:
        run, store = active.run, self.store
        try:
            try:
                await active.carry_out(store)
            finally:
                if run.status != "running":  # if it still is, it counts as crashed
                    await store.io(self._registry.stopped, active.info, run)
                else:
                    run.leave()
        finally:
            del self._active[run.id]
            active.finish()
        if not store.durable and active.info.thread is None and run.status in ("done", "denied"):
            self._finished.append(run.id)
        while len(self._finished) > KEPT_IN_MEMORY:
            store.delete(oldest := self._finished.popleft())
            await self._discard(oldest)
        if run.error:
            raise run.error
        for id, why in run.session.rejected.items():
            raise ResumeError(f"Invalid answer to {id!r}: {why}")
        return run.result()
