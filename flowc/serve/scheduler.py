"""Which tasks run now, which wait, and which are held in memory."""

from __future__ import annotations

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Coroutine, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Unpack
from weakref import WeakValueDictionary

from cachetools import LRUCache

from flowc.canvas.settings import MIB
from flowc.errors import FlowcError, ResumeError, StoreError, UsageError
from flowc.events import Event
from flowc.requests import Reply
from flowc.runners.base import ResumeOptions
from flowc.serve.bounds import Bounds, Busy
from flowc.serve.catalog import Catalog
from flowc.serve.job import Job
from flowc.serve.recorder import Recorder
from flowc.serve.task import Task

_log = logging.getLogger("flowc.serve")
#: How much of the tasks that are not running stays in memory, in bytes of their JSON.
_CACHE_BYTES = 32 * MIB
#: How long a task keeps its place after the store has failed, before it tries again, in seconds.
_STORE_RETRY = 2.0


class UnknownTask(UsageError):
    """There is no task with that id, or it has been pruned."""


class Scheduler:
    def __init__(self, catalog: Catalog, recorder: Recorder, bounds: Bounds) -> None:
        self._catalog, self._recorder, self._bounds = catalog, recorder, bounds
        #: Whether each waiting task may have a run already. Only ids, so it takes little memory.
        self._queue: OrderedDict[str, bool] = OrderedDict()
        self._workers: dict[str, asyncio.Task[None]] = {}
        self._jobs: dict[str, Job] = {}
        self._reserved, self._closing = 0, False
        # One object stands for a task as long as anything holds it.
        self._tasks: WeakValueDictionary[str, Task] = WeakValueDictionary()
        self._recent = LRUCache[str, Task](_CACHE_BYTES, lambda task: task.size + 2048)
        #: Held while a task's run is being begun, resumed or canceled.
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @contextmanager
    def reserving(self) -> Iterator[None]:
        """Holds a place while a new task is stored. Raises `Busy`."""
        taken = len(self._workers) + len(self._queue) + self._reserved
        if taken >= self._bounds.running + self._bounds.queued:
            raise Busy(f"The server is full, with {taken:,} tasks. Try again in a moment.")
        self._reserved += 1
        try:
            yield
        finally:
            self._reserved -= 1

    def enqueue(self, id: str, *, recovered: bool) -> None:
        self._queue[id] = recovered
        self._dispatch()

    def remember(self, task: Task) -> Task:
        task = self._tasks.setdefault(task.id, task)
        self._recent.pop(task.id, None)
        with suppress(ValueError):  # it is larger than the cache
            self._recent[task.id] = task
        return task

    def forget(self, id: str) -> bool:
        """Lets go of a task that is to be deleted. False if it has been resumed meanwhile."""
        if id in self._locks or ((task := self._tasks.get(id)) and not task.terminated):
            return False
        self._recent.pop(id, None)
        self._tasks.pop(id, None)
        return True

    async def refreshed(self, id: str) -> Task:
        """The task. If it was paused, `flowc resume` or `flowc runs cancel` may have moved it."""
        task = await self._load(id)
        if task.paused and id not in self._workers and id not in self._locks:
            async with self._lock(id):
                await self._catch_up(task)
        return task

    async def resume(
        self, task: Task, replies: Mapping[str, Reply], **options: Unpack[ResumeOptions]
    ) -> None:
        async with self._lock(task.id):
            if not (task.paused or task.terminated):
                raise ResumeError(f"Task {task.id!r} is {task.status}. Wait until it pauses.")
            if len(self._workers) >= 2 * self._bounds.running:
                raise Busy("Too many tasks are running. Try again in a moment.")
            job = await self._new_job(task)
            try:
                await job.resume(replies, **options)
            except BaseException:
                self._drop(job)
                raise
            self._spawn(task.id, self._attend(task.id, job=job))
        await job.under_way.wait()

    async def cancel(self, task: Task) -> bool:
        async with self._lock(task.id):
            if task.terminated:
                return False
            recovered = self._queue.pop(task.id, None)
            if job := self._jobs.get(task.id):
                await job.cancel()
                await job.stopped.wait()
            elif recovered is not False:
                with suppress(FlowcError):  # its flow is not served any more
                    await (await self._catalog.of(task)).runner.cancel(task.id)
            if task.paused and job:  # it paused just before it was canceled
                await job.cancel()
            if not task.terminated:
                self._recorder.move(task, "canceled")
            return task.status == "canceled"

    async def close(self) -> None:
        self._closing = True
        await asyncio.gather(*map(self._interrupt, list(self._workers)), return_exceptions=True)
        await asyncio.gather(*self._workers.values(), return_exceptions=True)

    def hear(self, event: Event) -> None:
        if job := self._jobs.get(event.run_id):
            job.hear(event)

    def _dispatch(self) -> None:
        while self._queue and len(self._workers) < self._bounds.running and not self._closing:
            id, recovered = self._queue.popitem(last=False)
            self._spawn(id, self._attend(id, recovered=recovered))

    def _spawn(self, id: str, work: Coroutine[Any, Any, None]) -> None:
        self._workers[id] = asyncio.create_task(work)

    async def _attend(self, id: str, *, job: Job | None = None, recovered: bool = False) -> None:
        """Takes a task until it stops, in the place that it has been given."""
        task = job and job.task
        try:
            try:
                if job is None:
                    async with self._lock(id):
                        task = await self._load(id)
                        if task.terminated or self._closing or id in self._jobs:
                            return
                        job = await self._new_job(task)
                        await (job.recover() if recovered else job.begin())
                await job.finish()
            finally:
                if job:
                    self._drop(job)
        except StoreError as error:  # no fault of the task's, so it is tried again
            _log.error("Task %s is held up: %s", id, error)
            await asyncio.sleep(0 if self._closing else _STORE_RETRY)
            self._queue[id] = True
        except Exception as error:
            if task:
                self._recorder.fail(task, error)
            if not isinstance(error, FlowcError):
                _log.error("Task %s stopped with a %s.", id, type(error).__name__)
        finally:
            if task:
                self.remember(task)  # at its new size
            if self._workers.get(id) is asyncio.current_task():
                del self._workers[id]
            self._dispatch()

    async def _interrupt(self, id: str) -> None:
        async with self._lock(id):
            if job := self._jobs.get(id):
                job.task.interrupted = True
                self._recorder.archive.save(job.task)
                await job.cancel()

    async def _catch_up(self, task: Task) -> None:
        with suppress(FlowcError):  # its flow or its run is gone, which an answer will be told
            served = await self._catalog.of(task)
            store = served.runner.store
            info = await store.io(store.info, task.id)
            if info and [r["id"] for r in info.pending] != [r["id"] for r in task.pending]:
                result = await served.runner.get(task.id)
                if result.status == "crashed":
                    task.pending = []
                    self._recorder.move(task, "pending")
                    self.enqueue(task.id, recovered=True)
                elif result.status != "running":
                    self._recorder.settle(task, served, result)

    async def _new_job(self, task: Task) -> Job:
        served = await self._catalog.of(task)
        job = self._jobs[task.id] = Job(task, served, self._recorder, self._bounds.task_bytes)
        return job

    def _drop(self, job: Job) -> None:
        del self._jobs[job.task.id]
        job.release()

    async def _load(self, id: str) -> Task:
        task = self._recent.get(id) or self._tasks.get(id)
        if task is None and (task := await self._recorder.archive.load(id)):
            task = self.remember(task)
        if task is None:
            raise UnknownTask(f"There is no task {id[:80]!r}. It may have been pruned.")
        return task

    def _lock(self, id: str) -> asyncio.Lock:
        return self._locks.setdefault(id, asyncio.Lock())
