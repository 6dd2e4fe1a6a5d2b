"""Runs that are larger than Temporal's messages and histories."""

import os
from typing import Annotated

import pytest
from pydantic import BaseModel

from flowc import (
    END,
    UNBOUNDED,
    Answer,
    Flow,
    FlowError,
    Map,
    Merge,
    compile_flow,
    tool,
)

FULL = os.environ.get("FLOWC_TEMPORAL_FULL") == "1"
STEPS = 5000 if FULL else 100


class Big(BaseModel):
    text: str = ""
    size: int = 0
    items: list[int] = []
    doubled: list[int] = []
    lines: Annotated[list[str], Merge.append] = []


def only(action):
    flow = Flow("only", Big)
    flow.node("work", action)
    flow.edge("work", END)
    return flow


async def history_of(runner, result):
    handle = (await runner.client()).get_workflow_handle(result.run_id)
    return (await handle.fetch_history()).events


async def test_a_map_of_20000_items_pauses_and_finishes(either_worker):
    calls = []

    @tool
    async def double(n: int) -> int:
        calls.append(n)
        return 2 * n

    async def work(n, state, ctx):
        return await ctx.ask("Well?", int) if n == 7 else await ctx.call(double, n=n)

    async with compile_flow(only(Map("items", work, into="doubled")), "temporal") as runner:
        paused = await runner.run({"items": list(range(20_000))})
        result = await runner.resume(paused.run_id, {paused.pending[0].id: Answer(14)})
        assert len(await history_of(runner, result)) < 50
    assert result.state.doubled == list(range(0, 40_000, 2))
    assert len(calls) == len(result.ledger) == 19_999


@pytest.mark.timeout(3600)
async def test_a_long_loop_with_a_growing_list_continues_as_new(
    either_worker, temporal, monkeypatch
):
    if not FULL:
        monkeypatch.setattr("flowc_temporal.runtime.workflow._HISTORY_EVENTS", 200)

    async def grow(state):
        return {"lines": f"{len(state.lines):0200}"}

    flow = Flow("long", Big)
    flow.node("grow", grow)
    again = lambda s: "grow" if len(s.lines) < STEPS else END  # noqa: E731
    flow.route("grow", again, ["grow", END], max_loops=UNBOUNDED)
    before = stored_bytes(temporal)
    async with compile_flow(flow, "temporal") as runner:
        result = await runner.run()
        events = await history_of(runner, result)
        assert stored_bytes(temporal) - before < 8 * 200 * STEPS
        assert (await runner.get(result.run_id)).state == result.state
    assert result.state.lines == [f"{n:0200}" for n in range(STEPS)]
    assert events[0].workflow_execution_started_event_attributes.continued_execution_run_id


def stored_bytes(server):
    return sum(file.stat().st_size for file in server.folder.glob("payloads/*/*"))


async def test_a_10_mb_state_stays_out_of_the_history(either_worker):
    flow = Flow("large", Big)
    flow.node("measure", lambda s: {"size": len(s.text)})
    flow.edge("measure", ["a", "b", "c"])
    for name in "abc":
        flow.node(name, lambda s, name=name: {"lines": name * 1_500_000})
        flow.edge(name, END)
    async with compile_flow(flow, "temporal") as runner:
        result = await runner.run({"text": "é" * 10_000_000})
        assert sum(event.ByteSize() for event in await history_of(runner, result)) < 50_000
    assert result.state.size == len(result.state.text) == 10_000_000
    assert result.state.lines == [name * 1_500_000 for name in "abc"]


async def test_a_wide_superstep_continues_as_new_half_way(either_worker, monkeypatch):
    monkeypatch.setattr("flowc_temporal.runtime.workflow._HISTORY_EVENTS", 30)
    monkeypatch.setattr("flowc_temporal.runtime.workflow._WINDOW", 4)
    ran, names = [], [f"n{n:02}" for n in range(24)]

    def work(name):
        ran.append(name)
        if name == "n03" and ran.count(name) == 1:
            raise ValueError("once")
        return {"lines": name}

    flow = Flow("wide", Big)
    flow.node("fork", lambda s: None)
    flow.edge("fork", names)
    for name in names:
        flow.node(name, lambda s, name=name: work(name))
        flow.edge(name, END)
    async with compile_flow(flow, "temporal") as runner:
        with pytest.raises(FlowError, match="once") as failed:
            await runner.run()
        result = await runner.resume(failed.value.result.run_id)
    assert (result.state.lines, sorted(ran)) == (names, sorted([*names, "n03"]))


async def test_a_superstep_past_the_limit_fails_with_its_cause(monkeypatch):
    monkeypatch.setattr("flowc_temporal.runtime.workflow.MAX_WIDTH", 1)
    flow = Flow("wide", Big)
    for name, to in (("fork", ["a", "b"]), ("a", END), ("b", END)):
        flow.node(name, lambda s: None)
        flow.edge(name, to)
    with pytest.raises(FlowError, match=r"A superstep has 2 nodes.*Use a Map"):
        await compile_flow(flow, "temporal").run()


async def test_payloads_go_to_a_url_and_are_deleted_with_their_run(monkeypatch):
    files = pytest.importorskip("fsspec").filesystem("memory")
    monkeypatch.setenv("FLOWC_PAYLOADS", "memory://bucket/flowc")
    monkeypatch.setattr("flowc.runners.base.KEPT_IN_MEMORY", 1)
    runner = compile_flow(only(lambda s: {"text": "x" * 50_000}), "temporal")
    first = await runner.run()
    assert (await runner.get(first.run_id)).state == first.state
    kept = set(files.find("/bucket/flowc"))
    await runner.run()
    assert kept and kept.isdisjoint(files.find("/bucket/flowc"))
