"""One-node flows for the tests of models."""

from typing import Annotated

from pydantic import BaseModel, Field

from flowc import END, Flow, FlowRunner, Merge, Message, Task


class Verdict(BaseModel):
    ok: bool
    score: int = Field(ge=0, le=10)


class Chat(BaseModel):
    question: str = "Why?"
    answer: str = ""
    short: Annotated[str, Field(max_length=5)] = ""
    verdict: Verdict | None = None
    ok: bool = False
    score: int = 0
    tags: set[str] = set()
    tasks: Annotated[list[Task], Merge.keyed("id")] = []
    messages: Annotated[list[Message], Merge.append] = []


def flow_of(action, **options):
    flow = Flow("chat", Chat, remember=["messages"])
    flow.node("ask", action, **options)
    flow.edge("ask", END)
    return flow


def runner_of(action, **options):
    return FlowRunner(flow_of(action), **options)


async def events_of(runner, input=None):
    return [event async for event in runner.stream(input)]


def tokens(events):
    return [event.data for event in events if event.type == "token"]
