"""A plain client's answers: each counts once, and only for the request that it was given to."""

import asyncio
import shutil
import uuid
from contextlib import asynccontextmanager

import pytest
from pydantic import BaseModel
from support.temporal import pending_of, until

from flowc import END, Flow, compile_flow, tool

client_api = pytest.importorskip("temporalio.client")
common = pytest.importorskip("temporalio.common")
worker_api = pytest.importorskip("temporalio.worker")
working = pytest.importorskip("flowc_temporal.runtime.worker").working
# A large log is in the payload store, where a validator does not look.
either_log = pytest.mark.parametrize("note", ["", "x" * 20_000], ids=["inline", "stored"])


class Bill(BaseModel):
    payees: list[str] = ["ann"]
    note: str = ""
    asks_again: bool = False


class Desk:
    """A flow that pays each payee once that is approved, and its client."""

    def __init__(self, client):
        self.client, self.id = client, uuid.uuid4().hex
        self.queue, self.paid, self.may_finish = self.id, [], asyncio.Event()
        self.may_finish.set()

        @tool(confirm=True)
        async def pay(who: str) -> None:
            self.paid.append(who)
            await self.may_finish.wait()

        async def settle(bill, ctx):
            await asyncio.gather(*(ctx.call(pay, who=who) for who in bill.payees))

        flow = Flow("desk", Bill)
        flow.node("settle", settle)
        flow.node("file", lambda bill: None, pause=True)
        flow.route("settle", lambda bill: "file" if bill.asks_again else END, ["file", END])
        flow.edge("file", END)
        self.module = compile_flow(flow, "temporal").module

    @asynccontextmanager
    async def worker(self):
        async with working(self.client, self.queue, self.module.Workflow, self.module.Activities()):
            try:
                yield
            finally:
                self.may_finish.set()

    async def start(self, **input):
        self.run = await self.client.start_workflow(
            "desk", input, id=self.id, task_queue=self.queue
        )
        return [request["id"] for request in await pending_of(self.run)]

    async def send(self, id):
        """Returns once the run has accepted the update."""
        accepted = client_api.WorkflowUpdateStage.ACCEPTED
        return await self.run.start_update("resume", yes(id), wait_for_stage=accepted)

    async def approve(self, id):
        await self.run.execute_update("resume", yes(id))

    async def replay(self):
        replayer = worker_api.Replayer(workflows=[self.module.Workflow])
        await replayer.replay_workflow(await self.run.fetch_history())


def yes(id):
    return {id: {"approve": True}}


async def refusal(sending):
    with pytest.raises(client_api.WorkflowUpdateFailedError) as refused:
        await sending
    assert refused.value.cause.type == "ResumeError"
    return refused.value.cause.message


@pytest.fixture
async def desk(temporal, tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWC_PAYLOADS", str(tmp_path / "payloads"))
    return Desk(await client_api.Client.connect(temporal.address))


@either_log
async def test_an_approval_does_not_reach_a_later_run_under_the_same_id(desk, note):
    used = []
    async with desk.worker():
        for number in range(3):
            [id] = await desk.start(note=note)
            for old in used:
                assert "earlier run" in await refusal(desk.approve(old))
            assert len(desk.paid) == number
            await desk.approve(id)
            await desk.run.result()
            used.append(id)
    assert "@" not in used[0]
    assert {id.partition("@")[0] for id in used} == {used[0]}


@pytest.mark.parametrize("witness", ["server", "store"])
async def test_either_witness_of_an_earlier_run_is_enough(desk, witness, tmp_path, monkeypatch):
    async def lists_nothing_else(*_):
        return True

    desk.id += " it's 100% é"
    async with desk.worker():
        [first] = await desk.start()
        await desk.run.terminate()
        if witness == "store":
            monkeypatch.setattr("flowc_temporal.runtime.tags._is_only_listed", lists_nothing_else)
        else:
            shutil.rmtree(tmp_path / "payloads")
            while desk.id not in [each.id async for each in desk.client.list_workflows()]:
                await asyncio.sleep(0.05)
        assert "@" not in first
        assert (await desk.start())[0].startswith(f"{first}@")


@pytest.mark.parametrize("odd", ["", '"', "\\", "\t"], ids=["store", "quote", "backslash", "tab"])
async def test_a_run_is_tagged_if_a_witness_cannot_tell(desk, odd, tmp_path):
    desk.id += odd
    if not odd:
        (tmp_path / "payloads").write_text("not a folder")
    async with desk.worker():
        [id] = await desk.start(payees=[], asks_again=True)
        assert "@" in id
        await desk.approve(id)
        assert (await desk.run.result())["status"] == "done"


@either_log
async def test_answers_that_are_sent_at_once_each_count_once(desk, note):
    async with desk.worker():
        ids = await desk.start(payees=["ann", "bob", "cy"], note=note, asks_again=True)
        ends = await asyncio.gather(*map(desk.approve, ids * 2), return_exceptions=True)
        refusals = [end.cause.message for end in ends if end]
        assert len(refusals) == 3
        assert all("already" in why for why in refusals)
        assert [request["node"] for request in await pending_of(desk.run)] == ["file"]
    assert sorted(desk.paid) == ["ann", "bob", "cy"]
    await desk.replay()


@either_log
async def test_an_answer_waits_while_the_run_acts_on_another(desk, note, monkeypatch):
    desk.may_finish.clear()
    async with desk.worker():
        ann, bob = await desk.start(payees=["ann", "bob"], note=note, asks_again=True)
        await desk.approve(ann)
        await until(lambda: desk.paid)
        waiting = await desk.send(bob)
        assert "already been answered" in await refusal(desk.approve(ann))
        assert "not pending" in await refusal(desk.approve("desk:file:1:gate"))
        assert "no answer" in await refusal(desk.run.execute_update("resume", {}))
        monkeypatch.setattr("flowc_temporal.runtime.workflow._HISTORY_EVENTS", 20)
        desk.may_finish.set()
        await waiting.result()
        assert [request["node"] for request in await pending_of(desk.run)] == ["file"]
    assert desk.paid == ["ann", "bob"]


async def test_a_cancel_refuses_the_answers_that_wait(desk):
    desk.may_finish.clear()
    async with desk.worker():
        ann, bob = await desk.start(payees=["ann", "bob"])
        await desk.approve(ann)
        waiting = await desk.send(bob)
        await desk.run.cancel()
        assert "'canceled'" in await refusal(waiting.result())


async def test_an_answer_that_reaches_the_worker_together_with_a_cancel_is_refused(desk):
    async with desk.worker():
        [id] = await desk.start()
    await desk.run.cancel()
    sending = asyncio.create_task(desk.approve(id))
    await asyncio.sleep(0.3)  # for the server to have both
    async with desk.worker():
        assert "'canceled'" in await refusal(sending)
        with pytest.raises(client_api.WorkflowFailureError):
            await desk.run.result()
    assert (await desk.run.describe()).status.name == "CANCELED"
    assert "flowc.answer" not in (await desk.run.fetch_history()).to_json()
    await desk.replay()


@either_log
async def test_what_is_no_mapping_is_refused(desk, note):
    async with desk.worker():
        await desk.start(note=note)
        for args in ([True], [[1]], ["yes"], [None], []):
            assert "by request id" in await refusal(desk.run.execute_update("resume", args=args))


async def test_the_server_can_refuse_to_query_a_terminated_run(desk):
    async with desk.worker():
        await desk.start()
        await desk.run.terminate()
        with pytest.raises(client_api.WorkflowQueryRejectedError):
            await desk.run.query("pending", reject_condition=common.QueryRejectCondition.NOT_OPEN)
