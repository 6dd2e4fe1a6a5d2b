import asyncio
import threading
from contextlib import aclosing
from functools import partial
from typing import Annotated

import pytest
from pydantic import Field, SecretStr

from flowc import (
    Answer,
    ApprovalDenied,
    ApprovalPending,
    Approve,
    Cache,
    CallLimitExceeded,
    Clock,
    Deny,
    Executor,
    InvalidArguments,
    Step,
    TimedOut,
    UsageError,
    tool,
)
from flowc.tools import retry


class FakeClock(Clock):
    def __init__(self):
        self.time, self.sleeps = 0.0, []

    def now(self):
        return self.time

    async def sleep(self, seconds):
        self.sleeps.append(seconds)
        self.time += seconds

    def random(self):
        return 0.5


@tool
async def echo(value: int) -> int:
    if value < 0:
        raise ValueError(value)
    return value


def outcomes(executor):
    return [entry.outcome for entry in executor.ledger]


async def test_the_pipeline_runs_in_order():
    order = []

    @tool(confirm=True, cache=True, cost=0.5)
    def work(n: int) -> list:
        order.append("tool")
        return [n]

    def after(call, result):
        order.append("after")
        result.append("seen")

    executor = Executor(
        [work],
        before_tool=lambda call: order.append(("before", call.args)),
        approval=lambda request: order.append("port") or Approve(),
        after_tool=after,
        listeners=[lambda event: order.append(event.type)],
    )
    assert (
        await executor.run("work", n="1") == await executor.run_spec(work, {"n": 1}) == [1, "seen"]
    )
    start = ["tool.started", ("before", {"n": 1}), "port"]
    assert order == [*start, "tool", "after", "tool.finished", *start, "after", "tool.finished"]
    assert [(e.tool, e.outcome, e.attempts, e.cost) for e in executor.ledger] == [
        ("work", "ok", 1, 0.5),
        ("work", "cached", 0, 0),
    ]


async def test_a_hook_answers_in_the_tools_place():
    executor = Executor([echo], before_tool=lambda call: Answer(None) if call.args["value"] else 7)
    assert [await executor.run("echo", value=v) for v in (0, -1)] == [7, None]
    assert outcomes(executor) == ["answered", "answered"]


async def test_arguments_follow_the_type_hints():
    @tool
    def search(query: str, limit: Annotated[int, Field(gt=0)] = 3, page: int = Field(1, ge=1)):
        return query, limit, page

    executor = Executor([search])
    assert await executor.run("search", query="a") == ("a", 3, 1)
    with pytest.raises(InvalidArguments, match="limit: Input should be greater than 0"):
        await executor.run("search", query="a", limit=0)
    with pytest.raises(InvalidArguments, match="Did you mean 'query'"):
        await executor.run("search", qery="a")
    with pytest.raises(UsageError, match="Did you mean 'search'"):
        await executor.run("serch")
    assert search.json_schema()["required"] == ["query"]


async def test_guards_count_only_calls_that_could_run():
    once = tool(echo.fn, name="once", once_per_run=True)
    executor = Executor([once, echo], max_calls=2)
    calls = [("once", {}), *[("once", {"value": 1})] * 2, *[("echo", {"value": 1})] * 2]
    results = await executor.run_many(calls, concurrency=1, return_errors=True)
    assert list(map(type, results)) == [
        InvalidArguments,
        int,
        CallLimitExceeded,
        int,
        CallLimitExceeded,
    ]
    assert outcomes(executor) == ["invalid", "ok", "refused", "ok", "refused"]


@pytest.mark.parametrize("confirm", [lambda value: value > 5, lambda args: args["value"] > 5])
async def test_approval(confirm):
    guarded = tool(echo.fn, confirm=confirm, retries=3)
    assert await Executor().run_spec(guarded, value=5) == 5
    with pytest.raises(ApprovalPending):
        await Executor().run_spec(guarded, value=6)
    assert (
        await Executor(approval=lambda _: Approve({"value": "2"})).run_spec(guarded, value=6) == 2
    )
    with pytest.raises(InvalidArguments):
        await Executor(approval=lambda _: Approve({"value": "x"})).run_spec(guarded, value=6)
    with pytest.raises(TypeError, match="Return Approve"):
        await Executor(approval=lambda _: True).run_spec(guarded, value=6)
    denying = Executor(approval=lambda _: Deny("too much"))
    with pytest.raises(ApprovalDenied, match="too much"):
        await denying.run_spec(guarded, value=6)
    assert [(entry.outcome, entry.attempts) for entry in denying.ledger] == [("denied", 0)]


async def test_the_cache_is_bounded_expires_and_tells_secrets_apart():
    clock = FakeClock()
    cached = tool(lambda key: 1, cache=Cache(ttl=10, size=2))
    executor = Executor(clock=clock)
    for key in ("a", "a", SecretStr("x"), SecretStr("y"), SecretStr("y"), "a"):
        await executor.run_spec(cached, key=key)
    clock.time = 11
    await executor.run_spec(cached, key="a")
    assert outcomes(executor) == ["ok", "cached", "ok", "ok", "cached", "ok", "ok"]


async def test_retries_back_off_with_jitter_and_honour_retry_after():
    errors = [OSError(), OSError(), OSError()]
    errors[2].retry_after = 9

    @tool(retries=3, backoff=1)
    async def flaky(ctx):
        if errors:
            raise errors.pop(0)
        return ctx.attempt

    clock = FakeClock()
    assert await Executor(clock=clock).run_spec(flaky) == 4
    assert clock.sleeps == [0.75, 1.5, 9]


@pytest.mark.parametrize("name", ["CancelledError", "GraphBubbleUp"])
async def test_control_flow_is_never_retried(name):
    from langgraph.errors import GraphBubbleUp

    error, calls = (
        {"CancelledError": asyncio.CancelledError, "GraphBubbleUp": GraphBubbleUp}[name],
        [],
    )

    @tool(retries=3)
    async def stops():
        calls.append(1)
        raise error

    with pytest.raises(error):
        await Executor().run_spec(stops)
    assert calls == [1]


@pytest.mark.parametrize("ends", [True, False])
async def test_a_timed_out_thread_is_neither_overlapped_nor_repeated(ends, monkeypatch):
    monkeypatch.setattr(retry, "THREAD_GRACE", 30 if ends else 0.05)
    release, log = threading.Event(), []

    @tool(retries=1, timeout=0.3)
    def slow(ctx):
        log.append(f"start {ctx.attempt}")
        release.wait(0.5 if ends and ctx.attempt == 1 else 0 if ends else 30)
        log.append(f"end {ctx.attempt}")

    executor = Executor(clock=FakeClock())
    (result,) = await executor.run_many([(slow, {})], return_errors=True)
    assert log == (["start 1", "end 1"] if ends else ["start 1"])
    assert (isinstance(result, TimedOut), outcomes(executor)) == (
        not ends,
        ["ok" if ends else "timeout"],
    )
    release.set()


async def test_run_many_keeps_order_caps_concurrency_and_raises_the_first_error_itself():
    running, most = set(), []

    @tool
    async def slow(value: int):
        running.add(value)
        most.append(len(running))
        await asyncio.sleep(0.001 * (9 - abs(value)))
        running.remove(value)
        return await echo(value)

    executor = Executor([slow])
    assert await executor.run_many([("slow", {"value": v}) for v in range(9)], 3) == list(range(9))
    assert max(most) == 3
    with pytest.raises(ValueError, match="-1"):
        await executor.run_many([("slow", {"value": v}) for v in (-1, -8, 2)])
    assert len(executor.ledger) == 12


async def test_as_completed_yields_early_results_and_cancels_on_close():
    stopped = asyncio.Event()

    @tool
    async def forever():
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    async with aclosing(Executor().as_completed([(forever, {}), (echo, {"value": 4})])) as results:
        assert await anext(results) == (1, 4)
    assert stopped.is_set()


async def test_run_plan_passes_results_on_and_skips_dependents_of_a_failure():
    results = await Executor([echo]).run_plan(
        [
            Step("sum", "echo", lambda done: {"value": done["a"] + done["b"]}, ["a", "b"]),
            Step("a", "echo", {"value": 1}),
            Step("b", "echo", {"value": 2}),
            Step("bad", "echo", {"value": -1}),
            Step("after", "echo", {"value": 1}, ["bad", "a"]),
            Step("later", "echo", {"value": 1}, ["after"]),
        ]
    )
    assert [r.status for r in results.values()] == ["done"] * 3 + ["failed", "skipped", "skipped"]
    assert (results["sum"].value, type(results["bad"].error)) == (3, ValueError)


@pytest.mark.parametrize(("needs", "message"), [(["c"], "cycle"), (["x"], "unknown step")])
async def test_a_bad_plan_is_rejected_before_anything_runs(needs, message):
    executor, one = Executor([echo]), {"value": 1}
    steps = [Step("a", "echo", one), Step("b", "echo", one, needs), Step("c", "echo", one, ["b"])]
    with pytest.raises(UsageError, match=message):
        await executor.run_plan(steps)
    assert executor.ledger == []


async def test_parallel_gives_other_work_retries_and_timeouts():
    executor, tries = Executor(clock=FakeClock()), iter([0, 1])
    assert await executor.parallel(lambda: 1 / next(tries), lambda: echo(2), retries=1) == [1, 2]
    with pytest.raises(TimedOut):
        await executor.parallel(asyncio.Event().wait, timeout=0.01)
    assert executor.ledger == []


@pytest.mark.parametrize(
    "confirm", [lambda place: place == "prod", lambda place: "prod" in place, lambda n: n > 1]
)
async def test_a_misspelt_argument_in_confirm_never_skips_approval(confirm):
    with pytest.raises(UsageError, match="Use env"):
        await Executor().run_spec(tool(lambda env: env, confirm=confirm), env="prod")


async def test_confirm_may_have_defaults_of_its_own():
    guarded = tool(echo.fn, confirm=lambda value, limit=5: value > limit)
    assert await Executor().run_spec(guarded, value=5) == 5


async def test_methods_and_partials_keep_what_they_are_bound_to():
    class Shop:
        rate = 3

        @tool
        def price(self, count: int):
            return self.rate * count

    assert await Executor().run_spec(Shop().price, count="2") == 6
    send = tool(partial(lambda to, text: (to, text), to="desk"))
    assert await Executor().run_spec(send, text="hi") == ("desk", "hi")
    with pytest.raises(InvalidArguments):
        await Executor().run_spec(send, text="hi", to="another")
