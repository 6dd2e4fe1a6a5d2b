"""What must not happen twice, and what Temporal is asked to do no more often than it must."""

import asyncio
import shutil
import uuid
from collections import Counter
from contextlib import asynccontextmanager, suppress

import pytest
from pydantic import BaseModel
from support import cluster_flows
from support.temporal import pending_of, until, with_a_worker_beside, workers

from flowc import END, Approve, Cache, Flow, Map, ResumeError, UsageError, compile_flow, tool
from flowc.compiler import native_client
from flowc.engine import LogGap, Probe, Wiring

client_api = pytest.importorskip("temporalio.client")
working = pytest.importorskip("flowc_temporal.runtime.worker").working
executions = pytest.importorskip("flowc_temporal.client.executions")


class Bill(BaseModel):
    amount: int = 0


def paying(pay, pause=True):
    flow = Flow("pay", Bill)
    flow.node("pay", pay, pause=pause)
    flow.edge("pay", END)
    return flow


@asynccontextmanager
async def served(flow, temporal):
    """Gives a function that starts a workflow, always under the same id."""
    client, id = await client_api.Client.connect(temporal.address), uuid.uuid4().hex
    module = compile_flow(flow, "temporal").module
    async with working(client, id, module.Workflow, module.Activities()):
        yield lambda: client.start_workflow("pay", {}, id=id, task_queue=id)


async def test_a_workflow_id_that_is_used_again_is_another_run(temporal):
    seen = []

    @tool(cache=Cache(scope="run"))
    async def charge(ctx) -> None:
        seen.append((ctx.run_id, ctx.idempotency_key))

    async def pay(bill, ctx):
        await ctx.call(charge)

    async with served(paying(pay, pause=False), temporal) as start:
        for _ in range(2):
            await (handle := await start()).result()
    assert [run_id for run_id, _ in seen] == [handle.id] * 2
    assert len({key for _, key in seen}) == 2


class Listed:
    """A run that a runner has paused, and that a plain client then takes further."""

    async def pause(self, store):
        self.paid, self.hangs = [], False
        module = compile_flow(paying(self.pay), "temporal").module
        self.runner = with_a_worker_beside(module, store=store)
        paused = await self.runner.run(thread="t")
        self.id, self.answers = paused.run_id, {paused.pending[0].id: Approve()}
        self.handle = (await self.runner.client()).get_workflow_handle(self.id)

    async def pay(self, bill):
        self.paid.append(bill.amount)
        await asyncio.sleep(600 if self.hangs else 0)
        return {"amount": 7}

    async def approve(self):
        [request] = await pending_of(self.handle)
        await self.handle.execute_update("resume", {request["id"]: {"approve": True}})


@pytest.fixture
async def listed(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWC_PAYLOADS", str(tmp_path / "payloads"))
    await (made := Listed()).pause(tmp_path / "runs.db")
    yield made
    await made.runner.close()


@pytest.fixture
def forget(monkeypatch):
    """Takes the runner to an empty namespace, as the server takes a minute to delete a workflow."""
    from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
    from temporalio.service import RPCError

    async def forget(listed):
        client, name = await listed.runner.client(), uuid.uuid4().hex
        request = RegisterNamespaceRequest(namespace=name)
        request.workflow_execution_retention_period.FromSeconds(86_400)
        await client.workflow_service.register_namespace(request)
        empty = client_api.Client(client.service_client, namespace=name)
        while True:
            with suppress(RPCError):
                await empty.count_workflows()
                break
        monkeypatch.setattr(listed.runner, "_client", empty)

    return forget


@pytest.mark.parametrize("retained", [True, False], ids=["retained", "forgotten"])
async def test_a_run_that_ended_natively_is_not_approved_again(listed, forget, retained):
    await listed.approve()
    await listed.handle.result()
    if not retained:
        await forget(listed)
    with pytest.raises(ResumeError, match="already answered"):
        await listed.runner.resume(listed.id, listed.answers)
    result = await listed.runner.cancel(listed.id)
    assert (result.status, result.state.amount, listed.paid) == ("done", 7, [0])
    assert listed.runner.store.info(listed.id).status == "done"


async def test_a_run_that_was_canceled_natively_has_withdrawn_its_request(listed, forget):
    await executions.cancel(listed.handle, has_worker=True)
    await forget(listed)
    assert (await listed.runner.get(listed.id)).status == "canceled"
    with pytest.raises(ResumeError, match="not pending"):
        await listed.runner.resume(listed.id, listed.answers)


async def test_a_run_that_was_terminated_half_way_and_forgotten_is_refused(listed, forget):
    listed.hangs = True
    await listed.approve()
    await until(lambda: listed.paid)
    assert (await listed.runner.get(listed.id)).status == "running"
    await listed.handle.terminate()
    await forget(listed)
    with pytest.raises(LogGap, match="what it had done is unknown"):
        await listed.runner.resume(listed.id, listed.answers)


async def test_a_forgotten_run_whose_stops_have_expired_is_refused(listed, forget, tmp_path):
    await listed.approve()
    await listed.handle.result()
    await forget(listed)
    shutil.rmtree(tmp_path / "payloads")
    with pytest.raises(LogGap, match="may have been answered already"):
        await listed.runner.resume(listed.id, listed.answers)


async def test_a_killed_worker_does_not_count_as_polling(temporal, tmp_path, monkeypatch):
    runner = compile_flow(cluster_flows.child, "temporal", workers="outside")
    with workers(temporal, f"{cluster_flows.__file__}:child", 1):
        await runner.run({"folder": str(tmp_path)})
    monkeypatch.setattr("flowc_temporal.client.workers.WORKER_WAIT", 2)
    with pytest.raises(UsageError, match="No worker polls"):
        await runner.run({"folder": str(tmp_path)})
    assert len(runner.store.runs()) == 1


async def test_an_idle_node_sends_no_heartbeat_and_still_hears_a_cancel(temporal, monkeypatch):
    from flowc_temporal.runtime import liveness

    looks, look = [], liveness.undisturbed_attempts
    monkeypatch.setenv("FLOWC_TEMPORAL_LOST_AFTER", "3600")
    monkeypatch.setattr(liveness, "undisturbed_attempts", lambda h: looks.append(h) or look(h))
    async with served(paying(hang, pause=False), temporal) as start:
        handle = await start()
        await until(lambda: len(looks) == 3)
        [pending] = (await handle.describe()).raw_description.pending_activities
        assert not pending.HasField("last_heartbeat_time")
        await handle.cancel()
        with pytest.raises(client_api.WorkflowFailureError) as ended:
            await handle.result()
    assert type(ended.value.cause).__name__ == "CancelledError"


async def hang(bill):
    await asyncio.Event().wait()


@pytest.mark.parametrize("given", ["soon", "0", "nan", "inf"])
def test_a_bad_setting_is_refused_before_any_run(given, monkeypatch):
    monkeypatch.setenv("FLOWC_TEMPORAL_LOST_AFTER", given)
    with pytest.raises(UsageError, match="FLOWC_TEMPORAL_LOST_AFTER"):
        compile_flow(paying(hang), "temporal").module.Activities()


async def test_an_item_that_finishes_as_its_node_times_out_is_not_repeated():
    class Empty(BaseModel):
        pass

    async def times_paid(timeout):
        paid = Counter()

        async def pay(item: int):
            await asyncio.sleep(0.15 + 0.06 * item)
            paid[item] += 1

        async def work(item, state, ctx):
            await ctx.call(pay, item=item)

        flow = Flow("race", Empty)
        flow.node("each", Map(lambda state: range(4), work), timeout=timeout, retries=99, backoff=0)
        flow.edge("each", END)
        client = native_client(flow, "temporal", Probe(), Wiring())
        try:
            await client.run()
        finally:
            await client.close()
        return list(paid.values())

    for timeouts in ([0.3, 0.36, 0.42], [0.33, 0.39, 0.45]):
        assert await asyncio.gather(*map(times_paid, timeouts)) == [[1] * 4] * 3
