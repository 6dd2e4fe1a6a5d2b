"""The executor under a flow: approvals, retries, hooks, caches and guards."""

import asyncio
from typing import Any

from flowc import (
    Answer,
    ApprovalDenied,
    Approve,
    Call,
    Context,
    Deny,
    Executor,
    Flow,
    Map,
    tool,
)
from flowc_parity.canonical.expected import (
    Refused,
    approval,
    denied,
    done,
    failed,
    paused,
    question,
)
from flowc_parity.canonical.kit import PATIENCE, Kit
from flowc_parity.canonical.script import Resume, case


def paying(kit: Kit, **options: Any) -> Flow[Any]:
    pay = kit.tool("pay", confirm=True, **options)
    return kit.flow("a -> END", a=Call(pay, args=lambda s: {"n": 1}, into="n"))


ASKED = paused("", approval("f:a:1", "pay", n=1))


@case(
    paused("", approval("f:a:1", "pay", n=1), ids=["f:a:1:pay-4a89d45ddf06-1"]),
    Resume(Approve()),
    done("(a)", n=10, also="pay(1)", ledger="pay:ok"),
)
def call_approved(kit: Kit) -> Flow[Any]:
    return paying(kit)


@case(
    ASKED,
    Resume(Approve(edit={"n": "many"})),
    Refused(),
    Resume(Approve(edit={"n": "2"})),
    done("(a)", n=20, also="pay(2)"),
)
def edited_arguments_are_validated(kit: Kit) -> Flow[Any]:
    return paying(kit)


@case(ASKED, Resume(Deny(reason="no")), denied("", says="no", ledger="pay:denied"))
def a_denied_call_is_never_retried(kit: Kit) -> Flow[Any]:
    return paying(kit, retries=2)


@case(
    ASKED,
    Resume(Approve()),
    failed("", "node", "a", also="pay(1)"),
    Resume(),
    done("(a)", n=10, also="pay(1)*2"),
)
def a_calls_approval_stands_after_its_failure(kit: Kit) -> Flow[Any]:
    return paying(kit, fails={1: 1})


@case(
    paused("", approval("f:a:1", "pay", n=1), also="a"),
    Resume(Deny(reason="no")),
    paused("", question("f:a:1", "Then?"), also="a*2"),
    Resume(Answer("wait")),
    done("a", out=["no", "wait"], also="a*2", ledger="pay:denied"),
)
def a_caught_denial_is_replayed(kit: Kit) -> Flow[Any]:
    pay = kit.tool("pay", confirm=True)

    async def a(s: Any, ctx: Context) -> Any:
        try:
            await ctx.call(pay, n=1)
        except ApprovalDenied as denial:
            return {"out": [denial.reason, await ctx.ask("Then?")]}

    return kit.flow("a -> END", a=a)


@case(
    paused("", approval("f:a:1", "pay", n=1), approval("f:a:1", "pay", n=2), also="a"),
    Resume(None, Approve(edit={"n": 3})),
    paused("", approval("f:a:1", "pay", n=1), also="a*2 pay(3)"),
    Resume(Approve()),
    done("a", out=[10, 30], also="a*2 pay(1) pay(3)"),
)
def an_approval_reaches_only_its_own_call(kit: Kit) -> Flow[Any]:
    pay = kit.tool("pay", confirm=True)

    async def a(s: Any, ctx: Context) -> Any:
        return {"out": await asyncio.gather(ctx.call(pay, n=1), ctx.call(pay, n=2))}

    return kit.flow("a -> END", a=a)


@case(
    paused("", approval("f:m:1:1", "pay", n=50), approval("f:m:1:2", "pay", n=50), also="pay(1)"),
    Resume(Approve(), Approve(edit={"n": 5})),
    done("(m)", out=[10, 500, 50], also="pay(1) pay(50) pay(5)"),
)
def only_some_items_need_approval(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "m -> END",
        m=Map(lambda s: [1, 50, 50], kit.tool("pay", confirm=lambda n: n > 9), into="out"),
    )


@case(done("(a)", n=10, also="t(1)*3", ledger="t:ok"))
def a_tool_is_retried(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "a -> END", a=Call(kit.tool("t", {1: 2}, retries=2), args=lambda s: {"n": 1}, into="n")
    )


@case(failed("", "timeout", "a", also="slow*2", ledger="slow:timeout"))
def a_tool_times_out(kit: Kit) -> Flow[Any]:
    @tool(timeout=0.03, retries=1, backoff=0)
    async def slow() -> None:
        kit.count("slow")
        await asyncio.sleep(PATIENCE)

    return kit.flow("a -> END", a=Call(slow))


@case(done("a", out=[-1, 21, 21], also="t(2)", ledger="t:answered t:cached t:ok"))
def hooks_and_the_cache(kit: Kit) -> Flow[Any]:
    kit.options["executor"] = Executor(
        before_tool=lambda call: -2 if call.args["n"] == 1 else None,
        after_tool=lambda call, result: result + 1,
    )
    t = kit.tool("t", cache=True)

    async def a(s: Any, ctx: Context) -> Any:
        return {"out": [await ctx.call(t, n=n) for n in (1, 2, 2)]}

    return kit.flow("a -> END", a=a)


def calling_around_a_question(kit: Kit, t: Any) -> Flow[Any]:
    async def a(s: Any, ctx: Context) -> Any:
        await ctx.call(t, n=1)
        await ctx.ask("Go?")
        await ctx.call(t, n=2)

    return kit.flow("a -> b -> END", a=a, b=Call(t, args=lambda s: {"n": 3}))


BEFORE_THE_QUESTION = paused("", question("f:a:1", "Go?"), also="a t(1)", ledger="t:ok")
THIRD_CALL_REFUSED = failed("a", "node", "b", also="a t(1) t(2)", ledger="t:ok t:ok t:refused")


@case(BEFORE_THE_QUESTION, Resume(Answer("")), THIRD_CALL_REFUSED)
def a_tools_limit_counts_once_over_a_resume(kit: Kit) -> Flow[Any]:
    return calling_around_a_question(kit, kit.tool("t", max_calls=2))


@case(BEFORE_THE_QUESTION, Resume(Answer("")), THIRD_CALL_REFUSED)
def a_runs_limit_counts_once_over_a_resume(kit: Kit) -> Flow[Any]:
    kit.options["executor"] = Executor(max_calls=2)
    return calling_around_a_question(kit, kit.tool("t"))


@case(
    BEFORE_THE_QUESTION,
    Resume(Answer("")),
    failed("", "node", "a", also="a*2 t(1)", ledger="t:ok t:refused"),
)
def once_per_run_holds_over_a_resume(kit: Kit) -> Flow[Any]:
    return calling_around_a_question(kit, kit.tool("t", once_per_run=True))


@case(
    paused("a", approval("f:b:1", "pay", n=1), question("f:c:1", "Go?"), also="c d"),
    Resume(Deny()),
    denied("a", also="c d"),
)
def a_denied_call_ends_the_run_among_siblings(kit: Kit) -> Flow[Any]:
    async def c(s: Any, ctx: Context) -> Any:
        await ctx.ask("Go?")

    pay = Call(kit.tool("pay", confirm=True), args={"n": 1})
    return kit.flow("a -> b c d -> END", b=pay, c=c, d={"total": 1})
