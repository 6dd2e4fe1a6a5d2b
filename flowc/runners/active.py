"""A run that this process has claimed, until it stops."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from flowc.errors import StoreError
from flowc.events import Event
from flowc.kernel.run import Run
from flowc.stores.base import Release, RunInfo, Store
from flowc.tools.functions import wake_up

#: How often a process looks at what others have done to a run, in seconds.
POLL = 0.1


@dataclass(slots=True, eq=False)
class ActiveRun:
    run: Run
    info: RunInfo
    release: Release
    #: Makes the target begin or continue the run.
    advance: Callable[[], Awaitable[None]]
    task: asyncio.Task[Any] | None = None
    #: Why the runner itself has cancelled the task: to cancel the run, or as the store failed.
    interruption: BaseException | None = None
    waiters: list[asyncio.Future[None]] = field(default_factory=list)
    _cancelled: bool = False

    def interrupt(self, cause: BaseException) -> None:
        if self.interruption is None:
            self.interruption = cause
            if self.task is not None:
                self.task.get_loop().call_soon_threadsafe(self._cancel)

    def _cancel(self) -> None:
        if self.task is not None:
            self._cancelled = self.task.cancel()

    async def stopped(self) -> None:
        self.waiters.append(waiter := asyncio.get_running_loop().create_future())
        await waiter

    async def carry_out(self, store: Store) -> None:
        """Advances the run until it stops. Only a cancellation from outside is raised again."""
        task = self.task = asyncio.current_task()
        assert task is not None
        watcher = asyncio.create_task(self._watch(store)) if store.durable else None
        try:
            if self.interruption:  # it came before the task began
                self._cancel()
            await self.advance()
            if self._cancelled:  # the run has ended before it could take effect
                await asyncio.sleep(0)
        except (asyncio.CancelledError, KeyboardInterrupt) as stop:
            ours = self._cancelled and task.uncancel() == 0
            if isinstance(self.interruption, StoreError):
                raise self.interruption from self.interruption.__cause__
            if self.run.status == "running":
                self.run.end(stop)
            if not ours:
                raise
        finally:
            self.task = None
            if watcher:
                watcher.cancel()

    def finish(self) -> None:
        self.release()
        for waiter in self.waiters:
            with suppress(RuntimeError):  # its loop has closed
                waiter.get_loop().call_soon_threadsafe(wake_up, waiter)

    async def _watch(self, store: Store) -> None:
        """Stops the run if another process cancels it, or if its progress cannot be stored."""
        try:
            while True:
                await asyncio.sleep(POLL)
                await store.io(store.flush)
                if await store.io(store.cancel_requested, self.run.id):
                    self.interrupt(asyncio.CancelledError())
        except StoreError as error:
            self.interrupt(error)


async def events_of(active: ActiveRun, task: asyncio.Task[Any]) -> AsyncGenerator[Event, None]:
    """The run's events. Leaving early cancels the run, and its failure is raised after the last."""
    queue: asyncio.Queue[Event | None] = asyncio.Queue()
    active.run.session.listeners.append(queue.put_nowait)
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while event := await queue.get():
            if event.result is not None:  # by the time it is seen, the run can be resumed
                await asyncio.wait([task])
            yield event
        task.result()
    finally:
        if not task.done():
            active.interrupt(asyncio.CancelledError())
            await asyncio.wait([task])
