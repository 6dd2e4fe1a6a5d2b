"""An agent calls the workflow twice at once. When one call pauses, ADK cancels the other."""

import asyncio
import json
from typing import Annotated

import pytest
from google.adk import Workflow
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.sessions import InMemorySessionService
from google.adk.workflow import START, node
from google.genai import types
from pydantic import BaseModel
from support.adk_flows import YES, Chat, agent, staged

from flowc import Merge
from flowc_adk.runtime import claims, salvage


class Payment(BaseModel):
    who: str
    paid: Annotated[list[str], Merge.append] = []


class Twice(BaseLlm):
    """Calls the flow for two people, and then says what each call gave."""

    model: str = "twice"

    async def generate_content_async(self, llm_request, stream=False):
        parts = [types.Part.from_function_call(name="flow", args={"who": who}) for who in "ab"]
        if llm_request.contents[-1].parts[0].function_response:
            given = (p.function_response for c in llm_request.contents for p in c.parts)
            paid = sorted(each.response["paid"] for each in given if each and each.name == "flow")
            parts = [types.Part(text=json.dumps(paid))]
        yield LlmResponse(content=types.ModelContent(parts))


class Slow(InMemorySessionService):
    """An event is still on its way when ADK cancels the node that has yielded it."""

    async def append_event(self, session, event):
        await asyncio.sleep(0.005)
        return await super().append_event(session, event)


async def pay(state):
    return {"paid": state.who}


def lead(service, **options):
    flow = staged({"pay": pay}, state=Payment, **options)
    return Chat(LlmAgent(name="lead", model=Twice(), tools=[agent(flow)]), service)


@pytest.mark.parametrize("patience", [30, 0], ids=["prompt client", "slow client"])
@pytest.mark.parametrize("which", [0, -1])
async def test_each_call_is_approved_by_itself(monkeypatch, patience, which):
    monkeypatch.setattr(salvage, "_PATIENCE", patience)
    await (chat := lead(Slow(), gated=["pay"])).send("Pay both")
    waiting = list(chat.asked)
    while waiting:
        await chat.answer({waiting.pop(which): YES})
        waiting += [id for id in chat.asked if id not in waiting]
    assert json.loads(chat.reply) == [["a"], ["b"]]


@pytest.mark.parametrize("gated", [[], ["pay"]])
@pytest.mark.parametrize("poll", [0, 0.05], ids=["wakes first", "canceled first"])
async def test_the_calls_of_a_flow_that_remembers_take_turns(service, monkeypatch, gated, poll):
    monkeypatch.setattr(claims, "_POLL", poll)
    await (chat := lead(service, gated=gated, remember=["paid"])).send("Pay both")
    while chat.asked:
        await chat.approve()
    assert json.loads(chat.reply) == [["a"], ["a", "b"]]


async def test_so_do_the_items_of_a_parallel_worker(service):
    def people():
        return [{"who": "a"}, {"who": "b"}]

    flow = staged({"pay": pay}, state=Payment, gated=["pay"], remember=["paid"])
    each = node(agent(flow), parallel_worker=True)
    await (chat := Chat(Workflow(name="outer", edges=[(START, people, each)]), service)).send("Go")
    await chat.approve()
    assert [output["paid"] for output in await chat.approve()] == [["a"], ["a", "b"]]
