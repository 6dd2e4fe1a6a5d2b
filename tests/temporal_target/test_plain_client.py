"""The generated workflow with Temporal's own client and worker, and no flowc runner."""

import asyncio
import json
import uuid
from contextlib import asynccontextmanager
from typing import Annotated

import pytest
from pydantic import BaseModel, SecretStr
from support.temporal import pending_of

from flowc import END, Flow, Merge, compile_flow

client_api = pytest.importorskip("temporalio.client")
worker_api = pytest.importorskip("temporalio.worker")
WORKER_OPTIONS = pytest.importorskip("flowc_temporal.runtime").WORKER_OPTIONS
SECRET = "hunter2-hunter2"


class Order(BaseModel):
    amount: int
    padding: int = 0
    text: str = ""
    token: SecretStr | None = None
    log: Annotated[list[str], Merge.append] = []


async def ask(state, ctx):
    return {"log": f"{await ctx.ask('How many?', int)} for {ctx.deps}"}


async def pay(state):
    if state.amount == 13:
        raise ValueError(f"refused {state.token.get_secret_value()}")
    if state.amount == 99:
        await asyncio.Event().wait()
    return {"log": f"paid {state.amount}"}


def orders():
    flow = Flow("orders", Order)
    flow.node("prepare", lambda s: {"token": SECRET, "text": "x" * s.padding})
    flow.node("pay", pay, pause=lambda s: {"token": s.token})
    flow.node("ask", ask)
    flow.edge("prepare", "pay")
    flow.edge("pay", "ask")
    flow.edge("ask", END)
    return flow


def plain_worker(client, flow, queue):
    module = compile_flow(flow, "temporal").module
    activities = module.Activities(deps="us").all()
    return worker_api.Worker(
        client,
        task_queue=queue,
        workflows=[module.Workflow],
        activities=activities,
        **WORKER_OPTIONS,
    )


@pytest.fixture
async def client(temporal):
    return await client_api.Client.connect(temporal.address)


@asynccontextmanager
async def started(client, input):
    id = uuid.uuid4().hex
    async with plain_worker(client, orders(), id):
        yield await client.start_workflow("orders", input, id=id, task_queue=id)


async def next_request(handle):
    return (await pending_of(handle))[0]


async def refusal(handle, answers):
    with pytest.raises(client_api.WorkflowUpdateFailedError) as refused:
        await handle.execute_update("resume", answers)
    assert refused.value.cause.type == "ResumeError"
    return refused.value.cause.message


@pytest.mark.parametrize("padding", [0, 3_000_000], ids=["small", "large"])
async def test_updates_answer_and_queries_show(client, padding):
    async with started(client, {"amount": 5, "padding": padding}) as handle:
        gate = await next_request(handle)
        assert (gate["kind"], gate["payload"]) == ("node", {"token": "**********"})
        assert await handle.query("status") == "paused"
        state = await handle.query("state")
        assert (state["amount"], state["token"]) == (5, "**********")
        assert state["text"] == ({"$omitted_bytes": padding + 2} if padding else "")

        assert "not pending" in await refusal(handle, {"other": {"approve": True}})
        assert "A reply is" in await refusal(handle, {gate["id"]: "yes"})
        bad_edit = {"approve": True, "edit": {"amount": "many"}}
        assert "Invalid edit" in await refusal(handle, {gate["id"]: bad_edit})
        await handle.execute_update("resume", {gate["id"]: bad_edit | {"edit": {"amount": 7}}})

        question = await next_request(handle)
        assert "Invalid answer" in await refusal(handle, {question["id"]: {"value": "few"}})
        await handle.execute_update("resume", {question["id"]: {"value": 3}})
        result = await handle.result()
    assert (result["status"], result["state"]["log"]) == ("done", ["paid 7", "3 for us"])

    history = await handle.fetch_history()
    scheduled = [e.activity_task_scheduled_event_attributes.activity_type for e in history.events]
    nodes = [each.name for each in scheduled if each.name and "." not in each.name]
    assert nodes == ["prepare", "pay", "ask", "ask"]
    assert not any(SECRET.encode() in event.SerializeToString() for event in history.events)
    module = compile_flow(orders(), "temporal").module
    await worker_api.Replayer(workflows=[module.Workflow]).replay_workflow(history)


async def test_a_validator_refuses_an_answer_before_it_is_in_the_history(client):
    class Bill(BaseModel):  # with a secret, the request would be in the payload store
        amount: int

    flow = Flow("gate", Bill)
    flow.node("pay", pay, pause=True)
    flow.edge("pay", END)
    async with plain_worker(client, flow, id := uuid.uuid4().hex):
        handle = await client.start_workflow("gate", {"amount": 1}, id=id, task_queue=id)
        gate = await next_request(handle)
        await refusal(handle, {gate["id"]: {"value": 1}})
        assert "UPDATE" not in (await handle.fetch_history()).to_json()
        await handle.execute_update("resume", {gate["id"]: {"approve": False}})
        assert (await handle.result())["status"] == "denied"


async def test_a_failed_run_fails_its_workflow_without_the_secret(client):
    async with started(client, {"amount": 13}) as handle:
        await handle.execute_update(
            "resume", {(await next_request(handle))["id"]: {"approve": True}}
        )
        with pytest.raises(client_api.WorkflowFailureError) as failed:
            await handle.result()
    cause = failed.value.cause
    assert (cause.type, cause.message) == ("node", "ValueError: refused **********")
    assert cause.details[0]["error"]["node"] == "pay"
    assert SECRET not in json.dumps(cause.details)
    events = (await handle.fetch_history()).events
    assert not any(SECRET.encode() in event.SerializeToString() for event in events)


async def test_bad_input_fails_the_workflow(client):
    async with started(client, {"amonut": 1}) as handle:
        with pytest.raises(client_api.WorkflowFailureError) as failed:
            await handle.result()
    assert "Did you mean 'amount'?" in failed.value.cause.cause.message


@pytest.mark.parametrize("running", [False, True], ids=["paused", "running"])
async def test_cancelling(client, running):
    async with started(client, {"amount": 99}) as handle:
        gate = await next_request(handle)
        if running:
            await handle.execute_update("resume", {gate["id"]: {"approve": True}})
            while [a.activity_type.name for a in await in_flight(handle)] != ["pay"]:
                await asyncio.sleep(0.02)
        await handle.cancel()
        with pytest.raises(client_api.WorkflowFailureError):
            await handle.result()
        assert (await handle.describe()).status.name == "CANCELED"
        assert (await handle.query("status"), await handle.query("pending")) == ("canceled", [])


async def in_flight(handle):
    return (await handle.describe()).raw_description.pending_activities


async def test_a_worker_of_another_shape_does_not_take_the_run(client, caplog):
    ran = []
    changed = orders()
    changed.node("extra", lambda s: ran.append("extra"))
    changed.edge("ask", "extra")
    changed.edge("extra", END)
    queues = {compile_flow(flow, "temporal").module.TASK_QUEUE for flow in (orders(), changed)}
    assert len(queues) == 2

    async with started(client, {"amount": 5}) as handle:
        gate = await next_request(handle)
    # Even on the same queue, it leaves the run to a worker that fits.
    async with plain_worker(client, changed, handle.id):
        answering = asyncio.create_task(
            handle.execute_update("resume", {gate["id"]: {"approve": True}})
        )
        while "has another shape" not in caplog.text:
            await asyncio.sleep(0.05)
    async with plain_worker(client, orders(), handle.id):
        await answering
        await handle.execute_update("resume", {(await next_request(handle))["id"]: {"value": 1}})
        assert (await handle.result())["state"]["log"] == ["paid 5", "1 for us"]
    assert ran == []
