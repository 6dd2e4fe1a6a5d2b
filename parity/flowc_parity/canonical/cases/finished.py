"""A tool that has returned does not run again, unless a person says so."""

import asyncio
import time
from collections import OrderedDict
from contextlib import suppress
from typing import Any

from flowc import (
    END,
    Answer,
    Approve,
    Call,
    Context,
    Executor,
    Flow,
    Map,
    SubFlow,
    Tool,
    ToolCall,
    tool,
)
from flowc_parity.canonical.expected import (
    Refused,
    approval,
    canceled,
    done,
    failed,
    paused,
    question,
)
from flowc_parity.canonical.kit import PATIENCE, Broken, Kit, node, until
from flowc_parity.canonical.script import Resume, Run, case

#: A timeout, and how long a tool takes that outlasts it. A retry waits two seconds for its thread.
TIMEOUT, LATE = 0.5, 0.8


def late(kit: Kit, **options: Any) -> Tool[..., Any]:
    def pay() -> int:
        kit.count("pay")
        time.sleep(LATE)
        return 7

    return Tool(pay, backoff=0, **options)


@case(done("(a)", n=7, also="pay", ledger="pay:ok"))
def a_retry_takes_a_result_that_came_after_the_nodes_timeout(kit: Kit) -> Flow[Any]:
    paying = Call(late(kit, once_per_run=True), into="n")
    return kit.flow("a -> END", a=node(paying, timeout=TIMEOUT, retries=2, backoff=0))


@case(done("(a)", n=7, also="pay", ledger="pay:ok"))
def a_retry_takes_a_result_that_came_after_the_tools_timeout(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", a=Call(late(kit, timeout=TIMEOUT, retries=2), into="n"))


@case(done("a", n=7, also="pay", ledger="pay:ok pay:timeout"))
def trying_again_by_hand_takes_the_late_result_too(kit: Kit) -> Flow[Any]:
    pay = late(kit, timeout=TIMEOUT, once_per_run=True)

    async def a(s: Any, ctx: Context) -> Any:
        try:
            return {"n": await ctx.call(pay)}
        except TimeoutError:
            await asyncio.sleep(LATE)
            return {"n": await ctx.call(pay)}

    return kit.flow("a -> END", a=a)


@case(Run(stop="cancel"), canceled("", also="a pay"), Resume(), done("a", n=7, also="a pay"))
def a_resume_takes_the_result_of_a_thread_that_outlived_a_cancel(kit: Kit) -> Flow[Any]:
    @tool
    def pay() -> int:
        kit.count("pay")
        deadline = time.monotonic() + PATIENCE
        while kit.ran["a"] < 2 and time.monotonic() < deadline:  # until the resume
            time.sleep(0.005)
        return 7

    async def a(s: Any, ctx: Context) -> Any:
        async def hang() -> None:
            await until(lambda: kit.ran["pay"])
            await kit.hang()

        return {"n": (await asyncio.gather(ctx.call(pay), hang()))[0]}

    return kit.flow("a -> END", a=a)


@case(done("a", n=7, also="a pay t(1)*2", ledger="pay:ok t:failed t:ok"))
def a_siblings_failure_in_a_task_group_repeats_nothing(kit: Kit) -> Flow[Any]:
    pay, t = late(kit), kit.tool("t", {1: 1})

    async def fail_meanwhile(ctx: Context) -> None:
        await until(lambda: kit.ran["pay"])
        await ctx.call(t, n=1)

    async def a(s: Any, ctx: Context) -> Any:
        async with asyncio.TaskGroup() as group:
            paid = group.create_task(ctx.call(pay))
            group.create_task(fail_meanwhile(ctx))
        return {"n": paid.result()}

    return kit.flow("a -> END", a=node(a, retries=1, backoff=0))


@case(
    paused("", question("f:a:1", "How many?"), also="a hang"),
    Resume(Answer(9)),
    done("a", n=9, also="a hang"),
)
def a_call_that_wait_for_gave_up_is_given_up_again(kit: Kit) -> Flow[Any]:
    @tool
    async def hang() -> int:
        await asyncio.sleep(PATIENCE if kit.count("hang") == 1 else 0)
        return 1

    async def a(s: Any, ctx: Context) -> Any:
        try:
            return {"n": await asyncio.wait_for(ctx.call(hang), 0.3)}
        except TimeoutError:
            return {"n": await ctx.ask("How many?", int)}

    return kit.flow("a -> END", a=a)


@case(
    failed("", "node", "a", also="t(1) audit", ledger="t:ok"),
    Resume(),
    done("(a)", n=11, also="t(1) audit*2", ledger="t:ok"),
)
def a_hook_that_fails_runs_again_without_its_tool(kit: Kit) -> Flow[Any]:
    def audit(call: ToolCall, result: int) -> int:
        kit.count("audit", fails=1)
        return result + 1

    kit.options["executor"] = Executor(after_tool=audit)
    return kit.flow("a -> END", a=Call(kit.tool("t"), args={"n": 1}, into="n"))


def wrong_at_first(kit: Kit, wrong: Any) -> Tool[..., Any]:
    def fetch() -> Any:
        return wrong if kit.count("fetch") == 1 else 5

    return Tool(fetch)


@case(
    failed("", "node", "a", also="fetch", ledger="fetch:ok", says="--rerun f:a:1:fetch-"),
    Resume(),
    failed("", "node", "a", also="fetch", ledger="fetch:ok", says="OrderedDict cannot be stored"),
    Resume(rerun="fetch"),
    done("(a)", n=5, also="fetch*2", ledger="fetch:ok fetch:ok"),
)
def a_result_that_cannot_be_stored_waits_for_a_person(kit: Kit) -> Flow[Any]:
    fetching = Call(wrong_at_first(kit, OrderedDict()), into="n")
    return kit.flow("a -> END", a=node(fetching, retries=2, backoff=0))


@case(
    failed("s", "invalid_update", "a", also="b fetch", says="f:a:1:fetch-"),
    Resume(rerun="fetch"),
    done("s | (a) b", n=5, also="fetch*2"),
)
def a_result_that_does_not_fit_waits_for_a_person(kit: Kit) -> Flow[Any]:
    fetching = Call(wrong_at_first(kit, "oops"), into="n")
    return kit.flow("s -> a b -> END", a=node(fetching, retries=1, backoff=0))


@case(
    failed("", "node", "m", also="t(1) t(2)"),
    Resume(rerun="t"),
    done("(m)", out=[10, 20], also="t(1)*2 t(2)*2"),
)
def a_finished_item_can_be_made_to_call_again(kit: Kit) -> Flow[Any]:
    mapped = Map(lambda s: [1, 2], kit.tool("t", {2: 1}), into="out", concurrency=1)
    return kit.flow("m -> END", m=mapped)


@case(
    failed("(a)", "node", "b", also="t(1) b"),
    Resume(rerun="t"),
    Refused(says="its superstep has merged"),
)
def a_call_of_a_merged_superstep_cannot_run_again(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b -> END", a=Call(kit.tool("t"), args={"n": 1}), b=kit.failing("b"))


@case(done("a", n=20, also="a t(1) t(2)"))
def a_retry_replays_an_error_that_a_tool_has_made_up_for(kit: Kit) -> Flow[Any]:
    t = kit.tool("t", {1: 1})

    async def a(s: Any, ctx: Context) -> Any:
        try:
            paid = await ctx.call(t, n=1)
        except Broken:
            paid = await ctx.call(t, n=2)
        kit.failing("a")(s)
        return {"n": paid}

    return kit.flow("a -> END", a=node(a, retries=1, backoff=0))


@case(Run(stop="kill at once"), Resume(), done("a", n=10, also="a t(1)"))
def a_result_is_stored_before_the_node_sees_it(kit: Kit) -> Flow[Any]:
    t = kit.tool("t")

    async def a(s: Any, ctx: Context) -> Any:
        paid = await ctx.call(t, n=1)
        await kit.hang()
        return {"n": paid}

    return kit.flow("a -> END", a=a)


@case(done("a | b | a", n=7, also="pay", ledger="pay:ok pay:timeout"))
def a_loop_back_to_the_node_takes_the_late_result(kit: Kit) -> Flow[Any]:
    pay = late(kit, timeout=TIMEOUT, once_per_run=True)

    async def a(s: Any, ctx: Context) -> Any:
        try:
            return {"n": await ctx.call(pay)}
        except TimeoutError:
            await asyncio.sleep(LATE)

    flow = kit.flow("a; b -> a", a=a)
    flow.route("a", lambda s: END if s.n else "b", ["b", END], max_loops=2)
    return flow


def trying_twice(kit: Kit, checkout: Any) -> Flow[Any]:
    async def a(s: Any, ctx: Context) -> Any:
        with suppress(Exception):
            await ctx.call(checkout)
        await ctx.call(checkout)

    return kit.flow("a -> END", a=a)


@case(
    paused("", approval("f:a:1:checkout-#-1", "ship", n=2), also="a charge(1) checkout*2"),
    Resume(Approve()),
    done("a", also="a charge(1) checkout*3 ship(2)"),
)
def a_second_try_at_a_tool_that_timed_out_goes_on_from_its_calls(kit: Kit) -> Flow[Any]:
    @tool(timeout=2 * TIMEOUT)
    async def checkout(ctx: Context) -> None:
        await ctx.call(kit.tool("charge"), n=1)
        await asyncio.sleep(PATIENCE if kit.count("checkout") == 1 else 0)
        await ctx.call(kit.tool("ship", confirm=True), n=2)

    return trying_twice(kit, checkout)


@case(done("a", also="charge(1) ship(2)*2"))
def a_second_try_at_a_subflow_goes_on_from_the_call_that_failed(kit: Kit) -> Flow[Any]:
    charge, ship = kit.tool("charge"), kit.tool("ship", {2: 1})
    child = kit.flow(
        "child: x -> y -> END", x=Call(charge, args={"n": 1}), y=Call(ship, args={"n": 2})
    )
    return trying_twice(kit, SubFlow(child))


@case(done("a", also="charge(1)*2 ship(2)*2 refund(1)"))
def a_second_try_starts_afresh_if_the_first_was_undone(kit: Kit) -> Flow[Any]:
    async def checkout(ctx: Context) -> None:
        await ctx.call(kit.tool("charge"), n=1)
        try:
            await ctx.call(kit.tool("ship", {2: 1}), n=2)
        except Broken:
            await ctx.call(kit.tool("refund"), n=1)
            raise

    return trying_twice(kit, checkout)
