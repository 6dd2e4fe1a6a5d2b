"""A flow with each kind of work. As a script it runs that, traced: see `support.tracing`."""

import asyncio
import os
import sys
from contextlib import nullcontext, suppress

from opentelemetry import trace
from pydantic import BaseModel, SecretStr

from flowc import (
    END,
    Agent,
    Approve,
    Deny,
    Flow,
    FlowError,
    Map,
    ScriptedModel,
    SubFlow,
    ToolRequest,
    compile_flow,
    tool,
)
from support.tracing import export_to

if "SPANS" in os.environ:
    export_to(os.environ["SPANS"])


class Job(BaseModel):
    token: SecretStr = SecretStr("sk-hidden")
    topics: list[str] = ["tides", "winds"]
    found: list[str] = []
    answer: str = ""


class Topic(BaseModel):
    topic: str
    found: str = ""


def search(topic: str) -> str:
    with trace.get_tracer("client").start_as_current_span("GET"):
        return f"facts on {topic}"


async def find(state, ctx):
    return {"found": await ctx.call(search, topic=state.topic)}


def check(order: str) -> str:
    raise ConnectionError(f"no answer for {order} with sk-hidden")


@tool(confirm=True)
def pay(amount: int) -> str:
    return f"paid {amount}"


def script(request):
    calls = [ToolRequest("check", {"order": "A1"}, "c1"), ToolRequest("pay", {"amount": 4}, "c2")]
    return "All done" if request.messages[-1]["role"] == "tool" else calls


study = Flow("study", Topic)
study.node(find)
study.edge("find", END)

flow = Flow("job", Job)
flow.node(
    "each",
    Map(
        "topics",
        SubFlow(study, input=lambda topic: {"topic": topic}, output=lambda child: child.found),
        into="found",
    ),
)
model = ScriptedModel(script, name="small", settings={"temperature": 0.5})
flow.node("clerk", Agent(model, "Settle {found}", tools=[check, pay], into="answer"))
flow.edge("each", "clerk")
flow.edge("clerk", END)


async def on_langgraph(*how):
    """The generated graph by itself, stopped at a breakpoint as well as at the approval."""
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command

    graph = compile_flow(flow, "langgraph").module.build(InMemorySaver())
    thread = {"configurable": {"thread_id": "t1"}}
    for input in ({}, None, Command(resume={"approve": True})):
        options = {"interrupt_after": ["each"], "stream_mode": "messages"}
        if "sync" in how:
            graph.invoke(input, thread, **options)
        else:
            await graph.ainvoke(input, thread, **options)


async def main(target, store, *how):
    """Each stretch has a runner of its own, so the trace has to travel with the run."""
    if (target, "native") == ("langgraph", *how[:1]):
        return await on_langgraph(*how)
    options = {"workers": "outside"} if "outside" in how else {}
    async with compile_flow(flow, target, store=store, **options) as runner:
        paused = await runner.run(thread="t1")
    reply = Deny() if "deny" in how else Approve()
    request = trace.get_tracer("app").start_as_current_span("POST") if "request" in how else None
    async with compile_flow(flow, target, store=store, **options) as runner:
        with request or nullcontext(), suppress(FlowError):
            await runner.resume(paused.run_id, {paused.pending[0].id: reply})


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
