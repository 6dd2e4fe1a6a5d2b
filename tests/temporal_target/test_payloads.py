"""The payload store, and what is kept in it."""

import asyncio

import pytest
from pydantic import BaseModel

from flowc import END, Approve, Deny, Flow, FlowError, StoreError, compile_flow, tool
from flowc.cli import execute
from flowc_temporal.runtime.payloads import Payloads, weight


class Note(BaseModel):
    text: str = ""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWC_PAYLOADS", str(tmp_path / "payloads"))
    return tmp_path / "payloads"


def only(action):
    flow = Flow("note", Note)
    flow.node("write", action)
    flow.edge("write", END)
    return flow


def test_a_log_stays_small_and_can_be_read_from_any_part_on(folder):
    payloads, parts = Payloads("run"), []
    records = [{"z": n, "a": 'é"' * (n % 70)} for n in range(300)]
    for record in records:
        parts = payloads.fit(parts + payloads.pack([record], 400), 1000)
        assert weight(parts) <= 1000
    for known in (0, 1, 150, 299, 300):
        assert payloads.unpack(parts, known) == records[known:]
    assert list(payloads.unpack(parts)[0]) == ["z", "a"]


def test_a_damaged_payload_is_an_error(folder):
    payloads = Payloads("run")
    parts = payloads.pack([{"amount": 100}], room=0)
    [file] = folder.glob("*/*")
    file.write_bytes(file.read_bytes().replace(b"100", b"900"))
    with pytest.raises(StoreError, match="fails its checksum"):
        payloads.unpack(parts)


def test_an_error_leaves_the_url_s_credentials_out(monkeypatch):
    monkeypatch.setenv("FLOWC_PAYLOADS", "unheard-of://user:password@bucket/flowc")
    with pytest.raises(StoreError, match="unheard-of") as failed:
        Payloads("run").pack([{}], room=0)
    assert "password" not in str(failed.value)


async def test_pruning_a_run_deletes_its_payloads(folder, tmp_path):
    store = str(tmp_path / "runs.db")
    flow = only(lambda s: {"text": "x" * 50_000})
    async with compile_flow(flow, "temporal", store=store) as runner:
        id = (await runner.run()).run_id
    assert list(folder.glob("*/*"))
    assert await asyncio.to_thread(execute, ["runs", "prune", id, "--store", store]) == 0
    assert not list(folder.iterdir())


async def test_a_denied_call_gives_its_place_back(either_worker):
    @tool(once_per_run=True, confirm=True)
    async def send(to: str) -> str:
        return to

    async def write(state, ctx):
        try:
            return {"text": await ctx.call(send, to="first")}
        except Exception:
            return {"text": await ctx.call(send, to="second")}

    async with compile_flow(only(write), "temporal") as runner:
        result = await runner.run()
        for reply in (Deny(), Approve()):
            result = await runner.resume(result.run_id, {result.pending[0].id: reply})
    assert result.state.text == "second"


async def test_calls_that_were_heartbeated_outlast_a_failing_store(either_worker, folder):
    folder.touch()
    calls = []

    async def write(state, ctx):
        await ctx.once("early", lambda: calls.append("early"))
        for _ in range(50):  # until the next heartbeat
            await asyncio.sleep(0.01)
        return {"text": "x" * 50_000}

    async with compile_flow(only(write), "temporal") as runner:
        with pytest.raises((StoreError, FlowError), match=r"payload store.*FLOWC_PAYLOADS"):
            await runner.run(run_id="r1")
        folder.unlink()
        assert len((await runner.resume("r1")).state.text) == 50_000
    assert calls == ["early"]
