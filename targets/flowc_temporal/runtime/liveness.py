"""When a worker counts as lost, and how an activity hears of a cancel between its heartbeats.

Temporal Cloud bills each heartbeat, but not a look at a workflow. So heartbeats are rare, and a
long activity looks at its workflow to know when one would bring news.
"""

from __future__ import annotations

import asyncio
import os
import threading
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import timedelta

from cachetools import TTLCache, cached
from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError

from flowc.engine import UsageError
from flowc_temporal.runtime.compat import undisturbed_attempts

LOST_AFTER_VARIABLE = "FLOWC_TEMPORAL_LOST_AFTER"
_LOST_AFTER = 30
#: Seconds between looks: a tenth of the activity's age, within these bounds.
_SOONEST_LOOK, _LATEST_LOOK = 1.0, 5.0


def lost_after() -> timedelta:
    """A worker that is silent for this long has lost its activities to the others."""
    given = os.environ.get(LOST_AFTER_VARIABLE, "").strip() or _LOST_AFTER
    with suppress(ValueError, OverflowError):
        if float(given) >= 2:
            return timedelta(seconds=float(given))
    raise UsageError(f"{LOST_AFTER_VARIABLE}={given!r} must be a number of seconds, 2 or more.")


async def disturbances() -> AsyncIterator[None]:
    """Yields whenever the server is seen to want the current activity cancelled or gone."""
    info, started, loop = activity.info(), time.monotonic(), asyncio.get_running_loop()
    while True:
        age = time.monotonic() - started
        await asyncio.sleep(min(max(age / 10, _SOONEST_LOOK), _LATEST_LOOK))
        look = _look(loop, activity.client(), str(info.workflow_id), info.workflow_run_id)
        going = await asyncio.shield(look)
        if going is not None and (info.activity_id, info.attempt) not in going:
            yield


# Siblings share a look. It is never older than an activity that uses it.
@cached(TTLCache(1024, _SOONEST_LOOK / 2), lock=threading.Lock())
def _look(
    loop: asyncio.AbstractEventLoop, client: Client, workflow_id: str, execution: str | None
) -> asyncio.Task[set[tuple[str, int]] | None]:
    async def look() -> set[tuple[str, int]] | None:
        with suppress(RPCError):  # the next regular heartbeat brings the news then
            handle = client.get_workflow_handle(workflow_id, run_id=execution)
            return await undisturbed_attempts(handle)
        return None

    return loop.create_task(look())
