"""An Agent's finished turns, in a run that waits and in a thread whose run was given up."""

from typing import Any

from flowc import Agent, Approve, Deny, Flow, ScriptedModel, SubFlow, ToolRequest, tool
from flowc.kernel.drafts import IN_DOUBT, NOT_RUN
from flowc_parity.canonical.expected import approval, canceled, denied, done, failed, gate, paused
from flowc_parity.canonical.kit import Kit, node
from flowc_parity.canonical.script import Cancel, Resume, Run, case


def said(role: str, content: str) -> dict[str, Any]:
    return {"role": role, "content": content}


def asked_for(*names: str) -> dict[str, Any]:
    calls = [
        {"id": name, "type": "function", "function": {"name": name, "arguments": '{"n": 1}'}}
        for name in names
    ]
    return said("assistant", "") | {"tool_calls": calls}


def answered(name: str, content: str) -> dict[str, Any]:
    return {"role": "tool", "tool_call_id": name, "content": content}


def say(text: str, **options: Any) -> Run:
    return Run({"out": [said("user", text)]}, thread="t", **options)


def agent(kit: Kit, prompt: str | None = None) -> Agent:
    """It calls the tools that the user names, all at once, and then counts the messages."""

    def script(request: Any) -> Any:
        last = request.messages[-1]
        if last["role"] == "user" and last["content"] != "hi":
            return [ToolRequest(name, {"n": 1}, name) for name in last["content"].split()]
        return f"read {len(request.messages)}"

    @tool
    async def hang(n: int) -> None:
        await kit.hang()

    tools = [kit.tool("look"), kit.tool("pay", confirm=True), kit.tool("bad", {1: 9}), hang]
    return Agent(ScriptedModel(script), prompt, history="out", tools=tools)


def remembering(flow: Flow[Any]) -> Flow[Any]:
    flow.remember = ["out"]
    return flow


WAITING = [
    said("user", "look pay bad"),
    asked_for("look", "pay", "bad"),
    answered("look", "10"),
    answered("bad", "Error: Broken: bad(1) broke"),
]
GIVEN_UP = [*WAITING[:3], answered("pay", NOT_RUN), WAITING[3]]
APPROVED = [*WAITING[:3], answered("pay", "10"), WAITING[3], said("assistant", "read 5")]
TO_PAY = approval("f:agent:1", "pay", n=1)


@case(
    say("look pay bad"),
    paused("", TO_PAY, out=WAITING, also="look(1) bad(1)"),
    Resume(Approve()),
    done("(agent)", out=APPROVED, also="look(1) bad(1) pay(1)"),
)
def finished_turns_show_while_an_agent_waits(kit: Kit) -> Flow[Any]:
    return remembering(kit.flow("agent -> END", agent=agent(kit)))


@case(
    say("look pay bad"),
    paused("", TO_PAY, out=WAITING, also="look(1) bad(1)"),
    Cancel(),
    canceled("", out=GIVEN_UP, also="look(1) bad(1)"),
    say("hi"),
    done("(agent)", out=[*GIVEN_UP, said("user", "hi"), said("assistant", "read 6")]),
)
def a_thread_keeps_the_turns_of_an_agent_that_waited(kit: Kit) -> Flow[Any]:
    return remembering(kit.flow("agent -> END", agent=agent(kit)))


CUT_OFF = [said("user", "hang"), asked_for("hang"), answered("hang", IN_DOUBT)]


@case(
    say("hang", stop="cancel"),
    canceled("", out=CUT_OFF),
    say("hi"),
    done("(agent)", out=[*CUT_OFF, said("user", "hi"), said("assistant", "read 4")]),
)
def a_call_that_was_cut_off_is_closed_by_a_note(kit: Kit) -> Flow[Any]:
    return remembering(kit.flow("agent -> END", agent=agent(kit)))


LOOKED = [said("user", "look"), asked_for("look"), answered("look", "10")]
ONCE = [*LOOKED, said("assistant", "read 3")]
TWICE = [*ONCE, *LOOKED, said("assistant", "read 7")]


@case(
    Run(thread="t"),
    paused("", gate("f:sub:1/child:check:1"), out=ONCE, also="look(1)"),
    Resume(Deny()),
    denied("", out=ONCE, also="look(1)"),
    Run(thread="t"),
    paused("", gate("f:sub:1/child:check:1"), out=TWICE, also="look(1)"),
)
def a_denied_run_keeps_the_turns_of_a_subflows_agent(kit: Kit) -> Flow[Any]:
    check = node(None, pause=True)
    child = kit.flow("child: agent -> [check] -> END", agent=agent(kit, "look"), check=check)
    return remembering(kit.flow("sub -> END", sub=SubFlow(child)))


@case(
    failed(
        "a",
        "node",
        "c",
        out=[*ONCE, said("user", "hi"), said("assistant", "read 1")],
        also="c look(1)",
    )
)
def the_turns_of_siblings_show_in_the_order_of_their_names(kit: Kit) -> Flow[Any]:
    nodes = {"b2": agent(kit, "hi"), "b1": agent(kit, "look"), "c": kit.failing("c")}
    return kit.flow("a -> b2 b1 c -> END", **nodes)
