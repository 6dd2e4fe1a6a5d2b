"""What a runner needs of a store."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from flowc.ir.shape import Shape
from flowc.kernel.records import Record, status_record
from flowc.kernel.result import Status
from flowc.state.sealing import Sealer
from flowc.tools.functions import as_async

T = TypeVar("T")
Release = Callable[[], None]
#: A run with one of these holds its thread, and is never pruned by default.
UNFINISHED = ("running", "crashed", "paused", "failed")


def thread_claim(flow: str, thread: str) -> str:
    """The key to claim while beginning a run on a thread. A run's own key is its id."""
    return f"thread\n{flow}\n{thread}"


def claimed_thread(key: str) -> tuple[str, str] | None:
    """The flow and the thread, if the key is a `thread_claim`."""
    flow, _, thread = key.removeprefix("thread\n").rpartition("\n")
    return (flow, thread) if key == thread_claim(flow, thread) else None


@dataclass(slots=True)
class RunInfo:
    """A run's heading. `pending` and `error` are for showing, with secrets masked."""

    run_id: str
    flow: str
    target: str
    thread: str | None
    #: The digest of the flow's shape, which `Store.shape` gives in full.
    shape: str
    created: float
    updated: float
    status: Status = "running"
    #: Goes up with each resume.
    revision: int = 0
    pending: list[dict[str, Any]] = field(default_factory=list)
    error: dict[str, Any] | None = None


class Store(ABC):
    """Any thread may call these. Failures raise `StoreError`."""

    #: Whether runs outlive the process. Only such a store is given all their records.
    durable = False
    #: How long a process that lives may be without a `claim_unattended`, in seconds.
    time_to_retake = 0.0

    @cached_property
    def sealer(self) -> Sealer:
        """Seals the secrets of its runs, also where an engine stores them."""
        return Sealer(self._kept_key)

    def _kept_key(self, offered: str | None) -> str | None:
        return offered  # its runs end with the process, and the sealer remembers it until then

    @abstractmethod
    def create(self, info: RunInfo, shape: Shape, first: Record | None) -> bool:
        """Adds a run with its first record. False if its id is taken."""

    @abstractmethod
    def update(self, info: RunInfo, shape: Shape | None = None) -> None:
        """Saves a claimed run's heading, its shape if that is new, and what is queued."""

    @abstractmethod
    def info(self, run_id: str) -> RunInfo | None: ...

    @abstractmethod
    def runs(
        self,
        *,
        flow: str | None = None,
        thread: str | None = None,
        statuses: Sequence[str] = (),
        limit: int | None = None,
    ) -> list[RunInfo]:
        """Headings, newest first."""

    @abstractmethod
    def shape(self, digest: str) -> Shape: ...

    @abstractmethod
    def delete(self, *run_ids: str) -> None: ...

    def claim_unattended(self, key: str) -> Release | None:
        """A claim that must last though this process may not use the store for a long time."""
        return self.claim(key)

    @abstractmethod
    def claim(self, key: str, wait: float = 0) -> Release | None:
        """Takes `key` until it is released or this process dies. None if another holds it."""

    def confirm(self, key: str) -> None:  # noqa: B027
        """Raises if this process is known to have lost its claim. It asks no server."""

    def append(self, run_id: str, record: Record) -> None:  # noqa: B027
        """Queues a record, which is stored within a few hundredths of a second."""

    def flush(self) -> None:  # noqa: B027
        """Stores what is queued."""

    def records(self, run_id: str) -> list[Record]:
        return []

    def request_cancel(self, run_id: str) -> None:  # noqa: B027
        """Asks the process that holds the run to cancel it. The next `update` clears this."""

    def cancel_requested(self, run_id: str) -> bool:
        return False

    def compact(self) -> None:  # noqa: B027
        """Gives back the space of deleted runs."""

    def close(self) -> None:  # noqa: B027
        """Frees connections. The store opens them again if it is used."""

    async def io(self, call: Callable[..., T], *args: Any) -> T:
        """Awaits a call that uses this store: in a thread, if it may wait for a disk or a lock."""
        result: T = await as_async(call)(*args) if self.durable else call(*args)
        return result

    async def claiming(self, call: Callable[..., T], *args: Any) -> T:
        """`io` for a call that takes a claim, which would be lost if the caller did not get it.

        A cancellation is put off until the caller's next `await`.
        """
        task = asyncio.current_task()
        if not self.durable or task is None:
            return call(*args)
        work, cancelled = asyncio.ensure_future(self.io(call, *args)), False
        while not work.done():
            try:
                await asyncio.wait([work])
            except asyncio.CancelledError:
                cancelled = True
        if cancelled:
            if work.cancelled() or work.exception():
                raise asyncio.CancelledError
            task.uncancel()
            task.cancel()
        return work.result()

    def move(self, info: RunInfo, status: Status, now: float) -> RunInfo:
        """Saves that a claimed run is running again, or canceled, which outdates its checkpoint."""
        info = replace(info, status=status, updated=now, pending=[], error=None)
        info.revision += 1
        self.update(info)
        return info

    def cancel_claimed(self, info: RunInfo, now: float) -> RunInfo:
        """Cancels a run that no process is advancing, unless it has ended."""
        if info.status not in UNFINISHED:
            return info
        self.append(info.run_id, status_record(now, "canceled"))
        return self.move(info, "canceled", now)

    def status(self, info: RunInfo) -> Status:
        """The heading's status, or `crashed` if it says running and no process holds the run."""
        if info.status != "running" or (release := self.claim(info.run_id)) is None:
            return info.status
        try:
            status = (self.info(info.run_id) or info).status  # it may have ended just now
        finally:
            release()
        return "crashed" if status == "running" else status
