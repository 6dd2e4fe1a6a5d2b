"""Pauses and replays of nodes that start tasks in the ways that real programs do."""

import asyncio
import gc
from typing import Annotated, Any

import anyio
import pytest
from pydantic import AfterValidator, BaseModel, model_validator
from support.flows import chain, siblings

from flowc import END, Answer, Approve, Flow, FlowRunner, Map, ResumeError, SubFlow, tool


class State(BaseModel):
    out: Any = None


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(confirm=True)
    async def pay(n: int) -> int:
        paid.append(n)
        return 10 * n

    return pay


async def approving_all(node):
    """The final state's `out`, and how many requests each pause had."""
    runner, pauses = FlowRunner(chain(State, node)), []
    result = await asyncio.wait_for(runner.run(), 30)
    while result.pending:
        pauses.append(len(result.pending))
        replies = {request.id: Approve() for request in result.pending}
        result = await asyncio.wait_for(runner.resume(result.run_id, replies), 30)
    return result.state.out, pauses


async def test_an_anyio_task_group(pay, paid):
    async def node(state, ctx):
        async def branch(n):
            await anyio.sleep(0.05 * n)
            out[n] = await ctx.call(pay, n=n)

        out = {}
        async with anyio.create_task_group() as group:
            for n in (2, 1):
                group.start_soon(branch, n)
        return {"out": out}

    assert (await approving_all(node), sorted(paid)) == (({1: 10, 2: 20}, [2]), [1, 2])


async def test_a_semaphore_lets_through_as_many_requests_as_it_has_places(pay, paid):
    async def node(state, ctx):
        async def branch(n):
            async with places:
                return await ctx.call(pay, n=n)

        places = asyncio.Semaphore(2)
        return {"out": await asyncio.gather(*map(branch, [1, 2, 3]))}

    assert (await approving_all(node), paid) == (([10, 20, 30], [2, 1]), [1, 2, 3])


async def test_calls_that_follow_a_locked_branch_are_waited_for(pay, paid):
    async def hold(lock):
        async with lock:
            await asyncio.sleep(0.1)

    async def mail(n):
        paid.append(-n)

    async def node(state, ctx):
        async def locked():
            async with lock:
                await ctx.call(mail, n=1)

        async def mailing():
            await asyncio.gather(hold(lock), locked())
            await ctx.call(mail, n=2)

        async def paying():
            await asyncio.sleep(0 if paid else 0.3)
            await ctx.call(pay, n=3)

        lock = asyncio.Lock()
        await asyncio.gather(mailing(), paying())

    assert (await approving_all(node), paid) == ((None, [1]), [-1, -2, 3])


async def test_workers_that_share_a_queue(pay, paid, caplog):
    async def node(state, ctx):
        async def work():
            while True:
                n = await queue.get()
                out[n] = await ctx.call(pay, n=n)
                queue.task_done()

        queue, out = asyncio.Queue(), {}
        workers = [asyncio.create_task(work()) for _ in range(2)]
        for n in (1, 2, 3):
            queue.put_nowait(n)
        await queue.join()
        for worker in workers:
            worker.cancel()
        return {"out": out}

    assert (await approving_all(node), paid) == (({1: 10, 2: 20, 3: 30}, [2, 1]), [1, 2, 3])
    gc.collect()
    assert not caplog.records


async def test_the_loops_own_task_factory_is_used_and_put_back(pay):
    def factory(loop, coroutine, **options):
        made.append(coroutine.__name__)
        return asyncio.Task(coroutine, loop=loop, **options)

    async def node(state, ctx):
        async def branch():
            return await ctx.call(pay, n=1)

        return {"out": await asyncio.create_task(branch())}

    made, loop = [], asyncio.get_running_loop()
    loop.set_task_factory(factory)
    assert await approving_all(node) == (10, [1])
    assert (made.count("branch"), loop.get_task_factory()) == (2, factory)


def small(n):
    if n > 9:
        raise ValueError("it is too big")
    return n


class Range(BaseModel):
    low: int = 0
    high: int = 5

    @model_validator(mode="after")
    def ordered(self):
        if self.low > self.high:
            raise ValueError("it is too big")
        return self


@tool(confirm=True)
def order(low: Annotated[int, AfterValidator(small)]) -> None: ...


async def ordering(state, ctx):
    await ctx.call(order, low=1)


async def asking(state, ctx):
    await ctx.ask("How low?", Annotated[int, AfterValidator(small)])


def gated_child():
    child = Flow("child", Range)
    child.node("check", lambda state: None, pause=True)
    child.edge("check", END)
    return SubFlow(child, input=lambda state: {}, output=lambda state: None)


@pytest.mark.parametrize(
    ("checked", "reply"),
    [
        (asking, Answer),
        (ordering, lambda n: Approve(edit={"low": n})),
        (gated_child(), lambda n: Approve(edit={"low": n})),
    ],
    ids=["answer", "tool", "sub-flow"],
)
async def test_a_reply_that_only_its_node_can_check_holds_back_the_others(
    checked, reply, pay, paid, tmp_path
):
    async def paying(state, ctx):
        await ctx.call(pay, n=1)

    async def resume(n):
        async with FlowRunner(flow, store=tmp_path / "runs.db") as runner:
            return await runner.resume("r", {first.id: Approve(), second.id: reply(n)})

    flow = siblings(State, a=paying, b=checked)
    async with FlowRunner(flow, store=tmp_path / "runs.db") as runner:
        first, second = (await runner.run(run_id="r")).pending
    with pytest.raises(ResumeError, match="too big"):
        await resume(10)
    assert paid == []
    assert ((await resume(2)).status, paid) == ("done", [1])


@pytest.mark.parametrize("seconds", [0.01, 1000])
async def test_a_heartbeat_of_any_pace_does_not_hold_up_a_pause(pay, paid, seconds):
    async def node(state, ctx):
        async def beat():
            while True:
                ctx.progress("alive")
                await asyncio.sleep(seconds)

        heart = asyncio.create_task(beat())
        try:
            return {"out": await ctx.call(pay, n=1)}
        finally:
            heart.cancel()

    assert (await approving_all(node), paid) == ((10, [1]), [1])


async def test_a_thread_that_calls_back_into_the_loop(pay, paid):
    async def node(state, ctx):
        def blocking(loop):
            return asyncio.run_coroutine_threadsafe(ctx.call(pay, n=1), loop).result()

        return {"out": await asyncio.to_thread(blocking, asyncio.get_running_loop())}

    assert (await approving_all(node), paid) == ((10, [1]), [1])


async def test_checking_edits_at_a_subflows_gates_does_not_run_their_nodes():
    class Amount(BaseModel):
        n: int = 0

    paid, child, flow = [], Flow("child", Amount), Flow("parent", Amount)
    child.node("pay", lambda state: paid.append(state.n), pause=True)
    child.edge("pay", END)
    each = SubFlow(child, input=lambda item: {"n": item}, output=lambda state: None)
    flow.node("each", Map(lambda state: range(2), each))
    flow.edge("each", END)
    runner = FlowRunner(flow)
    paused = await runner.run()
    await runner.resume(paused.run_id, {r.id: Approve({"n": 5}) for r in paused.pending})
    assert paid == [5, 5]
