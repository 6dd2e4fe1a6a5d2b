"""Branches whose work, or whose outcome, depends on a queue, a set or a clock."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from flowc import Answer, Context, Flow, ScriptedModel, generate, tool
from flowc_parity.canonical.expected import done, paused, question
from flowc_parity.canonical.kit import Kit, node, until
from flowc_parity.canonical.script import Resume, case

Body = Callable[[Context], Awaitable[Any]]
#: A timeout of the node's own, and how much longer a call takes that loses to it, in seconds.
TIMEOUT, LONGER = 0.3, 0.2


def replayed(out: list[Any], also: str) -> Callable[[Callable[[Kit], Body]], Any]:
    """A case whose node writes `out` after a pause and a deploy, and repeats none of `also`."""

    def declare(make: Callable[[Kit], Body]) -> Any:
        def build(kit: Kit) -> Flow[Any]:
            async def a(s: Any, ctx: Context) -> Any:
                found = await make(kit)(ctx)
                await ctx.ask("Go?")
                return {"out": found}

            return kit.flow("a -> END", a=a)

        build.__name__ = make.__name__
        return case(
            paused("", question("f:a:1", "Go?"), also=f"a {also}"),
            Resume(Answer(""), changed=True),
            done("a", out=out, also=f"a {also}"),
        )(build)

    return declare


def echo(kit: Kit) -> ScriptedModel:
    return ScriptedModel(lambda request: kit.count("model") and request.messages[-1]["content"])


@replayed([f"{n}: Old {n}" for n in range(8)], "model*8")
def as_completed_gives_each_branch_its_own(kit: Kit) -> Body:
    async def body(ctx: Context) -> Any:
        async def job(n: float) -> str:
            prompt = f"{'New' if kit.changed else 'Old'} {n:.0f}"
            return f"{n:.0f}: {await generate(ctx, echo(kit), prompt)}"

        # Floats, which say nothing about a branch, as they are often times.
        return sorted(
            [await ended for ended in asyncio.as_completed([job(n / 1) for n in range(8)])]
        )

    return body


@replayed(["ann=ann", "bob=bob", "cy=cy"], "")
def branches_that_start_in_another_order_get_their_own(kit: Kit) -> Body:
    async def body(ctx: Context) -> Any:
        async def job(name: str) -> str:
            return f"{name}={await ctx.once('ref', lambda: '?' if kit.changed else name)}"

        names = sorted({"ann", "bob", "cy"}, reverse=kit.changed)
        return sorted(await asyncio.gather(*map(job, names)))

    return body


@replayed([0, 10, 20, 30], "t(0) t(1) t(2) t(3)")
def workers_on_a_queue_get_the_values_of_their_jobs(kit: Kit) -> Body:
    t = kit.tool("t")

    async def body(ctx: Context) -> Any:
        async def job(n: int) -> None:
            out[n] = await ctx.call(t, n=await ctx.once("ref", lambda: n))

        async def work(is_slow: bool) -> None:
            while jobs:
                await job(jobs.pop(0))
                await asyncio.sleep(0.1 if is_slow else 0)

        jobs, out = [0, 1, 2, 3], [-1] * 4
        await asyncio.gather(work(kit.changed), work(not kit.changed))
        return out

    return body


def slow(kit: Kit, *after: str) -> Any:
    """A tool that returns once these have run, and the node's timeout has passed."""

    async def report() -> str:
        await until(lambda: all(kit.ran[name] for name in after))
        await asyncio.sleep(TIMEOUT + LONGER)
        return "report" * kit.count("report")

    return tool(report)


@replayed([10], "report t(1)")
def a_backup_that_won_wins_again(kit: Kit) -> Body:
    async def body(ctx: Context) -> Any:
        async def backup() -> Any:
            await asyncio.sleep(0.1)
            return await ctx.call(kit.tool("t"), n=1)

        tasks = [asyncio.create_task(each) for each in (ctx.call(slow(kit, "t(1)")), backup())]
        return [t.result() for t in (await asyncio.wait(tasks, return_when="FIRST_COMPLETED"))[0]]

    return body


@replayed(["late", "report"], "report")
def a_call_that_came_after_a_timeout_does_so_again(kit: Kit) -> Body:
    async def body(ctx: Context) -> Any:
        task = asyncio.create_task(ctx.call(slow(kit)))
        in_time, _ = await asyncio.wait([task], timeout=TIMEOUT)
        return ["in time" if in_time else "late", await task]

    return body


@replayed(["report"], "report")
def a_timeout_that_struck_between_two_calls_does_so_again(kit: Kit) -> Body:
    async def body(ctx: Context) -> Any:
        got = []
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as limit:
                got.append(await ctx.call(slow(kit)))
                limit.reschedule(asyncio.get_running_loop().time() + TIMEOUT)
                await asyncio.sleep(0 if kit.changed else 2 * TIMEOUT)  # a replay is quicker
                got.append(await ctx.call(kit.tool("t"), n=1))
        return got

    return body


@case(done("a", out=[10, 10], also="a model t(1)*2"))
def a_retry_keeps_a_reply_that_other_branches_have_used(kit: Kit) -> Flow[Any]:
    model, t = ScriptedModel(lambda request: str(kit.count("model"))), kit.tool("t")

    async def a(s: Any, ctx: Context) -> Any:
        async def send() -> Any:
            return await ctx.call(t, n=await draft)

        draft = asyncio.create_task(generate(ctx, model, "Write it."))
        sent = await asyncio.gather(send(), send())
        kit.failing("a")(s)
        return {"out": sent}

    return kit.flow("a -> END", a=node(a, retries=1, backoff=0))


@case(
    paused("", question("f:a:1", "Go?"), also="a report t(1)"),
    Resume(Answer("")),
    paused("", question("f:a:1", "End?"), also="a*2 report t(1) t(2)"),
    Resume(Answer("")),
    done("a", out=[10, 20], also="a*2 report t(1) t(2)"),
)
def a_new_call_does_not_overtake_a_replay_that_waits_its_turn(kit: Kit) -> Flow[Any]:
    async def a(s: Any, ctx: Context) -> Any:
        async def first() -> None:
            await until(lambda: kit.ran["report"])
            ended.append(await ctx.call(kit.tool("t"), n=1))

        async def second() -> None:
            await ctx.ask("Go?")
            ended.append(await ctx.call(kit.tool("t"), n=2))

        async def watched() -> None:
            await asyncio.wait([task := asyncio.create_task(ctx.call(slow(kit)))], timeout=TIMEOUT)
            await task

        ended: list[int] = []
        await asyncio.gather(watched(), first(), second())
        seen = await ctx.once("order", lambda: ended)
        await ctx.ask("End?")
        return {"out": seen}

    return kit.flow("a -> END", a=a)
