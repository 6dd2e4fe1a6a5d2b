"""Secrets are sealed in all that Temporal and the payload store keep. A lost part loses no run."""

import asyncio
import uuid
from contextlib import asynccontextmanager, contextmanager

import pytest
from pydantic import BaseModel, SecretStr
from support.temporal import pending_of, until

from flowc import END, Answer, Flow, Map, compile_flow, tool
from flowc.engine import LogGap, MissingKey

client_api = pytest.importorskip("temporalio.client")
runtime = pytest.importorskip("flowc_temporal.runtime")
working = pytest.importorskip("flowc_temporal.runtime.worker").working
GIVEN, FETCHED, ANSWERED = "given-hunter2", "fetched-hunter2", "answered-hunter2"


class Login(BaseModel):
    token: SecretStr
    fetched: list[SecretStr] = []
    lengths: list[int] = []


@tool
async def fetch(n: int) -> SecretStr:
    return SecretStr(FETCHED)


async def ask(login, ctx):
    answered = await ctx.ask("Code?", SecretStr)
    return {"lengths": [len(s.get_secret_value()) for s in (login.token, *login.fetched, answered)]}


flow = Flow("login", Login)
flow.node("fetch", Map(lambda login: [1], fetch, into="fetched"))
flow.node("ask", ask)
flow.edge("fetch", "ask")
flow.edge("ask", END)
LENGTHS = [len(GIVEN), len(FETCHED), len(ANSWERED)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWC_PAYLOADS", str(tmp_path / "payloads"))
    monkeypatch.delenv("FLOWC_SECRET_KEY", raising=False)
    return tmp_path / "payloads"


@pytest.fixture
async def client(temporal):
    return await client_api.Client.connect(temporal.address)


@asynccontextmanager
async def new_worker(client, queue):
    module = compile_flow(flow, "temporal").module
    async with working(client, queue, module.Workflow, module.Activities()):
        yield


async def assert_sealed(handle, folder):
    kept = [event.SerializeToString() for event in (await handle.fetch_history()).events]
    kept += [file.read_bytes() for file in folder.glob("*/*")]
    assert any(b"sealed:" in data for data in kept)
    assert not any(b"hunter2" in data for data in kept)


@pytest.mark.parametrize("key", ["", "our own key"], ids=["made", "given"])
async def test_a_plain_client_s_secrets_are_sealed(client, folder, key, monkeypatch):
    monkeypatch.setenv("FLOWC_SECRET_KEY", key)
    id, input = uuid.uuid4().hex, runtime.sealed({"token": SecretStr(GIVEN)})
    async with new_worker(client, id):
        handle = await client.start_workflow("login", input, id=id, task_queue=id)
        [request] = await pending_of(handle)
    monkeypatch.setattr("flowc_temporal.runtime.sealing._OWN_KEY", "that of another process")
    async with new_worker(client, id):
        await handle.execute_update("resume", runtime.sealed({request["id"]: {"value": ANSWERED}}))
        assert (await handle.result())["state"]["lengths"] == LENGTHS
    await assert_sealed(handle, folder)
    assert bool(list(folder.glob("*/key-*"))) is (not key)
    assert {made.stat().st_mode & 0o777 for made in folder.iterdir()} == {0o700}


async def test_a_runner_s_secrets_are_sealed(either_worker, client, folder):
    async with compile_flow(flow, "temporal") as runner:
        paused = await runner.run({"token": GIVEN})
        result = await runner.resume(paused.run_id, {paused.pending[0].id: Answer(ANSWERED)})
        assert result.state.lengths == LENGTHS
        await assert_sealed(client.get_workflow_handle(paused.run_id), folder)


def test_a_late_result_is_sealed(folder):
    from flowc_temporal.runtime.late import PayloadLateResults
    from flowc_temporal.runtime.payloads import Payloads

    ending = {"returned": {"value": flow.validate().schema.codec.encode(SecretStr(FETCHED))}}
    PayloadLateResults(Payloads("run")).expect("late-1")(ending)
    assert not any(b"hunter2" in file.read_bytes() for file in folder.glob("*/*"))
    assert asyncio.run(PayloadLateResults(Payloads("run")).look_up("late-1")) == ending


@pytest.fixture(params=[MissingKey, LogGap])
def loss(request, folder, monkeypatch):
    """An error, and a context in which the run lacks its key or its payloads."""
    monkeypatch.setenv("FLOWC_SECRET_KEY", "the right key")
    name = "FLOWC_SECRET_KEY" if request.param is MissingKey else "FLOWC_PAYLOADS"

    @contextmanager
    def lacking():
        with monkeypatch.context() as patch:
            patch.setenv(name, str(folder.with_name("another")))
            yield

    return request.param, name, lacking


async def test_a_runner_refuses_until_what_is_missing_is_back(loss, tmp_path):
    error, fix, lacking = loss
    async with compile_flow(flow, "temporal") as runner:
        paused = await runner.run({"token": GIVEN})
        answers = {paused.pending[0].id: Answer(ANSWERED)}
        with lacking(), pytest.raises(error, match=fix):
            await runner.resume(paused.run_id, answers)
        assert (await runner.resume(paused.run_id, answers)).state.lengths == LENGTHS


async def test_an_update_is_refused_until_what_is_missing_is_back(loss, client):
    (error, fix, lacking), id = loss, uuid.uuid4().hex
    async with new_worker(client, id):
        handle = await client.start_workflow("login", {"token": GIVEN}, id=id, task_queue=id)
        answers = {(await pending_of(handle))[0]["id"]: {"value": ANSWERED}}
    async with new_worker(client, id):
        with lacking():
            with pytest.raises(client_api.WorkflowQueryFailedError, match=fix):
                await handle.query("state")
            with pytest.raises(client_api.WorkflowUpdateFailedError) as refused:
                await handle.execute_update("resume", answers)
        assert refused.value.cause.type == error.__name__
        await handle.execute_update("resume", answers)
        assert (await handle.result())["state"]["lengths"] == LENGTHS


async def test_a_plain_client_s_run_waits_for_a_worker_with_the_key(client, monkeypatch, caplog):
    monkeypatch.setenv("FLOWC_SECRET_KEY", "the client's key")
    id, input = uuid.uuid4().hex, runtime.sealed({"token": GIVEN})
    monkeypatch.delenv("FLOWC_SECRET_KEY")
    async with new_worker(client, id):
        handle = await client.start_workflow("login", input, id=id, task_queue=id)
        await until(lambda: "The run waits: This run holds sealed secrets" in caplog.text)
        monkeypatch.setenv("FLOWC_SECRET_KEY", "the client's key")
        assert len(await pending_of(handle)) == 1
