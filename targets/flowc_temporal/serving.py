"""Runs a Temporal worker for a flow."""

from __future__ import annotations

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from temporalio.client import Client
from temporalio.worker import Worker

from flowc_temporal.activities import FlowActivities
from flowc_temporal.attempt import BEAT
from flowc_temporal.connection import connect

T = TypeVar("T")
#: What a `Worker` of your own should be given.
WORKER_OPTIONS: dict[str, Any] = {
    # A node holds a slot while it waits for its items. The flow's own caps bound the work.
    "max_concurrent_activities": 10_000,
    "max_heartbeat_throttle_interval": timedelta(seconds=BEAT),
    "sticky_queue_schedule_to_start_timeout": timedelta(seconds=2),
}


@asynccontextmanager
async def working(
    client: Client, task_queue: str, workflow: type, activities: FlowActivities
) -> AsyncIterator[asyncio.Future[None]]:
    """Keeps a worker running, and gives the future of its end.

    The nodes run on this event loop and the worker on another, so a node that blocks its loop
    stops neither heartbeats nor other runs' workflows.
    """
    activities.worker.loop = asyncio.get_running_loop()

    async def make() -> Worker:
        return Worker(
            client,
            task_queue=task_queue,
            workflows=[workflow],
            activities=activities.all(),
            **WORKER_OPTIONS,
        )

    worker = await _aside(make())
    running = _aside(worker.run())
    try:
        yield running
    finally:
        if not running.done():
            _aside(worker.shutdown())
        await asyncio.shield(running)


async def serve(
    task_queue: str, workflow: type, activities: FlowActivities, client: Client | None = None
) -> None:
    """Works until Ctrl-C or SIGTERM. Other workers then take over what was in flight."""
    loop = asyncio.get_running_loop()
    stop = loop.create_future()
    with suppress(NotImplementedError, RuntimeError):  # on Windows, or outside the main thread
        loop.add_signal_handler(signal.SIGTERM, stop.cancel)
    async with working(client or await connect(), task_queue, workflow, activities) as running:
        await asyncio.wait([running, stop], return_when=asyncio.FIRST_COMPLETED)


def _aside(work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _workers_loop()))


@cache
def _workers_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="flowc-temporal", daemon=True).start()
    return loop
