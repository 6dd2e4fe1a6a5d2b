"""Generated workflows on ADK's own `Runner`, with no flowc runner."""

import asyncio
import gc
import json
import weakref
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import pytest
from google.adk import Workflow
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.workflow import START
from pydantic import BaseModel, SecretStr
from support.adk_flows import YES, Chat, agent, legible, staged, text
from support.shapes import SHAPES

from flowc import FlowError, Map, Merge, SubFlow, ThreadBusy
from flowc_adk.runtime import invocation
from flowc_adk.runtime.history import envelope_of


@pytest.mark.parametrize("shape", SHAPES)
async def test_every_shape_gives_its_state_as_output_and_in_the_session(shape, service):
    flow, input, expected = SHAPES[shape]
    chat = Chat(agent(flow), service)
    output = await chat.send(input)
    while chat.asked:
        output = await chat.answer(dict.fromkeys(chat.asked, YES))
    assert output == chat.events[-1].output == await chat.state() == expected
    assert json.loads(chat.events[-1].content.parts[0].text) == expected


async def test_a_failure_is_raised_after_siblings_finish_with_the_state_in_the_session(
    ran, service
):
    wide = {"a10": ran("a10", fails=1), "a2": ran("a2", fails=1), "b": ran("b")}
    chat = Chat(agent(staged({"first": ran("first")}, wide)), service)
    with pytest.raises(FlowError) as caught:
        await chat.send({"n": 3})
    assert (caught.value.node, type(caught.value.__cause__)) == ("a10", ValueError)
    assert await chat.state() == {"n": 3, "notes": ["first"]}
    assert (await chat.recover())["notes"] == ["first", "a10", "a2", "b"]
    assert ran == {"first": 1, "a10": 2, "a2": 2, "b": 1}


async def test_build_takes_a_runners_options(ran):
    async def uses_deps(state, ctx):
        return {"notes": ctx.deps}

    flow = staged({"a": uses_deps}, {"b": ran("b"), "c": ran("c")})
    chat = Chat(agent(flow, deps="given", max_steps=1))
    with pytest.raises(FlowError) as caught:
        await chat.send({})
    assert (caught.value.kind, ran) == ("step_limit", {})
    chat.workflow = agent(flow, max_steps=2)
    assert (await chat.recover())["notes"] == ["given", "b", "c"]


class Talk(BaseModel):
    say: str
    heard: Annotated[list[str], Merge.append] = []
    turn_notes: Annotated[list[str], Merge.append] = []


def talk():
    async def listen(state, ctx):
        if state.say == "fail":
            raise ValueError
        if state.say == "ask":
            await ctx.ask("Sure?")
        return {"heard": state.say, "turn_notes": state.say}

    return agent(staged({"listen": listen}, state=Talk, remember=["heard"]))


async def test_a_later_run_keeps_only_the_remembered_fields(service):
    chat = Chat(talk(), service)
    await chat.send("one")
    with pytest.raises(FlowError):
        await chat.send("fail")
    output = await chat.send({"say": "two", "heard": ["merged"]})
    assert output == {"say": "two", "heard": ["one", "merged", "two"], "turn_notes": ["two"]}
    assert await chat.state() == output


async def test_a_paused_run_holds_a_session_that_remembers():
    chat = Chat(talk())
    await chat.send("ask")
    (id,) = chat.asked
    await chat.refused(chat.send("two"), ThreadBusy)
    await chat.answer({id: {"value": "yes"}})
    assert (await chat.send("two"))["heard"] == ["ask", "two"]


async def test_a_rewound_run_is_forgotten():
    chat = Chat(talk())
    await chat.send("one")
    await chat.send("two")
    second = chat.events[0].invocation_id
    await chat.runner().rewind_async(**chat.where, rewind_before_invocation_id=second)
    assert (await chat.send("three"))["heard"] == ["one", "three"]


async def test_runs_at_once_share_nothing_and_leave_nothing_behind():
    frames = []

    async def double(state, ctx):
        frames.append(weakref.ref(ctx.frame))
        await asyncio.sleep(0.001)
        return {"n": state.n * 2}

    workflow = agent(staged({"a": double}, {"b": double}))
    outputs = await asyncio.gather(*(Chat(workflow).send({"n": n}) for n in range(10)))
    assert [output["n"] for output in outputs] == list(range(0, 40, 4))
    gc.collect()
    assert [frame() for frame in frames] == [None] * 20


async def test_it_pauses_and_resumes_as_a_node_of_another_workflow(ran, service):
    async def before():
        return {"n": 5}

    async def after(node_input):
        return {"wrapped": node_input}

    inner = agent(staged({"a": ran("a")}, {"b": ran("b")}, gated=["b"]))
    chat = Chat(Workflow(name="outer", edges=[(START, before, inner, after)]), service)
    await chat.send("anything")
    output = await chat.answer({"flow:b:1:gate": YES})
    assert (output, ran) == ({"wrapped": {"n": 5, "notes": ["a", "b"]}}, {"a": 1, "b": 1})


async def test_tokens_and_progress_arrive_from_any_depth_while_the_node_runs(ran):
    heard = asyncio.Event()

    async def speak(state, ctx):
        ctx.progress({"item": state.n})
        await heard.wait()
        ctx.token(f"token {state.n}")

    child = SubFlow(staged({"speak": speak}), input=lambda n: {"n": n}, output=lambda s: {})
    flow = staged({"first": ran("first")}, {"each": Map(lambda s: [7], child), "b": ran("b")})
    chat, streamed = Chat(agent(flow)), []
    async for event in chat.stream(text({})):
        if event.partial:
            (part,) = event.content.parts
            path = event.custom_metadata["flowc_event"]["path"]
            streamed.append((event.node_name, path, part.text, bool(part.thought)))
            heard.set()
    assert streamed == [
        ("speak", "each[0]/speak", '{"item": 7}', True),
        ("speak", "each[0]/speak", "token 7", False),
    ]
    assert not any(event.partial for event in (await chat.session()).events)


async def test_no_other_flowc_event_is_built():
    async def look(state, ctx):
        return {"n": len(ctx.frame.session.listeners)}

    assert (await Chat(agent(staged({"look": look}))).send({"n": 1}))["n"] == 0


class Vault(BaseModel):
    key: SecretStr | None = None
    held: Any = None


async def test_secrets_survive_a_pause_and_never_show(service):
    async def use(state, ctx):
        await ctx.ask("Use it?", payload=state.key)
        return {"held": len(state.key.get_secret_value())}

    flow = staged({"make": lambda state: {"key": "hunter2-hunter2"}}, {"use": use}, state=Vault)
    chat = Chat(agent(flow), service)
    await chat.send({})
    output = await chat.answer({id: {"value": "yes"} for id in chat.asked})
    assert output == {"key": "**********", "held": 15}
    assert "hunter2" not in legible((await chat.session()).model_dump_json())


AWKWARD = {
    "when": datetime(2030, 1, 2, tzinfo=ZoneInfo("Asia/Tokyo")),
    "numbers": (Decimal("1.10"), 2**80, float("inf"), -0.0),
    "keys": {1: {2, 3}, (4, 5): b"\xff\x00"},
    "text": ["a\x00b", "\ud800", "\\u0000"],
    "message": {"role": "user", "content": "hi", "$": None},
}


async def test_awkward_values_come_back_from_a_pause_as_they_were(service):
    seen = []
    write, read = lambda state: {"held": AWKWARD}, lambda state: seen.append(repr(state.held))
    flow = staged({"a": write}, {"b": read}, {"c": read}, state=Vault, gated=["c"])
    chat = Chat(agent(flow), service)
    await chat.send({})
    output = await chat.answer({"flow:c:1:gate": YES})
    assert seen == [repr(AWKWARD)] * 2
    assert json.dumps(output, allow_nan=False)
    assert output == await chat.state()


def test_finished_items_are_stored_early_on_the_event_loop_of_adks_servers(tmp_path, monkeypatch):
    monkeypatch.setattr(invocation, "_GATHER", 0)  # uvloop gives such a timer no `when()`

    class Batch(BaseModel):
        items: list[int]
        done: list[int] = []

    async def work(item):
        if item:
            await asyncio.wait_for(stored.wait(), 30)
        return item

    async def send():
        flow = staged({"each": Map("items", work, into="done")}, state=Batch)
        chat = Chat(agent(flow), SqliteSessionService(str(tmp_path / "sessions.db")))
        async for event in chat.stream(text({"items": [0, 1]})):
            if '"entry"' in (envelope_of(event) or {}).get("records", ""):
                stored.set()
        return event.output["done"]

    stored = asyncio.Event()
    assert pytest.importorskip("uvloop").run(send()) == [0, 1]
