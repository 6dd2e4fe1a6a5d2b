"""Finds out whether a task queue has a worker. A run would otherwise wait for one in silence."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowQueryFailedError
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from flowc_temporal.runtime.connection import TemporalUnavailable, patiently
from flowc_temporal.runtime.log import PING

#: How long outside workers get to start, and to answer, in seconds.
WORKER_WAIT = 10
#: A query may go to the open poll of a machine that is gone, so it is sent again after this.
_ONE_TRY = timedelta(seconds=4)


async def await_worker(client: Client, task_queue: str, workflow: Any) -> None:
    """Returns once a worker has answered. The server lists a dead one for five minutes.

    It asks a query of an empty workflow, of which each task queue has one.
    """
    await await_poller(client, task_queue)
    handle = client.get_workflow_handle(f"{task_queue}/{PING}")
    with suppress(TimeoutError):
        async with asyncio.timeout(WORKER_WAIT):
            while True:
                try:
                    with suppress(WorkflowQueryFailedError):  # an older worker's answer
                        await handle.query("status", rpc_timeout=_ONE_TRY)
                    return
                except RPCError as error:
                    if error.status == RPCStatusCode.NOT_FOUND:
                        with suppress(WorkflowAlreadyStartedError):
                            await client.start_workflow(
                                workflow,
                                args=[None, None, PING],
                                id=handle.id,
                                task_queue=task_queue,
                            )
                await asyncio.sleep(0.05)
    raise _no_worker(task_queue)


async def await_poller(client: Client, task_queue: str) -> None:
    """Returns once a worker has polled the queue, now or lately."""
    request = DescribeTaskQueueRequest(
        namespace=client.namespace, task_queue=TaskQueue(name=task_queue)
    )
    for _ in range(WORKER_WAIT * 10):
        if (await patiently(lambda: client.workflow_service.describe_task_queue(request))).pollers:
            return
        await asyncio.sleep(0.1)
    raise _no_worker(task_queue)


def _no_worker(task_queue: str) -> TemporalUnavailable:
    return TemporalUnavailable(
        f"No worker polls the task queue {task_queue!r}. Start one with `flowc worker FLOW`. "
        "A worker whose flow has another shape polls another queue."
    )
