"""One stretch of a task's run: from its start, a restart or an answer until it next stops."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Unpack

from flowc.errors import FlowcError, ResumeError, StoreError, UnknownRun
from flowc.events import Event
from flowc.requests import Reply
from flowc.runners.base import ResumeOptions
from flowc.serve.recorder import Recorder
from flowc.serve.served import Served
from flowc.serve.task import Task
from flowc.targets import LOCAL


class TooLarge(FlowcError):
    """A task has passed `Bounds.task_bytes`."""


class Job:
    """Call `begin`, `recover` or `resume`, then `finish`, and in any case `release`."""

    def __init__(self, task: Task, served: Served, recorder: Recorder, most_bytes: int) -> None:
        self.task, self._served, self._runner = task, served, served.runner
        self._recorder, self._most_bytes = recorder, most_bytes
        self._log = served.executions()
        self._log.all = task.executions
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._stopping: asyncio.Task[None] | None = None
        #: Set once the run has taken its replies, or has stopped.
        self.under_way = asyncio.Event()
        self.stopped = asyncio.Event()
        served.users.add(task.id)

    async def begin(self) -> None:
        task = self.task
        inputs = self._served.graph.schema.codec.decode(task.given)
        await self._runner.start(inputs, run_id=task.id, thread=task.thread)
        self._mark_running()

    async def recover(self) -> None:
        """Goes on from wherever an earlier process left the task."""
        store, task = self._runner.store, self.task
        if (info := await store.io(store.info, task.id)) is None:
            return await self.begin()
        status = await store.io(store.status, info)
        if status == "crashed" or (status == "canceled" and task.interrupted):
            await self.resume({})

    async def resume(self, replies: Mapping[str, Reply], **options: Unpack[ResumeOptions]) -> None:
        try:
            await self._runner.start_resume(self.task.id, replies, **options)
        except UnknownRun:
            if replies or self.task.executions:
                raise
            return await self.begin()  # it ended before it had a run
        self._mark_running()

    async def finish(self) -> None:
        task, recorder, refusal = self.task, self._recorder, None
        try:
            result = await self._runner.wait(task.id)
        except ResumeError as error:  # a reply that only its node could check
            refusal, result = error, await self._runner.get(task.id)
        if result.status == "crashed":
            raise StoreError("The process that took over its run has died.")
        if result.status == "canceled" and self._stopping:
            raise TooLarge(
                f"The task's nodes took and gave over {self._most_bytes:,} bytes. "
                "Pass less, or raise Bounds.task_bytes."
            )
        if not (result.status == "canceled" and task.interrupted):
            recorder.settle(task, self._served, result, refusal)

    def release(self) -> None:
        # Without a durable store, a paused run lives in its runner.
        if self._runner.store.durable or not self.task.paused:
            self._served.users.discard(self.task.id)
        self.under_way.set()
        self.stopped.set()

    async def cancel(self) -> None:
        with suppress(UnknownRun):
            await self._runner.cancel(self.task.id)

    def hear(self, event: Event) -> None:
        if threading.get_ident() != self._thread:  # from a sync node
            self._loop.call_soon_threadsafe(self.hear, event)
            return
        task = self.task
        if event.type == "run.started":
            self.under_way.set()
        elif task.interrupted and event.type.endswith(".canceled"):
            return
        self._recorder.note(task, self._served, self._log, event)
        if task.target != LOCAL and event.type in ("node.finished", "tool.finished"):
            self._runner.store.flush()  # before the engine stores it on a connection of its own
        if task.size > self._most_bytes and not self._stopping:
            self._stopping = asyncio.create_task(self.cancel())

    def _mark_running(self) -> None:
        self.task.pending, self.task.interrupted = [], False
        self._recorder.move(self.task, "processing")
