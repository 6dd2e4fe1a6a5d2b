"""What `flowc_temporal.runtime.compat` relies on, shown with a workflow that has none of flowc."""

import asyncio
import uuid
from datetime import timedelta

import pytest

compat = pytest.importorskip("flowc_temporal.runtime.compat")
from temporalio import activity, workflow  # noqa: E402
from temporalio.client import Client  # noqa: E402
from temporalio.worker import Worker  # noqa: E402

from flowc_temporal.runtime import WORKER_OPTIONS  # noqa: E402


@workflow.defn(sandboxed=False)
class Waits:
    @workflow.run
    async def run(self) -> None:
        await workflow.execute_activity(
            "wait",
            start_to_close_timeout=timedelta(hours=1),
            heartbeat_timeout=timedelta(hours=1),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )


@pytest.fixture
async def waiting(temporal):
    """The client, the workflow, its activity's info, and a queue of details for the SDK to send."""
    client, id = await Client.connect(temporal.address), uuid.uuid4().hex
    started, beats = asyncio.Future(), asyncio.Queue()

    @activity.defn
    async def wait() -> None:
        started.set_result(activity.info())
        while True:
            activity.heartbeat(await beats.get())

    async with Worker(
        client, task_queue=id, workflows=[Waits], activities=[wait], **WORKER_OPTIONS
    ):
        handle = await client.start_workflow(Waits.run, id=id, task_queue=id)
        yield client, handle, await started, beats


async def stored_details(client, handle):
    [pending] = (await handle.describe()).raw_description.pending_activities
    return await client.data_converter.decode(pending.heartbeat_details.payloads)


async def test_a_cancel_shows_without_a_heartbeat_and_details_are_stored_past_it(waiting):
    client, handle, info, _ = waiting
    assert await compat.undisturbed_attempts(handle) == {(info.activity_id, 1)}
    await compat.store_details(client, info.task_token, "before")
    assert await stored_details(client, handle) == ["before"]
    await handle.cancel()
    while await compat.undisturbed_attempts(handle):
        await asyncio.sleep(0.02)
    await compat.store_details(client, info.task_token, "after")
    assert await stored_details(client, handle) == ["after"]


async def test_a_terminated_workflow_has_no_attempt_that_is_to_go_on(waiting):
    _, handle, *_ = waiting
    await handle.terminate()
    assert await compat.undisturbed_attempts(handle) == set()


async def test_the_sdk_does_not_hold_heartbeats_back_for_most_of_their_timeout(waiting):
    client, handle, _, beats = waiting
    for number in range(3):
        beats.put_nowait(number)
        while await stored_details(client, handle) != [number]:
            await asyncio.sleep(compat.IN_FLIGHT)
