import asyncio
import itertools
import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

import httpx2
import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr
from support.flows import chain

from flowc import (
    END,
    Answer,
    ApprovalDenied,
    Approve,
    Deny,
    Executor,
    Flow,
    FlowError,
    FlowRunner,
    Map,
    ResumeError,
    Tool,
    tool,
)
from flowc.engine import Options, Run


class State(BaseModel):
    out: Any = None


class Refusal(Exception):
    def __init__(self, *, code):
        super().__init__(f"refused with {code}")
        self.code = code


@pytest.fixture
def ran():
    return Counter()


@pytest.fixture
def send(ran):
    @tool
    async def send(text: str, delay: float = 0):
        await asyncio.sleep(delay)
        ran[text] += 1
        if text.startswith("flaky") and ran[text] == 1:
            raise Refusal(code=503)
        return text

    return send


def runner_of(body, node=None, **options):
    async def run(state, ctx):
        return {"out": await body(ctx)}

    return FlowRunner(chain(State, run, **node or {}), **options)


async def answer(runner, result, *replies):
    pairs = zip(result.pending, replies, strict=False)
    return await runner.resume(
        result.run_id, {request.id: reply for request, reply in pairs if reply}
    )


async def failed(work):
    with pytest.raises(FlowError) as raised:
        await work
    return raised.value


async def by_gather(*work):
    return await asyncio.gather(*work)


async def by_task_group(*work):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(part) for part in work]
    return [task.result() for task in tasks]


@pytest.mark.parametrize("together", [by_gather, by_task_group])
async def test_parallel_questions_pause_together_and_calls_beside_them_finish(together, send, ran):
    async def body(ctx):
        return await together(
            ctx.ask("a?", int), ctx.call(send, text="x", delay=0.02), ctx.ask("b?")
        )

    runner = runner_of(body)
    first = await runner.run()
    assert ([r.question for r in first.pending], ran) == (["a?", "b?"], {"x": 1})
    second = await answer(runner, first, None, Answer("two"))
    assert second.pending == first.pending[:1]
    assert ((await answer(runner, second, Answer("1"))).state.out, ran) == (
        [1, "x", "two"],
        {"x": 1},
    )


async def test_a_branch_that_is_between_calls_is_waited_for(send, ran):
    async def slow_branch(ctx):
        await ctx.call(send, text="x")
        await asyncio.sleep(0.02)
        return await ctx.ask("slow?")

    runner = runner_of(lambda ctx: by_gather(ctx.ask("quick?"), slow_branch(ctx)))
    result = await answer(runner, await runner.run(), None, Answer("s"))
    assert ((await answer(runner, result, Answer("q"))).state.out, ran) == (["q", "s"], {"x": 1})


async def test_a_swallowed_pause_still_pauses_and_nothing_runs_on_the_missing_answer(send, ran):
    async def body(ctx):
        (name,) = await asyncio.gather(ctx.ask("name?"), return_exceptions=True)
        try:
            return await ctx.call(send, text=str(name))
        except BaseException:
            return "swallowed"

    runner = runner_of(body)
    result = await runner.run()
    assert (result.status, ran) == ("paused", {})
    assert (await answer(runner, result, Answer("ada"))).state.out == "ada"


async def test_caught_errors_and_denials_replay_as_themselves(send, ran):
    guarded = tool(send.fn, name="guarded", confirm=True)

    async def body(ctx):
        seen = []
        try:
            await ctx.call(send, text="flaky")
        except Refusal as error:
            seen.append([str(error), error.code])
        try:
            await ctx.call(guarded, text="never")
        except ApprovalDenied as error:
            seen.append(error.reason)
        return [*seen, await ctx.ask("last?")]

    runner = runner_of(body)
    result = await answer(runner, await answer(runner, await runner.run(), Deny("no")), Answer("a"))
    assert (result.state.out, ran) == ([["refused with 503", 503], "no", "a"], {"flaky": 1})
    assert [entry.outcome for entry in result.ledger] == ["failed", "denied"]


async def test_a_call_whose_error_failed_the_node_runs_again_and_its_approval_stands(send, ran):
    guarded = tool(send.fn, name="guarded", confirm=True, once_per_run=True)

    async def body(ctx):
        await ctx.call(send, text="before")
        try:
            return await ctx.call(guarded, text="flaky")
        except Refusal:
            await ctx.call(send, text="apology")
            raise

    runner = runner_of(body)
    error = await failed(answer(runner, await runner.run(), Approve()))
    assert isinstance(error.__cause__, Refusal)
    result = await runner.resume(error.result.run_id)
    assert (result.state.out, ran) == ("flaky", {"before": 1, "flaky": 2, "apology": 1})


async def test_one_resume_repeats_all_calls_that_failed_together(send, ran):
    runner = runner_of(
        lambda ctx: by_gather(*(ctx.call(send, text=t) for t in ("flaky1", "flaky2", "x")))
    )
    result = await runner.resume((await failed(runner.run())).result.run_id)
    assert (result.status, ran) == ("done", {"flaky1": 2, "flaky2": 2, "x": 1})


async def test_a_retry_asks_a_model_again_only_after_the_last_tool_call(send, ran):
    replies = iter(["acted on", "bad", "good"])
    model = Tool(lambda: next(replies), name="model", kind="model")

    async def body(ctx):
        await ctx.call(send, text=await ctx.call(model))
        assert await ctx.call(model) == "good"
        return ctx.attempt

    result = await runner_of(body, {"retries": 1, "backoff": 0}).run()
    assert (result.state.out, ran) == (2, {"acted on": 1})


@pytest.mark.parametrize("journaled", [True, False])
async def test_a_value_that_varies_needs_once(journaled, send):
    numbers = itertools.count()

    async def body(ctx):
        number = await ctx.once("number", numbers.__next__) if journaled else next(numbers)
        return [await ctx.call(send, text=str(number)), await ctx.ask("go?")]

    runner = runner_of(body)
    resumed = answer(runner, await runner.run(), Answer("yes"))
    if journaled:
        assert (await resumed).state.out == ["0", "yes"]
    else:
        error = await failed(resumed)
        assert (error.kind, "ctx.once" in str(error), "'send'" in str(error)) == (
            "replay",
            True,
            True,
        )


async def test_a_map_whose_items_vary_does_not_mix_results_up():
    orders = iter([[1, 2], [2, 1]])

    async def work(item, state, ctx):
        return await ctx.ask("?") if item == 2 else item

    runner = FlowRunner(chain(State, Map(lambda state: next(orders), work, into="out")))
    assert (await failed(answer(runner, await runner.run(), Answer("a")))).kind == "replay"


async def test_a_missing_await_fails_the_node(send):
    async def body(ctx):
        ctx.call(send, text="lost")

    assert "Put `await` before it" in str(await failed(runner_of(body).run()))


async def test_the_idempotency_key_is_stable_for_a_call_and_differs_between_calls():
    keys = []

    @tool(retries=1, backoff=0)
    def charge(ctx):
        keys.append(ctx.idempotency_key)
        assert len(keys) > 1

    result = await runner_of(lambda ctx: by_gather(ctx.call(charge))).run()
    assert keys == [f"{result.run_id}:{result.ledger[0].call_id}"] * 2
    await runner_of(lambda ctx: by_gather(ctx.call(charge), ctx.call(charge))).run()
    assert len(set(keys)) == 3


class Order(BaseModel):
    amount: int = Field(gt=0)


def even(number):
    assert number % 2 == 0
    return number


@pytest.mark.parametrize(
    ("hint", "bad", "good", "value"),
    [
        (int, "x", "3", 3),
        (Literal["a", "b"] | None, "c", None, None),
        (list[Order], [{"amount": 0}], [{"amount": 1}], [Order(amount=1)]),
        (tuple[int, ...], ["x"], [1], (1,)),
        (Annotated[int, Field(lt=5)], 5, 4, 4),
        (Annotated[int, AfterValidator(even)], 3, 4, 4),
    ],
)
async def test_an_invalid_answer_leaves_the_run_as_it_was(hint, bad, good, value):
    runner = runner_of(lambda ctx: ctx.ask("?", hint))
    paused = await runner.run()
    (request,) = paused.pending
    for reply in (Answer(bad), Approve(), good):
        with pytest.raises(ResumeError, match="Invalid answer"):
            await runner.resume(paused.checkpoint, {request.id: reply})
    assert (await runner.get(paused.run_id)).pending == paused.pending
    assert (await runner.resume(paused.checkpoint, {request.id: Answer(good)})).state.out == value


async def test_the_port_decides_gates_and_calls_once_each(send):
    asked, guarded = [], tool(send.fn, confirm=True)

    async def port(request):
        asked.append(request.tool)
        return Approve({"text": "edited"} if request.kind == "tool" else {})

    async def body(ctx):
        return [await ctx.call(guarded, text="x"), await ctx.ask("?")]

    runner = runner_of(body, {"pause": True}, executor=Executor(approval=port))
    result = await answer(runner, await runner.run(), Answer("a"))
    assert (result.state.out, asked) == (["edited", "a"], ["node:flow.n0", "send"])


@pytest.mark.parametrize(
    ("fail", "base"),
    [
        (lambda: Order(amount=0), ValueError),
        (lambda: Path("no such file").stat(), FileNotFoundError),
        (lambda: {}["key"], KeyError),
        (lambda: json.loads("{"), json.JSONDecodeError),
        (lambda: b"\xff".decode(), UnicodeDecodeError),
    ],
)
async def test_a_replayed_error_reads_as_the_real_one_did(fail, base):
    seen = []

    async def body(ctx):
        try:
            await ctx.call(fail)
        except base as error:
            seen.append(f"{type(error).__name__}: {error}")
        return await ctx.ask("?")

    runner = runner_of(body)
    await answer(runner, await runner.run(), Answer("a"))
    assert seen == seen[:1] * 2 != []


def payer(paid, who):
    @tool(confirm=True)
    async def pay(amount: int):
        paid.append(who)

    return pay


async def test_two_tools_with_one_name_are_matched_by_the_order_of_the_code_or_refused():
    paid = []
    first, second = payer(paid, "first"), payer(paid, "second")
    runner = runner_of(lambda ctx: by_gather(*(ctx.call(pay, amount=5) for pay in (first, second))))
    await answer(runner, await runner.run(), None, Approve())
    assert paid == ["second"]

    async def branch(ctx, pay):
        return await ctx.call(pay, amount=5)

    racing = runner_of(lambda ctx: by_gather(branch(ctx, first), branch(ctx, second)))
    assert "own name=" in str(await failed(racing.run()))
    alike = runner_of(lambda ctx: by_gather(branch(ctx, first), branch(ctx, first)))
    assert len((await alike.run()).pending) == 2


async def test_a_denial_inside_a_task_group_denies_the_run():
    runner = runner_of(lambda ctx: by_task_group(ctx.call(payer([], ""), amount=1)))
    assert (await answer(runner, await runner.run(), Deny("no"))).reason == "no"


async def test_a_replayed_error_keeps_a_responses_status():
    def fetch():
        request = httpx2.Request("GET", "http://127.0.0.1/")
        httpx2.Response(404, request=request).raise_for_status()

    async def body(ctx):
        try:
            await ctx.call(fetch)
        except httpx2.HTTPStatusError as error:
            return [error.response.status_code, await ctx.ask("?")]

    runner = runner_of(body)
    assert (await answer(runner, await runner.run(), Answer("a"))).state.out == [404, "a"]


async def test_an_answer_that_its_validator_refuses_takes_the_others_with_it():
    paid, hint = [], Annotated[int, AfterValidator(even)]
    pay = payer(paid, "shop")
    runner = runner_of(lambda ctx: by_gather(ctx.ask("?", hint), ctx.call(pay, amount=1)))
    paused = await runner.run()
    with pytest.raises(ResumeError):
        await answer(runner, paused, Answer(3), Approve())
    assert paid == []
    assert (await answer(runner, paused, Answer(4), Approve())).status == "done"


async def test_a_timeout_does_not_count_the_wait_for_the_port():
    async def slow_port(request):
        await asyncio.sleep(0.7)
        return Approve()

    async def body(ctx):
        await ctx.call(payer(paid, "shop"), amount=1)
        await asyncio.Event().wait()

    paid, executor = [], Executor(approval=slow_port)
    error = await failed(runner_of(body, {"timeout": 0.5}, executor=executor).run())
    assert (error.kind, paid) == ("timeout", ["shop"])


async def test_a_secrets_bare_value_is_masked_in_requests_events_and_errors():
    @tool(confirm=True)
    def login(headers: dict):
        raise ValueError(f"bad header {headers['key']!r}")

    events, deps = [], {"key": SecretStr("hunter22\n")}
    runner = runner_of(
        lambda ctx: ctx.call(login, headers={"key": ctx.deps["key"].get_secret_value()}),
        deps=deps,
        listeners=[events.append],
    )
    paused = await runner.run()
    error = await failed(answer(runner, paused, Approve()))
    assert "bad header" in str(error)
    assert "hunter22" not in repr([paused, events, error])


async def test_a_sync_function_may_return_a_call_but_not_make_a_guarded_one_itself():
    paid = []
    pay = payer(paid, "shop")
    paused = await FlowRunner(chain(State, lambda state, ctx: ctx.call(pay, amount=1))).run()
    error = await failed(FlowRunner(chain(State, lambda state: pay(1))).run())
    assert (paused.status, "ctx.call(pay" in str(error), paid) == ("paused", True, [])
    await pay(1)
    assert paid == ["shop"]


async def test_a_result_whose_write_was_cut_off_is_stored_before_a_retry_sees_it():
    happened = []

    async def save():
        if not happened:
            happened.append("cut off")
            await asyncio.Event().wait()
        happened.append("saved")

    async def node(state, ctx):
        happened.append(await ctx.once("value", lambda: "seen"))

    class Empty(BaseModel):
        pass

    flow = Flow("cut", Empty)
    flow.node("node", node, timeout=0.05, retries=20, backoff=0)
    flow.edge("node", END)
    run = Run.begin(flow.validate(), Options(), None)
    run.session.save = save
    await run.drive()
    assert happened[:3] == ["cut off", "saved", "seen"]
