import asyncio
import gc
import threading
import weakref
from contextlib import aclosing
from typing import Annotated

import pytest
from pydantic import BaseModel, create_model
from support.flows import chain, siblings

from flowc import (
    END,
    UNBOUNDED,
    Approve,
    Flow,
    FlowCheckpoint,
    FlowError,
    FlowRunner,
    Map,
    Merge,
    ResumeError,
    SubFlow,
    ThreadBusy,
    UnknownRun,
    UsageError,
)
from flowc.kernel.session import Slot
from flowc.runners import base


class State(BaseModel):
    n: int = 0
    log: Annotated[list[str], Merge.append] = []


async def add(state):
    return {"n": state.n + 1}


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    return tmp_path / "runs.db" if request.param == "sqlite" else None


class Stall:
    """A node that waits until it is released."""

    def __init__(self):
        self.started, self.released = asyncio.Event(), asyncio.Event()

    async def __call__(self, state):
        self.started.set()
        await self.released.wait()
        return {"log": "stall"}


async def test_sync_nodes_get_as_many_threads_as_there_are_nodes():
    barrier = threading.Barrier(40, timeout=30)

    def meet(state):
        barrier.wait()

    flow = siblings(State, **{f"b{i}": meet for i in range(40)})
    assert (await FlowRunner(flow).run()).steps == 2


async def test_the_cap_covers_sub_flows_and_a_waiting_parent_holds_no_slot():
    running, most = [], []

    async def work(state):
        running.append(1)
        most.append(len(running))
        await asyncio.sleep(0.002)
        running.pop()

    child = SubFlow(siblings(State, a=work, b=work), input=lambda *_: {}, output=lambda state: None)
    flow = siblings(State, one=child, many=Map(lambda state: range(3), child), plain=work)
    for cap in (1, 2):
        await FlowRunner(flow, concurrency=cap).run()
        assert max(most) == cap


async def test_cancel_keeps_finished_siblings_and_the_run_can_go_on(store):
    stall, quick = Stall(), []

    async def sibling(state):
        quick.append(1)
        return {"log": "quick"}

    runner = FlowRunner(siblings(State, a=sibling, b=stall), store=store)
    run_id = await runner.start()
    await stall.started.wait()
    assert (await runner.get(run_id)).status == "running"
    with pytest.raises(ResumeError, match="already running"):
        await runner.resume(run_id)
    assert (await runner.cancel(run_id)).status == "canceled"
    stall.released.set()
    assert ((await runner.resume(run_id)).state.log, quick) == (["quick", "stall"], [1])


async def test_another_runner_can_cancel_through_the_store(tmp_path):
    stall = Stall()
    owner, other = (FlowRunner(chain(State, stall), store=tmp_path / "runs.db") for _ in range(2))
    running = asyncio.create_task(owner.run(run_id="r1"))
    await stall.started.wait()
    assert (await other.cancel("r1")).status == (await running).status == "canceled"


async def test_cancelling_the_callers_task_cancels_the_run(store):
    stall = Stall()
    runner = FlowRunner(chain(State, add, stall), store=store)
    task = asyncio.create_task(runner.run(run_id="r1"))
    await stall.started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    result = await runner.get("r1")
    assert (result.status, result.state.n) == ("canceled", 1)


async def test_a_loop_that_never_waits_can_still_be_stopped():
    flow = Flow("flow", State)
    flow.node("a", add)
    flow.route("a", lambda state: "a", ["a", END], max_loops=UNBOUNDED)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(FlowRunner(flow, max_steps=10**9).run(), 0.05)


async def test_a_node_that_raises_cancelled_error_has_failed():
    async def odd(state):
        raise asyncio.CancelledError

    with pytest.raises(FlowError, match="CancelledError"):
        await FlowRunner(chain(State, odd)).run()


async def test_cancel_withdraws_pending_requests(store):
    runner = FlowRunner(chain(State, add, pause=True), store=store)
    paused = await runner.run()
    assert (await runner.cancel(paused.run_id)).pending == []
    with pytest.raises(ResumeError, match="not pending"):
        await runner.resume(paused.run_id, {paused.pending[0].id: Approve()})


async def test_leaving_a_stream_cancels_the_run_and_a_failing_listener_does_not(store):
    runner = FlowRunner(chain(State, add, Stall()), store=store, listeners=[lambda event: 1 / 0])
    async with aclosing(runner.stream(run_id="r1")) as events:
        async for event in events:
            if (event.type, event.node) == ("node.started", "n1"):
                break
    result = await runner.get("r1")
    assert (result.status, result.state.n) == ("canceled", 1)


async def test_a_stream_ends_with_the_result_and_carries_progress_from_threads(store):
    runner = FlowRunner(
        chain(State, lambda state, ctx: ctx.progress("half"), pause=True), store=store
    )
    async for event in runner.stream():
        if event.result:
            replies = {event.result.pending[0].id: Approve()}
            events = [e async for e in runner.stream_resume(event.result.checkpoint, replies)]
    assert [event.type for event in events] == [
        "run.started", "node.started", "progress", "node.finished", "step.merged", "run.finished",
    ]  # fmt: skip
    assert (events[2].data, events[-1].result.status) == ("half", "done")


async def test_a_checkpoint_round_trips_and_goes_stale(store):
    runner = FlowRunner(chain(State, add, add, pause=True), store=store)
    first = await runner.run()
    checkpoint = FlowCheckpoint.from_json(first.checkpoint.to_json())
    second = await runner.resume(checkpoint, {first.pending[0].id: Approve()})
    with pytest.raises(ResumeError, match="stale"):
        await runner.resume(checkpoint, {second.pending[0].id: Approve()})


async def test_a_run_id_is_used_once(store):
    runner = FlowRunner(chain(State, add), store=store)
    await runner.run(run_id="r1")
    with pytest.raises(UsageError, match="already a run"):
        await runner.run({"n": 5}, run_id="r1")
    assert (await runner.get("r1")).state.n == 1


async def test_a_thread_remembers_and_takes_one_run_at_a_time(store):
    flow = Flow("flow", State, remember=["log"])
    flow.node("a", add, pause=True)
    flow.edge("a", END)
    runner = FlowRunner(flow, store=store)

    async def turn(text, thread="t"):
        paused = await runner.run({"log": text}, thread=thread)
        return (await runner.resume(paused.run_id, {paused.pending[0].id: Approve()})).state

    assert await turn("one") == State(n=1, log=["one"])
    abandoned = await runner.run({"log": ["canceled"]}, thread="t")
    with pytest.raises(ThreadBusy, match=abandoned.run_id):
        await runner.run(thread="t")
    assert await turn(["else"], "other") == State(n=1, log=["else"])
    await runner.cancel(abandoned.run_id)
    assert await turn("two") == State(n=1, log=["one", "canceled", "two"])
    with pytest.raises(ResumeError, match="moved on"):
        await runner.resume(abandoned.run_id)


async def test_a_changed_flow_is_refused_and_force_goes_on_only_if_it_fits(tmp_path):
    def runner(*nodes, **fields):
        flow = chain(create_model("State", **fields), *nodes, pause=True)
        return FlowRunner(flow, store=tmp_path / "runs.db")

    paused = await runner(add, n=(int, 1), old=(str, "")).run()
    replies = {paused.pending[0].id: Approve()}
    changed = runner(add, add, n=(float, 0), new=(str, "fresh"))
    with pytest.raises(ResumeError, match=r"field 'old' was removed.*node 'n1' was added"):
        await changed.resume(paused.run_id, replies)
    with pytest.raises(ResumeError, match="no longer fits"):
        await runner(add, n=(list, [])).resume(paused.run_id, replies, force=True)
    again = await changed.resume(paused.run_id, replies, force=True)
    result = await changed.resume(again.run_id, {again.pending[0].id: Approve()})
    assert result.state.model_dump() == {"n": 3.0, "new": "fresh"}


async def test_memory_keeps_only_recent_finished_runs(monkeypatch):
    monkeypatch.setattr(base, "KEPT_IN_MEMORY", 2)
    runner = FlowRunner(chain(State, add))
    ids = [(await runner.run()).run_id for _ in range(3)]
    assert (await runner.get(ids[1])).status == "done"
    with pytest.raises(UnknownRun):
        await runner.get(ids[0])
    gone = weakref.ref(runner)
    del runner
    gc.collect()
    assert gone() is None


async def test_run_sync_works_beside_a_running_loop():
    assert FlowRunner(chain(State, add)).run_sync({"n": 1}).state.n == 2


async def test_two_items_of_a_node_do_not_wait_for_each_others_slot():
    slots = asyncio.Semaphore(1)
    slot = Slot(slots)
    async with slots:
        both = asyncio.gather(slot.acquire(), slot.acquire())
        await asyncio.sleep(0)
    await asyncio.wait_for(both, 10)
    slot.release()
    assert not slots.locked()
