"""What LangGraph's own streams show."""

import asyncio
import threading
from typing import Annotated

import pytest
from langgraph.types import Command
from pydantic import BaseModel, SecretStr
from support.langgraph_flows import THREAD, YES, Notes, fork, line, plain, saved

from flowc import END, Flow, Map, Merge, SubFlow, tool


def test_updates_and_values_are_the_states_own():
    ran = Notes()
    graph = saved(line(a=ran.node("a"), b=lambda state: {"n": 2, "notes": ["b", "c"]}))
    chunks = list(graph.stream({}, THREAD, stream_mode=["updates", "values"]))
    assert [chunk for mode, chunk in chunks if mode == "updates"] == [
        {"a": {"notes": ["a"]}},
        {"b": {"n": 2, "notes": ["b", "c"]}},
    ]
    assert [chunk["notes"] for mode, chunk in chunks if mode == "values"] == [[], ["a"], [*"abc"]]


def test_keyed_items_are_replaced_in_place():
    class Board(BaseModel):
        cards: Annotated[list[dict], Merge.keyed("id")] = [{"id": 1}, {"id": 2}]

    graph = plain(line(state=Board, a=lambda state: {"cards": [{"id": 3}, {"id": 1, "x": 0}]}))
    assert graph.invoke({}) == {"cards": [{"id": 1, "x": 0}, {"id": 2}, {"id": 3}]}


def deep(speak):
    inner = SubFlow(line(speak=speak), input=lambda item: {}, output=lambda state: "done")
    return fork(each=Map(lambda state: [0], inner, into="notes"), other=lambda state: None)


async def test_tokens_arrive_from_any_depth_while_the_node_runs():
    heard = asyncio.Event()

    async def speak(state, ctx):
        ctx.token("Hel")
        await heard.wait()
        ctx.progress({"done": 1})

    events = []
    async for event in plain(deep(speak)).astream({}, stream_mode="custom"):
        events.append((event["type"], event["path"], event["data"]))
        heard.set()
    assert events == [("token", "each[0]/speak", "Hel"), ("progress", "each[0]/speak", {"done": 1})]


def test_a_sync_node_streams_under_sync_stream():
    heard = threading.Event()

    def speak(state, ctx):
        ctx.token("Hel")
        assert heard.wait(60)

    tokens = []
    for event in plain(deep(speak)).stream({}, stream_mode="custom"):
        tokens.append(event["data"])
        heard.set()
    assert tokens == ["Hel"]


def test_no_event_is_built_when_nobody_listens(call):
    graph = plain(line(a=lambda state, ctx: {"notes": str(ctx.streaming)}))
    assert call(graph, {})["notes"] == ["False"]


class Vault(BaseModel):
    key: SecretStr | None = None
    size: int = 0


@pytest.mark.parametrize("how", ["modes", "events"])
async def test_secrets_survive_a_pause_and_never_show(how):
    @tool(confirm=True)
    def unlock(key: SecretStr) -> int:
        return len(key.get_secret_value())

    async def use(state, ctx):
        ctx.progress(state.key)
        return {"size": await ctx.call(unlock, key=state.key)}

    flow = Flow("vault", Vault)
    flow.node("fetch", lambda state: {"key": "hunter2-hunter2"})
    flow.node("use", use, pause=lambda state: {"key": state.key})
    flow.edge("fetch", "use")
    flow.edge("use", END)
    graph, shown = saved(flow), []
    modes = ["values", "updates", "custom", "debug", "tasks", "checkpoints", "messages"]
    for input in ({}, Command(resume=YES), Command(resume=YES)):
        if how == "modes":
            shown += [chunk async for chunk in graph.astream(input, THREAD, stream_mode=modes)]
        else:
            shown += [event async for event in graph.astream_events(input, THREAD)]
    shown += graph.get_state_history(THREAD)
    assert "**********" in repr(shown)
    assert "hunter2" not in repr(shown)
    assert graph.get_state(THREAD).values == {"key": SecretStr("hunter2-hunter2"), "size": 15}
