"""What flowc relies on that Temporal does not promise. Each has a test in `test_compat.py`.

No private name of the SDK is used anywhere.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import AsyncActivityCancelledError, Client, WorkflowHandle

#: The SDK sends a heartbeat in the background, within this many seconds unless it throttles it.
IN_FLIGHT = 0.05


async def store_details(client: Client, task_token: bytes, details: Any) -> None:
    """A heartbeat that the server has stored when this returns, which the SDK's need not be.

    The call is meant for activities that complete elsewhere, but works for any. The server keeps
    the details even when it replies that the activity is to be cancelled.
    """
    with suppress(AsyncActivityCancelledError):
        await client.get_async_activity_handle(task_token=task_token).heartbeat(details)


async def undisturbed_attempts(handle: WorkflowHandle[Any, Any]) -> set[tuple[str, int]]:
    """The id and attempt of each activity that is to go on. A cancel shows without a heartbeat."""
    described = await handle.describe()
    return {
        (pending.activity_id, pending.attempt)
        for pending in described.raw_description.pending_activities
        if pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
        and described.close_time is None
    }
