"""Parallel branches inside one node."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from flowc import Answer, Approve, Context, Flow, Map, tool
from flowc_parity.canonical.expected import approval, done, failed, paused, question
from flowc_parity.canonical.kit import Broken, Kit, node, until
from flowc_parity.canonical.script import Resume, case

ASKED = question("f:a:1", "Go?")


def overtaking(kit: Kit, work: Callable[[Context, int], Awaitable[Any]]) -> Flow[Any]:
    """Branch 2 does its work first, and branch 1 does on the replay. Then the node asks."""

    async def a(s: Any, ctx: Context) -> Any:
        ended: list[int] = []

        async def branch(n: int) -> Any:
            await until(lambda: ended or n != kit.ran["a"])
            result = await work(ctx, n)
            ended.append(n)
            return result

        results = await asyncio.gather(branch(1), branch(2))
        await ctx.ask("Go?")
        return {"out": results}

    return kit.flow("a -> END", a=a)


@case(
    paused("", ASKED, also="a ref*2 t(12) t(21)"),
    Resume(Answer("")),
    done("a", out=[120, 210], also="a ref*2 t(12) t(21)"),
)
def once_goes_back_to_its_own_branch(kit: Kit) -> Flow[Any]:
    t = kit.tool("t")

    async def work(ctx: Context, n: int) -> Any:
        return await ctx.call(t, n=10 * n + await ctx.once("ref", lambda: kit.count("ref")))

    return overtaking(kit, work)


@case(
    paused("", ASKED, also="a ticket*2"),
    Resume(Answer("")),
    done("a", out=[2, 1], also="a ticket*2"),
)
def an_equal_call_goes_back_to_its_own_branch(kit: Kit) -> Flow[Any]:
    ticket = tool(lambda: kit.count("ticket"), name="ticket")
    return overtaking(kit, lambda ctx, n: ctx.call(ticket))


@case(
    paused("", ASKED, also="a t(1) t(2)"),
    Resume(Answer("")),
    done("a", out=[2, 1], also="a t(1) t(2)"),
)
def calls_replay_in_the_order_that_they_finished(kit: Kit) -> Flow[Any]:
    ended: list[int] = []

    @tool
    async def t(n: int) -> None:
        await until(lambda: ended or n == 2)
        kit.count(f"t({n})")

    async def a(s: Any, ctx: Context) -> Any:
        async def branch(n: int) -> None:
            await ctx.call(t, n=n)
            ended.append(n)

        ended.clear()
        await asyncio.gather(branch(1), branch(2))
        await ctx.ask("Go?")
        return {"out": ended}

    return kit.flow("a -> END", a=a)


@case(failed("", "node", "a", also="a t(1)", says="could not tell apart"))
def equal_calls_of_branches_with_no_place_are_refused(kit: Kit) -> Flow[Any]:
    t = kit.tool("t")

    async def a(s: Any, ctx: Context) -> Any:
        async def branch() -> None:
            await ctx.call(t, n=1)

        await asyncio.gather(asyncio.Task(branch()), asyncio.Task(branch()))

    return kit.flow("a -> END", a=a)


@case(
    paused("", question("f:a:1", "Slow?"), question("f:a:1", "Quick?"), also="a"),
    Resume(Answer("s"), Answer("q")),
    done("a", out=["s", "q"], also="a"),
)
def a_pause_waits_for_a_branch_that_sleeps(kit: Kit) -> Flow[Any]:
    async def a(s: Any, ctx: Context) -> Any:
        async def slow() -> Any:
            await asyncio.sleep(1.2 if kit.ran["a"] == 1 else 0)
            return await ctx.ask("Slow?")

        return {"out": await asyncio.gather(slow(), ctx.ask("Quick?"))}

    return kit.flow("a -> END", a=a)


@case(
    paused("", approval("f:a:1", "t", n=1), also="a"),
    Resume(Approve()),
    paused("", approval("f:a:1", "t", n=2), also="a*2 t(1)"),
    Resume(Approve()),
    done("a", out=[10, 20], also="a*2 t(1) t(2)"),
)
def a_pause_does_not_wait_for_a_branch_behind_a_lock(kit: Kit) -> Flow[Any]:
    t = kit.tool("t", confirm=True)

    async def a(s: Any, ctx: Context) -> Any:
        async def branch(n: int) -> Any:
            async with lock:
                return await ctx.call(t, n=n)

        lock = asyncio.Lock()
        return {"out": await asyncio.gather(branch(1), branch(2))}

    return kit.flow("a -> END", a=a)


async def in_a_group(ctx: Context, t: Any, n: int) -> Any:
    async with asyncio.TaskGroup() as group:
        task = group.create_task(ctx.call(t, n=n))
    return task.result()


@case(done("a | b", also="t(1)", text="caught"))
def an_error_caught_from_a_task_group_cancels_nothing(kit: Kit) -> Flow[Any]:
    t = kit.tool("t", {1: 1})

    async def a(s: Any, ctx: Context) -> Any:
        writes = {}
        try:
            await in_a_group(ctx, t, 1)
        except* Broken:
            writes["text"] = "caught"
        return writes

    return kit.flow("a -> b -> END", a=a)


@case(failed("", "timeout", "a", also="a"))
def a_timeout_after_a_caught_group_error_is_a_timeout(kit: Kit) -> Flow[Any]:
    async def broken() -> None:
        raise Broken

    async def a(s: Any) -> Any:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(broken())
        except* Broken:
            await asyncio.Event().wait()

    return kit.flow("a -> END", a=node(a, timeout=0.2))


@case(done("(m) | b", out=[20], also="t(1) t(2)", log=["item 0: Broken: t(1) broke", "b"]))
def an_items_task_group_error_is_recorded(kit: Kit) -> Flow[Any]:
    t = kit.tool("t", {1: 1})

    async def work(n: int, s: Any, ctx: Context) -> Any:
        return await in_a_group(ctx, t, n)

    mapped = Map(lambda s: [1, 2], work, into="out", errors_into="log", concurrency=1)
    return kit.flow("m -> b -> END", m=mapped)


@case(done("a", text="RuntimeError", also="t*2", ledger="t:failed"))
def a_tool_whose_subtask_is_cancelled_has_failed(kit: Kit) -> Flow[Any]:
    @tool(retries=1, backoff=0)
    async def t() -> None:
        kit.count("t")
        (subtask := asyncio.create_task(asyncio.Event().wait())).cancel()
        await subtask

    async def a(s: Any, ctx: Context) -> Any:
        try:
            await ctx.call(t)
        except Exception as error:
            return {"text": type(error).__name__}

    return kit.flow("a -> END", a=a)
