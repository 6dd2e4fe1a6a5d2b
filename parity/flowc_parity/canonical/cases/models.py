"""Model nodes, on a scripted model."""

from typing import Any

from flowc import LLM, Agent, Approve, Flow, ScriptedModel, SubFlow, ToolRequest
from flowc_parity.canonical.expected import approval, done, paused
from flowc_parity.canonical.kit import Kit
from flowc_parity.canonical.script import Resume, Run, case


@case(
    Run(stream=True),
    done(
        "(sub)",
        text="one two",
        events={
            "sub/talk": [
                "node.started",
                "tool.started",
                "token 'one '",
                "token 'two'",
                "tool.finished",
                "node.finished",
            ]
        },
    ),
)
def a_model_streams_from_a_subflow(kit: Kit) -> Flow[Any]:
    child = kit.flow(
        "child: talk -> END",
        talk=LLM(ScriptedModel(lambda request: "one two"), "Count.", into="text"),
    )
    return kit.flow("sub -> END", sub=SubFlow(child, output=lambda s: {"text": s.text}))


@case(
    paused("", approval("f:agent:1", "pay", n=2), also="model look(1)"),
    Resume(Approve(edit={"n": 3})),
    done("(agent)", text="10 30", also="model*2 look(1) pay(3)"),
)
def an_agent_pauses_in_its_loop_and_repeats_nothing(kit: Kit) -> Flow[Any]:
    def script(request: Any) -> Any:
        kit.count("model")
        results = [message["content"] for message in request.messages if message["role"] == "tool"]
        return " ".join(results) or [ToolRequest("look", {"n": 1}), ToolRequest("pay", {"n": 2})]

    tools = [kit.tool("look"), kit.tool("pay", confirm=True)]
    return kit.flow(
        "agent -> END", agent=Agent(ScriptedModel(script), "Pay.", tools=tools, into="text")
    )
