"""One attempt at an activity. It heartbeats its journal, so a retry goes on where it stopped.

The work runs on the event loop of the user's code, and all else on the worker's.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from flowc.engine import LINGER, FlowcError, Record, Secrets, as_async
from flowc_temporal.runtime.compat import IN_FLIGHT, store_details
from flowc_temporal.runtime.connection import patiently
from flowc_temporal.runtime.liveness import disturbances, lost_after
from flowc_temporal.runtime.log import ActivityInput, ActivityResult
from flowc_temporal.runtime.payloads import ROOM
from flowc_temporal.runtime.reporting import Reporter

T = TypeVar("T")
#: Seconds between looks for finished work, which a heartbeat then keeps.
BEAT = 0.1
_current: ContextVar[Attempt] = ContextVar("attempt")


def to_current_attempt(record: Record) -> None:
    """A sink for a run that several attempts share."""
    if attempt := _current.get(None):
        attempt.records.append(record)


async def save_current_attempt() -> None:
    """`Session.save` for a run that several attempts share."""
    if attempt := _current.get(None):
        await attempt.save()


def failure_of(error: BaseException, secrets: Secrets, *details: Any) -> ApplicationError:
    """The error without secrets, in a form that Temporal does not retry."""
    ours = isinstance(error, FlowcError)
    message = secrets.redact(str(error)) if ours else secrets.describe(error)
    return ApplicationError(message, *details, type=type(error).__name__, non_retryable=True)


def _unlogged(future: asyncio.Future[T]) -> asyncio.Future[T]:
    """asyncio would log its error, if whoever waits for it has been cancelled by then."""
    future.add_done_callback(lambda _: future.cancelled() or future.exception())
    return future


class Attempt(Reporter):
    def __init__(
        self,
        task: ActivityInput,
        work: Callable[[Attempt], Awaitable[Callable[[], ActivityResult]]],
        loop: asyncio.AbstractEventLoop,
        *,
        outlives: bool,
    ) -> None:
        """`work` returns the function that writes its report.

        With `outlives`, the work goes on if Temporal gives the attempt up, for a retry to wait for.
        """
        self._outlives = outlives
        self.info = activity.info()
        super().__init__(task, next(iter(self.info.heartbeat_details), None))
        #: Whether Temporal has given this attempt up, so that another will take its place.
        self.abandoned = False
        self._loop, self._interrupted = loop, False
        self._working: asyncio.Task[Any] | None = None
        self._kept, self._kept_count = self.carried, 0
        self._workers_loop = asyncio.get_running_loop()
        self._beating, self._has_news = asyncio.Lock(), False
        #: When the SDK last got a heartbeat to send, and that or the start of Temporal's attempt.
        self._last_sent = self._last_beat = 0.0
        #: Of Temporal's latest attempt at the activity, which may be waiting for this work.
        self._token = self.info.task_token
        self._client = activity.client()
        self._saved_count = 0
        self.finished: Future[ActivityResult] = asyncio.run_coroutine_threadsafe(
            self._run(work), loop
        )

    def interrupt(self) -> None:
        """Cancels the work, which then reports what it had finished. Any thread may call this."""
        self._loop.call_soon_threadsafe(self._cancel)

    async def save(self) -> None:
        """Returns once the server has the journal so far. Call it from the work."""
        saving = asyncio.run_coroutine_threadsafe(self._save(len(self.records)), self._workers_loop)
        await asyncio.shield(_unlogged(asyncio.wrap_future(saving)))

    async def reported(self) -> ActivityResult:
        """Heartbeats until the work reports."""
        self._token, self._last_beat = activity.info().task_token, time.monotonic()
        hearing = asyncio.create_task(self._hear_news())
        try:
            return await self._beat_until_reported()
        finally:
            hearing.cancel()

    async def _hear_news(self) -> None:
        """The SDK learns of a cancel from the reply to a heartbeat."""
        async for _ in disturbances():
            self._has_news = True

    async def _beat_until_reported(self) -> ActivityResult:
        finished = _unlogged(asyncio.wrap_future(self.finished))
        longest_silence = (self.info.heartbeat_timeout or lost_after()).total_seconds() / 2
        while not finished.done():
            try:
                await asyncio.wait([finished], timeout=BEAT)
                is_due = self._has_news or time.monotonic() > self._last_beat + longest_silence
                if not finished.done() and (is_due or self._unkept(len(self.records))):
                    await self._beat()
            except asyncio.CancelledError:
                why = activity.cancellation_details()
                if why and why.cancel_requested:
                    self.interrupt()
                    continue
                if not self._outlives:
                    self.abandoned = True
                    self.interrupt()
                    # It may have tools' threads to account for.
                    await asyncio.wait([finished], timeout=LINGER + 1)
                    with suppress(Exception):
                        await self._save(len(self.records))
                await self._beat()
                raise
            except Exception:
                self.interrupt()
                raise
        return finished.result()

    def failure(self, error: BaseException) -> ApplicationError:
        """An error that is not the flow's own. A retry would only repeat the node's effects."""
        return failure_of(error, self.payloads.secrets, self._kept)

    async def _run(
        self, work: Callable[[Attempt], Awaitable[Callable[[], ActivityResult]]]
    ) -> ActivityResult:
        _current.set(self)
        self._working = asyncio.current_task()
        try:
            if self._interrupted:
                raise asyncio.CancelledError
            write = await work(self)
        except asyncio.CancelledError:
            if not self._interrupted:
                raise
            write = self._interrupted_report
        finally:
            self._working = None
        report: ActivityResult = await as_async(write)()
        return report

    def _cancel(self) -> None:
        if self._working and not self._interrupted:
            self._working.cancel()
        self._interrupted = True

    def _interrupted_report(self) -> ActivityResult:
        report = self.partial_report()
        report["interrupted"] = True
        return report

    async def _beat(self) -> None:
        async with self._beating:
            await self._keep_new_records()
            activity.heartbeat(self._kept)
            self._last_sent = self._last_beat = time.monotonic()
            self._has_news = False

    async def _save(self, count: int) -> None:
        async def send() -> None:
            await store_details(self._client, self._token, self._kept)

        async with self._beating:
            if self._saved_count < count:  # or else it has shared another call's heartbeat
                # The SDK's last one must not overtake this one.
                await asyncio.sleep(self._last_sent + IN_FLIGHT - time.monotonic())
                await self._keep_new_records()
                await patiently(send, also=self._is_retried)
                self._saved_count = self._kept_count

    def _is_retried(self, error: RPCError) -> bool:
        """Whether Temporal has given up on an attempt, and the next will take over this work."""
        return self._outlives and error.status == RPCStatusCode.NOT_FOUND

    def _unkept(self, count: int) -> list[Record]:
        """A retry merges and ends the run again, so it needs only the journal and the ledger."""
        return [r for r in self.records[self._kept_count : count] if r["type"] in ("entry", "call")]

    async def _keep_new_records(self) -> None:
        if new := self._unkept(count := len(self.records)):
            fit, pack = self.payloads.fit, self.payloads.pack
            self._kept = await as_async(lambda: fit(self._kept + pack(new), ROOM))()
        self._kept_count = count
