"""Ends what Temporal and the payload store hold of a run that no runner is advancing."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.service import RPCError

from flowc.stores.base import Store
from flowc_temporal.connection import is_gone
from flowc_temporal.names import is_runners_queue, workflow_id
from flowc_temporal.payloads import Payloads

#: How long workers get to say what they had finished, in seconds.
CANCEL_WAIT = 20


async def cancel(handle: WorkflowHandle[object, object], *, has_worker: bool) -> None:
    """Returns once the workflow has closed. It is terminated if no worker cancels it."""
    try:
        if has_worker:
            await handle.cancel()
            with suppress(WorkflowFailureError, TimeoutError):
                await asyncio.wait_for(handle.result(), CANCEL_WAIT)
        await handle.terminate(reason="The run was canceled.")
    except RPCError as error:
        if not is_gone(error):  # which a workflow that has closed is too
            raise


async def cancel_workflow(client: Client, store: Store, run_id: str) -> None:
    if info := await store.io(store.info, run_id):
        handle = client.get_workflow_handle(workflow_id(info))
        try:
            queue = (await handle.describe()).task_queue
        except RPCError as error:
            if not is_gone(error):
                raise
        else:
            await cancel(handle, has_worker=not is_runners_queue(queue))


def delete_payloads(store: Store, run_id: str) -> None:
    if info := store.info(run_id):
        Payloads(workflow_id(info)).delete()
