"""What the runner adds: connecting, cleaning up, and the events of outside workers."""

import asyncio
import socket
import time
from typing import Annotated

import pytest
from pydantic import BaseModel, SecretStr
from support.temporal import TemporalServer

from flowc import (
    END,
    Approve,
    Executor,
    Flow,
    FlowError,
    FlowRunner,
    Map,
    Merge,
    UsageError,
    compile_flow,
    tool,
)
from flowc.cli import execute


class Chat(BaseModel):
    said: Annotated[list[str], Merge.append] = []


def chat(action=lambda s: {"said": "hello"}, **options):
    flow = Flow("chat", Chat, remember=["said"])
    flow.node("talk", action, **options)
    flow.edge("talk", END)
    return flow


async def workflow_status(runner, run_id):
    return (await (await runner.client()).get_workflow_handle(run_id).describe()).status.name


async def test_with_no_server_the_error_says_how_to_start_one(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{deaf.getsockname()[1]}")
        runner = compile_flow(chat(), "temporal")
        with pytest.raises(UsageError, match=r"127\.0\.0\.1.*temporal server start-dev"):
            await runner.run()
    assert runner.store.runs() == []


async def test_an_unknown_namespace_is_named(monkeypatch):
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "elsewhere")
    with pytest.raises(UsageError, match=r"elsewhere.*TEMPORAL_NAMESPACE"):
        await compile_flow(chat(), "temporal").run()


async def test_with_no_outside_worker_the_error_says_how_to_start_one(monkeypatch):
    monkeypatch.setattr("flowc_temporal.client.workers.WORKER_WAIT", 1)
    with pytest.raises(UsageError, match="flowc worker FLOW"):
        await compile_flow(chat(), "temporal", workers="outside").run()
    with pytest.raises(UsageError, match="'own' or 'outside'"):
        compile_flow(chat(), "temporal", workers="theirs")


async def test_a_resume_is_an_update_of_the_open_workflow(either_worker):
    async with compile_flow(chat(pause=True), "temporal") as runner:
        paused = await runner.run()
        assert await workflow_status(runner, paused.run_id) == "RUNNING"
        await runner.resume(paused.run_id, {paused.pending[0].id: Approve()})
        handle = (await runner.client()).get_workflow_handle(paused.run_id)
        assert "UPDATE_ACCEPTED" in (await handle.fetch_history()).to_json()
        assert await workflow_status(runner, paused.run_id) == "COMPLETED"


@pytest.mark.parametrize("how", ["cancel", "close", "command"])
async def test_no_workflow_is_left_open(how, tmp_path):
    store = str(tmp_path / "runs.db") if how == "command" else None
    runner = compile_flow(chat(pause=True), "temporal", store=store)
    id = (await runner.run()).run_id
    if how == "command":
        assert await asyncio.to_thread(execute, ["runs", "cancel", id, "--store", store]) == 0
    else:
        await (runner.cancel(id) if how == "cancel" else runner.close())
    assert await workflow_status(runner, id) == "TERMINATED"


async def test_a_run_that_is_canceled_at_once_can_be_resumed(either_worker):
    async def slow(state):
        await asyncio.sleep(delay)
        return {"said": "late"}

    async with compile_flow(chat(slow), "temporal") as runner:
        delay, id = 600, await runner.start()
        assert (await runner.cancel(id)).status == "canceled"
        delay = 0
        assert (await runner.resume(id)).state.said == ["late"]


async def test_replayed_calls_never_go_to_outside_workers(monkeypatch):
    monkeypatch.setenv("FLOWC_TEMPORAL_WORKERS", "outside")

    async def replay(call, proceed):
        return "replayed"

    async def talk(state, ctx):
        return {"said": await ctx.once("word", lambda: "live")}

    runner = compile_flow(chat(talk), "temporal", executor=Executor(intercept=replay))
    assert (await runner.run()).state.said == ["replayed"]


async def test_runs_and_threads_outlast_the_server_s_memory(tmp_path, monkeypatch):
    options = {"store": tmp_path / "runs.db"}
    async with compile_flow(chat(pause=True), "temporal", **options) as runner:
        paused = await runner.run(thread="t")
        await runner.resume(paused.run_id, {paused.pending[0].id: Approve()})
        paused = await runner.run(thread="t")
    with TemporalServer(tmp_path) as empty:
        monkeypatch.setenv("TEMPORAL_ADDRESS", empty.address)
        async with compile_flow(chat(pause=True), "temporal", **options) as runner:
            result = await runner.resume(paused.run_id, {paused.pending[0].id: Approve()})
    assert result.state.said == ["hello", "hello"]


async def test_stores_can_use_the_same_run_id_at_once():
    runners = [compile_flow(chat(pause=True), "temporal") for _ in range(2)]
    paused = [await r.run({"said": [str(n)]}, run_id="r1") for n, r in enumerate(runners)]
    for n, runner in enumerate(runners):
        result = await runner.resume("r1", {paused[n].pending[0].id: Approve()})
        assert result.state.said == [str(n), "hello"]


def test_sync_calls_each_have_their_own_event_loop():
    runner = compile_flow(chat(pause=True), "temporal")
    paused = runner.run_sync()
    assert runner.resume_sync(paused.run_id, {paused.pending[0].id: Approve()}).status == "done"


async def test_events_are_those_of_the_local_runner(either_worker):
    @tool
    async def shout(word: str) -> str:
        return word.upper()

    async def work(word, state, ctx):
        ctx.progress({"word": word})
        return await ctx.call(shout, word=word)

    flow = chat(Map(lambda s: ["a", "b"], work, into="said", concurrency=1))
    seen = []
    for runner in (FlowRunner(flow), compile_flow(flow, "temporal")):
        async with runner:
            events = [event async for event in runner.stream()]
        seen.append([(e.type, e.path, e.id) for e in events] + [e.data for e in events[:-2]])
    assert seen[0] == seen[1]


async def test_a_node_that_blocks_its_loop_is_not_taken_for_lost(either_worker, monkeypatch):
    monkeypatch.setenv("FLOWC_TEMPORAL_LOST_AFTER", "3")
    ran = []

    async def block(state):
        ran.append(time.sleep(4.5))

    async with compile_flow(chat(block), "temporal") as runner:
        assert (await runner.run()).status == "done"
    assert len(ran) == 1


async def test_a_secret_that_only_an_item_has_seen_stays_out_of_the_error(either_worker):
    @tool
    async def key() -> SecretStr:
        return SecretStr("swordfish")

    async def work(item, state, ctx):
        secret = await ctx.call(key)
        raise ValueError(f"bad key {secret.get_secret_value()}")

    async with compile_flow(chat(Map(lambda s: [1], work, into="said")), "temporal") as runner:
        with pytest.raises(FlowError) as failed:
            await runner.run()
    assert failed.value.message == "ValueError: bad key ********** (in item 0)"


async def test_cancelling_stops_the_items_and_keeps_those_that_finished(either_worker):
    began, stopped, hang = [], [], True

    async def work(n):
        began.append(n)
        try:
            await asyncio.sleep(600 if hang and n > 1 else 0)
        finally:
            stopped.append(n)
        return str(n)

    flow = chat(Map(lambda s: range(6), work, into="said", concurrency=2))
    async with compile_flow(flow, "temporal") as runner:
        id = await runner.start()
        while len(began) < 4:
            await asyncio.sleep(0.01)
        assert (await runner.cancel(id)).status == "canceled"
        assert sorted(began) == sorted(stopped) == [0, 1, 2, 3]
        assert await workflow_status(runner, id) == "CANCELED"
        hang = False
        assert (await runner.resume(id)).state.said == list("012345")
    assert sorted(began) == [0, 1, 2, 2, 3, 3, 4, 5]
