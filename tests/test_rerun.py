"""Each way to resume a run lets a person have a call made again, and does not do so by itself."""

import re
from collections import OrderedDict

import pytest
from google.adk.agents import RunConfig
from pydantic import BaseModel
from support.adk_flows import Chat, agent
from support.flows import chain
from support.langgraph_flows import THREAD, saved
from support.serving import served

from flowc import Call, FlowError, FlowRunner, ResumeError, UnusableResult

fetched = []


class State(BaseModel):
    n: int = 0


def fetch():
    fetched.append(True)
    return OrderedDict() if len(fetched) == 1 else len(fetched)


flow = chain(State, Call(fetch, into="n"), retries=2, backoff=0)


@pytest.fixture(autouse=True)
def _from_the_start():
    fetched.clear()


def named_in(error):
    assert len(fetched) == 1
    return re.search(r"--rerun ([\w:-]+)", str(error))[1]


async def test_a_runner():
    runner = FlowRunner(flow)
    with pytest.raises(FlowError) as failed:
        await runner.run(run_id="r")
    assert isinstance(failed.value.__cause__, UnusableResult)
    id = named_in(failed.value)
    with pytest.raises(ResumeError, match=f"Did you mean '{id}'"):
        await runner.resume("r", rerun=[id[:-1]])
    with pytest.raises(ResumeError, match="takes a list"):
        await runner.resume("r", rerun=id)
    assert (await runner.resume("r", rerun=[id])).state.n == 2


async def test_the_task_server():
    async with served(flow) as client:
        task = await client.service.wait(await client.service.run("flow"))
        await client.post(f"/tasks/{task.id}/resume", json={"rerun": [named_in(task.error)]})
        assert (await client.service.wait(task.id)).result == {"n": 2}


async def test_langgraph():
    graph = saved(flow)
    for input in ({}, None):
        with pytest.raises(FlowError) as failed:
            await graph.ainvoke(input, THREAD)
    config = {"configurable": THREAD["configurable"] | {"flowc_rerun": [named_in(failed.value)]}}
    assert await graph.ainvoke(None, config) == {"n": 2}


async def test_adk():
    chat = Chat(agent(flow))
    for turn in (lambda: chat.send({}), chat.recover):
        with pytest.raises(FlowError) as failed:
            await turn()
    config = RunConfig(custom_metadata={"flowc_rerun": [named_in(failed.value)]})
    invocation = (await chat.session()).events[-1].invocation_id
    assert await chat.turn(invocation_id=invocation, run_config=config) == {"n": 2}
