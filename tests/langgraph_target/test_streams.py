"""What LangGraph's own streams show."""

import asyncio
import threading
from typing import Annotated

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Overwrite
from pydantic import BaseModel, SecretStr
from support.langgraph_flows import THREAD, YES, Notes, fork, line, plain, saved

from flowc import END, Flow, Map, Merge, Reset, SubFlow, tool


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


class Ledger(BaseModel):
    total: Annotated[int, Merge.sum] = 10
    joined: Annotated[str, Merge.by(lambda now, write: now + write)] = "x"
    notes: Annotated[list[str], Merge.append] = ["old"]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_siblings_stream_their_own_writes_and_no_helper_shows(call, version):
    graph = saved(
        fork(
            state=Ledger,
            a=lambda state: {"total": 1, "joined": "a", "notes": Reset(["new"])},
            b=Map(lambda state: [2, 3], lambda n: {"total": n, "notes": str(n)}),
            gated=["b"],
        )
    )
    call(graph, {}, THREAD)
    chunks = call(
        graph, Command(resume=YES), THREAD, stream_mode=["updates", "values"], version=version
    )
    chunks = [(each["type"], each["data"]) if version == "v2" else each for each in chunks]
    assert sorted((data for mode, data in chunks if mode == "updates"), key=list) == [
        {"a": {"total": 1, "joined": "a", "notes": Overwrite(["new"])}},
        {"b": {"total": 5, "notes": ["2", "3"]}},
        {"meet": None},
    ]
    assert [data["total"] for mode, data in chunks if mode == "values"] == [10, 16]


def test_a_parent_graph_streams_no_private_key(call):
    inner = plain(fork(a=Notes().node("a"), b=lambda state: None))
    outer = StateGraph(dict).add_node("inner", inner).add_edge(START, "inner").compile()
    chunks = call(outer, {}, stream_mode="updates", subgraphs=True)
    assert sorted((data for namespace, data in chunks if namespace), key=list) == [
        {"a": {"notes": ["a"]}},
        *({name: None} for name in ("b", "meet", "split")),
    ]
