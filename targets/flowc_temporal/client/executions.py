"""Starts, finds and cancels the workflow of a run that is listed in a store."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from temporalio.client import (
    Client,
    WorkflowExecutionDescription,
    WorkflowFailureError,
    WorkflowHandle,
)
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from flowc.engine import RunInfo, StoreError
from flowc_temporal.compile.names import LONGEST_ID, is_runners_queue, run_key
from flowc_temporal.runtime.log import Log

#: How long workers get to say what they had finished, in seconds.
CANCEL_WAIT = 20
_MEMO = "flowc"


async def start(
    client: Client, workflow: Any, log: Log, task_queue: str, replacing: str | None
) -> WorkflowHandle[Any, Any]:
    """The workflow has the run's id, unless a run from another store has taken that."""
    key = log["settings"]["key"]
    options: dict[str, Any] = {"args": [None, log], "task_queue": task_queue, "memo": {_MEMO: key}}
    if not replacing:
        with suppress(WorkflowAlreadyStartedError):
            id, fresh = (
                log["settings"]["run_id"][:LONGEST_ID],
                WorkflowIDReusePolicy.REJECT_DUPLICATE,
            )
            return await client.start_workflow(workflow, id=id, id_reuse_policy=fresh, **options)
    over = WorkflowIDConflictPolicy.TERMINATE_EXISTING
    return await client.start_workflow(
        workflow, id=replacing or key, id_conflict_policy=over, **options
    )


async def find(client: Client, info: RunInfo) -> WorkflowExecutionDescription | None:
    key = run_key(info)
    for id in (info.run_id[:LONGEST_ID], key):
        with unless_gone():
            found = await client.get_workflow_handle(id).describe()
            if await found.memo_value(_MEMO, None) == key:
                return found
    return None


async def cancel(handle: WorkflowHandle[Any, Any], *, has_worker: bool) -> None:
    """Returns once the workflow has closed. It is terminated if no worker cancels it."""
    with unless_gone():  # as one that has closed is
        if has_worker:
            await handle.cancel()
            with suppress(WorkflowFailureError, TimeoutError):
                await asyncio.wait_for(handle.result(), CANCEL_WAIT)
        await handle.terminate(reason="The run was canceled.")


async def cancel_left(client: Client, info: RunInfo) -> None:
    """Closes the workflow of a paused or crashed run."""
    with store_errors(info.run_id):
        if found := await find(client, info):
            has_worker = not is_runners_queue(found.task_queue)
            await cancel(client.get_workflow_handle(found.id), has_worker=has_worker)


@contextmanager
def store_errors(run_id: str) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        raise StoreError(f"A call to Temporal for run {run_id!r} failed: {error}") from None


@contextmanager
def unless_gone() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
