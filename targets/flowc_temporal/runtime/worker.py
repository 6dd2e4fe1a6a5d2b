"""Runs a Temporal worker for a flow."""

from __future__ import annotations

import asyncio
import signal
import sys
import threading
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from temporalio.client import Client
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from flowc.engine import StoreError
from flowc_temporal.runtime.activities import FlowActivities
from flowc_temporal.runtime.attempt import BEAT
from flowc_temporal.runtime.connection import cause_of, connect
from flowc_temporal.runtime.slot_supplier import tuner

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
    client: Client,
    task_queue: str,
    workflow: type,
    activities: FlowActivities,
    options: Mapping[str, Any] = WORKER_OPTIONS,
) -> AsyncIterator[None]:
    """Keeps a worker running. If it fails, the task is interrupted with its error.

    The nodes run on this event loop and the worker on another, so a node that blocks its loop
    stops neither heartbeats nor other runs' workflows.
    """
    activities.worker.loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None

    async def make() -> Worker:
        return Worker(
            client,
            task_queue=task_queue,
            workflows=[workflow],
            activities=activities.all(),
            **options,
        )

    def interrupt(_: object) -> None:
        task.cancel()

    worker = await _aside(make())
    running = _aside(worker.run())
    running.add_done_callback(interrupt)
    try:
        yield
    finally:
        if running.remove_done_callback(interrupt):
            _aside(worker.shutdown())
        else:
            task.uncancel()
        try:
            await asyncio.shield(running)
        except RuntimeError as error:
            raise StoreError(f"The Temporal worker has stopped: {cause_of(error)}") from None


async def serve(
    task_queue: str, workflow: type, activities: FlowActivities, client: Client | None = None
) -> None:
    """Works until Ctrl-C or SIGTERM. Other workers then take over what was in flight."""
    stop = asyncio.Event()
    with suppress(NotImplementedError, RuntimeError):  # on Windows, or outside the main thread
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    # Threads that compute would otherwise hold up each of the worker's many small steps for 5 ms.
    usual_interval = sys.getswitchinterval()
    sys.setswitchinterval(0.001)
    options = WORKER_OPTIONS | {
        "max_concurrent_activities": None,
        "tuner": tuner(),
        "activity_task_poller_behavior": PollerBehaviorSimpleMaximum(2),
    }
    try:
        client = client or await connect()
        await activities.deployment.options()  # so that `deps` that cannot be made fail no run
        async with working(client, task_queue, workflow, activities, options):
            await stop.wait()
    finally:
        sys.setswitchinterval(usual_interval)
        await activities.deployment.close()


def _aside(work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _workers_loop()))


@cache
def _workers_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="flowc-temporal", daemon=True).start()
    return loop
