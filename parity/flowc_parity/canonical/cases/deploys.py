"""Resuming once a node's code, a prompt, a tool or a class has changed."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, create_model

from flowc import (
    Agent,
    Answer,
    Approve,
    Call,
    Context,
    Deny,
    Flow,
    Merge,
    ModelError,
    ScriptedModel,
    SubFlow,
    Tool,
    ToolRequest,
    tool,
)
from flowc_parity.canonical.expected import (
    Refused,
    approval,
    denied,
    done,
    failed,
    gate,
    paused,
    question,
)
from flowc_parity.canonical.kit import Kit, Logged, node
from flowc_parity.canonical.script import Resume, Run, case

TO_PAY = paused("", approval("f:a:1", "pay", n=5), also="a mail(1)")
MISMATCH = failed("", "replay", "a", also="a*2 mail(1)", says="- mail(n=1)\n+ mail(n=2)")


def mailing_and_paying(kit: Kit) -> Flow[Any]:
    mail, pay = kit.tool("mail"), kit.tool("pay", confirm=True)

    async def a(s: Any, ctx: Context) -> Any:
        calls = (ctx.call(pay, n=5), ctx.call(mail, n=2 if kit.changed else 1))
        return {"out": await asyncio.gather(*calls)}

    return kit.flow("a -> END", a=a)


@case(
    TO_PAY,
    Resume(Approve(), changed=True),
    MISMATCH,
    Resume(),
    done("a", out=[50, 10], also="a*2 mail(1) pay(5)"),
)
def a_mismatch_calls_nothing_and_a_rollback_resumes(kit: Kit) -> Flow[Any]:
    return mailing_and_paying(kit)


@case(
    TO_PAY,
    Resume(Approve(), changed=True),
    MISMATCH,
    Resume(Approve(), turn=0, changed=True, force=True),
    done("a", out=[50, 20], also="a*2 mail(1) mail(2) pay(5)"),
)
def force_goes_on_past_a_mismatch(kit: Kit) -> Flow[Any]:
    return mailing_and_paying(kit)


def agent(kit: Kit, *, outages: int = 0, confirm: bool = False) -> Agent:
    """It words its e-mail differently each time that it is asked, and then pays."""

    def script(request: Any) -> Any:
        asked, turn = kit.count("model"), sum(m["role"] == "tool" for m in request.messages)
        if turn == 2 and kit.count("last") <= outages:
            return ModelError("The model is down.")
        calls = [ToolRequest("mail", {"n": asked}), ToolRequest("pay", {"n": 5})]
        return [*calls, request.messages[0]["content"]][turn]

    wording = "New." if kit.changed else "Old."
    tools = [kit.tool("mail"), kit.tool("pay", confirm=confirm, description=wording)]
    model, settings = ScriptedModel(script, retries=0), {"seed": int(kit.changed)}
    return Agent(model, wording, tools=tools, settings=settings, into="text")


@case(
    paused("", approval("f:a:1", "pay", n=5), also="model*2 mail(1)"),
    Resume(Approve(), changed=True),
    done("(a)", text="New.", also="model*3 last mail(1) pay(5)"),
)
def finished_turns_replay_under_a_new_prompt(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", a=agent(kit, confirm=True))


@case(done("(a)", text="Old.", also="model*4 last*2 mail(1) pay(5)"))
def a_retry_asks_only_the_turns_after_the_last_tool_call(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", a=node(agent(kit, outages=1), retries=1, backoff=0))


TO_REFUND = paused("", approval("f:a:1", "refund", order="A", amount=5))


def refunding(kit: Kit, *, confirm: bool = True) -> Flow[Any]:
    @tool(confirm=confirm)
    def refund(order: str, amount: int = 500 if kit.changed else 5) -> int:
        return amount

    return kit.flow("a -> END", a=Call(refund, args={"order": "A"}, into="n"))


@case(TO_REFUND, Resume(Approve(), changed=True), done("(a)", n=5))
def an_approval_covers_the_default_that_was_shown(kit: Kit) -> Flow[Any]:
    return refunding(kit)


@case(TO_REFUND, Resume(Deny("no"), changed=True), denied("", says="no"))
def a_denial_holds_though_the_tool_needs_no_approval_now(kit: Kit) -> Flow[Any]:
    return refunding(kit, confirm=not kit.changed)


@case(
    paused("", question("f:a:1", "Go?"), also="a quote"),
    Resume(Answer(""), changed=True),
    done("a", text="5 EUR", also="a quote"),
)
def a_result_class_may_gain_a_defaulted_field(kit: Kit) -> Flow[Any]:
    more: dict[str, Any] = {"currency": (str, "EUR")} if kit.changed else {}
    quoted = create_model("Quote", cents=(int, ...), **more)

    def quote() -> Any:
        kit.count("quote")
        return quoted(cents=5)

    quote.__annotations__["return"] = quoted

    async def a(s: Any, ctx: Context) -> Any:
        found = await ctx.call(Tool(quote))
        await ctx.ask("Go?")
        return {"text": f"{found.cents} {found.currency}"}

    return kit.flow("a -> END", a=a)


class Priced(Logged):
    currency: str = "EUR"


@case(
    paused("", gate("f:sub:1/child:y:1"), also="x"),
    Resume(Approve(), changed=True),
    Refused(says="currency"),
    Resume(Approve(), changed=True, force=True),
    done("(sub)", text="x y EUR", also="x y"),
)
def a_subflows_state_may_gain_a_defaulted_field(kit: Kit) -> Flow[Any]:
    child = kit.flow("child: x -> y -> END", Priced if kit.changed else Logged, y=node(pause=True))
    sub = SubFlow(child, output=lambda s: {"text": " ".join([*s.log, s.currency])})
    return kit.flow("sub -> END", sub=sub)


class Renamed(BaseModel):
    history: Annotated[list[str], Merge.append] = []
    log: Annotated[list[str], Merge.append] = []


class Named(Logged):
    messages: Annotated[list[str], Merge.append] = []


@case(
    Run(thread="t"),
    done("a", messages=["hi"]),
    Run(thread="t", changed=True),
    Refused(says="'messages' was removed"),
    Run(thread="t", changed=True, force=True),
    done("a", history=["hi"]),
)
def a_renamed_field_does_not_empty_its_thread_unless_forced(kit: Kit) -> Flow[Any]:
    field, state = ("history", Renamed) if kit.changed else ("messages", Named)
    flow = kit.flow("a -> END", state, a={field: "hi"})
    flow.remember = [field]
    return flow


class Both(Named, Renamed):
    pass


@case(
    Run(thread="t"),
    done("a", messages=["hi"]),
    Run(thread="t", changed=True),
    Refused(says="'messages' is no longer remembered"),
)
def remembering_another_field_instead_does_not_empty_a_thread(kit: Kit) -> Flow[Any]:
    field, state = ("history", Both) if kit.changed else ("messages", Named)
    flow = kit.flow("a -> END", state, a={field: "hi"})
    flow.remember = [field]
    return flow


@case(
    paused("", gate("f:a:1:child-#-1/child:y:1"), also="a mail(1)"),
    Resume(Approve(), changed=True),
    failed("", "replay", "a", also="a*2 mail(1)", says="'child' has changed"),
    Resume(),
    done("a", also="a*2 mail(1) y"),
)
def a_subflow_that_a_node_calls_may_not_change_either(kit: Kit) -> Flow[Any]:
    first = "renamed" if kit.changed else "x"
    nodes = {first: Call(kit.tool("mail"), args={"n": 1}), "y": node(pause=True)}
    child = SubFlow(kit.flow(f"child: {first} -> y -> END", Logged, **nodes))

    async def a(s: Any, ctx: Context) -> None:
        with suppress(Exception):
            await ctx.call(child)

    return kit.flow("a -> END", a=a)
