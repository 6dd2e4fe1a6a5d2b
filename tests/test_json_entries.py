"""Wherever JSON enters, a Decimal keeps its digits, and a strict model takes dates and enums."""

import asyncio
import json
import uuid

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from support.adk_flows import Chat, agent
from support.langgraph_flows import THREAD, asked
from support.money import DIGITS, PAYMENT, SEEN, flow, modelled, replies
from support.serving import served

from flowc import FlowRunner, InputError, compile_flow

INPUT = f'{{"payment": {PAYMENT}}}'
#: For an engine that parses JSON itself, into floats.
QUOTED = PAYMENT.replace(DIGITS, f'"{DIGITS}"')


async def test_the_task_server():
    async with served(flow) as client:

        async def post(path, body):
            headers = {"content-type": "application/json"}
            id = (await client.post(path, content=body, headers=headers)).json()["id"]
            return (await client.get(f"/tasks/{id}/result?wait=60")).json()

        task = await post("/flows/books/run", INPUT)
        for reply in replies(PAYMENT):
            body = f'{{"answers": {{"{task["pending"][0]["id"]}": {reply}}}}}'
            task = await post(f"/tasks/{task['id']}/resume", body)
    assert task["result"]["seen"] == [SEEN] * 4


async def test_a_models_output_and_its_tool_calls():
    state = (await FlowRunner(modelled).run()).state
    assert [str(state.payment), *state.seen] == [SEEN] * 2


async def test_adks_runner():
    chat = Chat(agent(flow))
    await chat.send(INPUT)
    for reply in replies(QUOTED):
        output = await chat.answer(dict.fromkeys(chat.asked, json.loads(reply)))
    assert output["seen"] == [SEEN] * 4


async def test_langgraph_as_its_server_calls_it():
    graph = compile_flow(flow, "langgraph").module.build(InMemorySaver())
    output = await graph.ainvoke({"payment": json.loads(QUOTED)}, THREAD)
    for reply in replies(QUOTED):
        resume = dict.fromkeys(asked(output), json.loads(reply))
        output = await graph.ainvoke(Command(resume=resume), THREAD)
    assert output["seen"] == [SEEN] * 4


async def test_a_number_that_an_engine_has_rounded_is_refused():
    with pytest.raises(InputError, match=r"lost digits.*Send it as text"):
        await compile_flow(flow, "langgraph").module.graph.ainvoke(json.loads(INPUT))


async def test_temporals_client(temporal):
    from flowc_temporal.runtime import connect
    from flowc_temporal.runtime.worker import working

    client, id, module = await connect(), uuid.uuid4().hex, compile_flow(flow, "temporal").module
    async with working(client, id, module.Workflow, module.Activities()):
        input = {"payment": json.loads(QUOTED)}
        run = await client.start_workflow("books", input, id=id, task_queue=id)
        for reply in replies(QUOTED):
            while not (pending := await run.query("pending")):
                await asyncio.sleep(0.02)
            await run.execute_update("resume", {pending[0]["id"]: json.loads(reply)})
        assert (await run.result())["state"]["seen"] == [SEEN] * 4
