"""`TaskService`: accepts tasks, stores them, and runs them in turn."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Self, Unpack, cast

from flowc.canvas import Settings, default_settings, validate_canvas
from flowc.cli.options import command_store
from flowc.errors import FlowcError, Problem, UsageError
from flowc.events import Event
from flowc.ir.graph import FlowLike
from flowc.requests import reply_from_dict
from flowc.runners.base import RunnerOptions
from flowc.serve.archive import Archive
from flowc.serve.bounds import Bounds
from flowc.serve.catalog import Catalog
from flowc.serve.feed import Feed, TaskListener
from flowc.serve.pruning import prune
from flowc.serve.recorder import Recorder
from flowc.serve.scheduler import Scheduler
from flowc.serve.served import Served
from flowc.serve.task import Task
from flowc.stores import StoreLocation
from flowc.stores.base import Release, Store
from flowc.targets import LOCAL, find_target
from flowc.tools.clock import Clock

_log = logging.getLogger("flowc.serve")
_PRUNE_EVERY = 60.0
#: How long a service waits for the store of one that has just died, in seconds.
_HANDOVER = 1.0


class TaskService:
    """Use it with `async with`, on one event loop. `options` are those of a runner."""

    def __init__(
        self,
        flows: Iterable[FlowLike] = (),
        *,
        store: StoreLocation = None,
        target: str = LOCAL,
        settings: Settings | None = None,
        bounds: Bounds | None = None,
        listeners: Sequence[TaskListener] = (),
        **options: Any,
    ) -> None:
        if target != LOCAL:
            find_target(target).require()
        if not isinstance(store, Store):
            store = command_store(None if store is None else os.fspath(store))
        self.store, self.bounds, self.feed = store, bounds or Bounds(), Feed(list(listeners))
        self._options = options
        self._release: Release | None = None
        self._archive = Archive(store)
        self._recorder = Recorder(self._archive, self.feed)
        self.catalog = Catalog(
            target, settings or default_settings(), self._runner_options({}), self._archive.canvas
        )
        self._scheduler = Scheduler(self.catalog, self._recorder, self.bounds)
        for flow in flows:
            self.add(flow)

    def add(self, flow: FlowLike, **options: Unpack[RunnerOptions]) -> None:
        """Serves one more flow, with its own `deps` or `executor`. Call it before `open`."""
        self.catalog.add(flow.validate(), self._runner_options(options))

    @property
    def is_open(self) -> bool:
        return self._release is not None

    async def open(self) -> None:
        """Takes the store, and carries on with the tasks that it holds."""
        self._release = await self.store.claiming(self.store.claim, "\ntasks", _HANDOVER)
        if self._release is None:
            raise UsageError(
                "Another task service is using this store. Stop it, or give another (--store)."
            )
        try:
            for name in self.catalog.flows:
                await self.catalog.named(name)
            for id, flow, canvas in await self._archive.unfinished():
                if canvas or flow in self.catalog.flows:
                    self._scheduler.enqueue(id, recovered=True)
                else:
                    _log.warning("Task %s waits until flow %r is served again.", id, flow)
        except BaseException:
            self._release()
            raise
        self._pruning = asyncio.create_task(self._keep_pruning())

    async def close(self) -> None:
        """Stops. Queued and running tasks go on when a service next opens the store."""
        release, self._release = self._release, None
        if release is None:
            return
        try:
            self._pruning.cancel()
            await self._scheduler.close()
            await self.catalog.close()
        finally:
            self.feed.end_streams()
            try:
                await self._archive.flush()
            finally:
                release()
                await self.store.io(self.store.close)

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def validate(self, canvas: Any, inputs: Any = None) -> list[Problem]:
        """Every problem of a canvas or, if it has none, of the inputs. No task is made."""
        inputs = {} if inputs is None else inputs
        return await asyncio.to_thread(validate_canvas, canvas, inputs, self.catalog.settings)

    async def run(self, flow: str, inputs: Any = None, *, thread: str | None = None) -> str:
        """Stores a task of a served flow, and returns its id. Raises `InputError` or `Busy`."""
        if thread is not None and not (isinstance(thread, str) and thread and thread.isprintable()):
            raise UsageError(f"thread={thread!r} must be printable text.")
        return await self._accept(await self.catalog.named(flow), inputs, thread=thread)

    async def run_canvas(self, canvas: Any, inputs: Any = None) -> str:
        """The same for a canvas, as JSON text or data. Also raises `FlowDefinitionError`."""
        served, digest, text = await self.catalog.submitted(canvas)
        return await self._accept(served, inputs, text, canvas=digest)

    async def report(self, id: str) -> Task:
        """Raises `UnknownTask`."""
        return await self._scheduler.refreshed(id)

    async def result(self, id: str) -> dict[str, Any] | None:
        """The outputs, once the task has succeeded."""
        return (await self.report(id)).result

    async def wait(self, id: str) -> Task:
        """The task, once it has ended or paused, or the service has closed."""
        task = await self.report(id)
        while self.is_open and not (task.terminated or task.paused):
            with self.feed.following(id) as follower:
                await follower.take()
        return task

    async def resume(
        self,
        id: str,
        answers: Mapping[str, Any] | None = None,
        *,
        force: bool = False,
        rerun: Collection[str] = (),
    ) -> None:
        """Answers a paused task, or tries a failed or canceled one again. Raises `ResumeError`."""
        self._require_open()
        replies = {request: reply_from_dict(reply) for request, reply in (answers or {}).items()}
        await self._scheduler.resume(await self.report(id), replies, force=force, rerun=rerun)
        await self._archive.flush()

    async def cancel(self, id: str) -> bool:
        """False if the task had ended already."""
        canceled = await self._scheduler.cancel(await self.report(id))
        await self._archive.flush()
        return canceled

    async def tasks(
        self,
        limit: int = 50,
        *,
        before: str | None = None,
        status: str | None = None,
        flow: str | None = None,
    ) -> list[dict[str, Any]]:
        """Headings, newest first. `before` is a task's id; `status` may also be `paused`."""
        return await self._archive.headings(limit, before, status, flow)

    async def prune(self) -> int:
        """Deletes the tasks that are past the bounds, as happens every minute. Says how many."""
        return await prune(self.store, self._archive, self.bounds, self._scheduler.forget)

    async def _accept(
        self, served: Served, inputs: Any, text: str | None = None, **fields: Any
    ) -> str:
        self._require_open()
        task = Task(
            Clock().new_run_id(), served.graph.name, self.catalog.target, time.time(), **fields
        )
        task.given, task.inputs = served.accept(inputs)
        with self._scheduler.reserving():
            self._archive.add(task, text)
            try:
                await self._archive.flush()
            except BaseException:  # the caller has no id, so it must not run after a restart
                self._archive.delete([task.id])
                raise
        self._recorder.announce(task)
        self._scheduler.remember(task)
        self._scheduler.enqueue(task.id, recovered=False)
        return task.id

    def _runner_options(self, own: Mapping[str, Any]) -> RunnerOptions:
        options: dict[str, Any] = {**self._options, **own, "store": self.store}
        options["listeners"] = [self._hear, *options.get("listeners", ())]
        return cast(RunnerOptions, options)

    def _hear(self, event: Event) -> None:
        self._scheduler.hear(event)

    def _require_open(self) -> None:
        if not self.is_open:
            raise UsageError("The task service is not open. Use it with `async with`.")

    async def _keep_pruning(self) -> None:
        while True:
            try:
                await self.prune()
            except FlowcError as error:
                _log.error("Old tasks could not be deleted: %s", error)
            await asyncio.sleep(_PRUNE_EVERY)
