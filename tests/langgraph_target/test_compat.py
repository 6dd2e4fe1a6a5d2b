"""Each thing that the target relies on and LangGraph does not promise: see `compat.py`."""

import asyncio
from contextvars import ContextVar
from typing import Annotated, TypedDict

from langchain_core.callbacks import (
    BaseCallbackHandler,
    CallbackManager,
    get_usage_metadata_callback,
)
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.graph import START, StateGraph
from langgraph.types import Overwrite
from pydantic import BaseModel
from support.flows import chain
from support.langgraph_flows import THREAD, line, saved

from flowc import compile_flow
from flowc_langgraph.runtime import compat
from flowc_langgraph.runtime.graph import FlowStateGraph


class State(BaseModel):
    n: int = 0


class SlowSaver(InMemorySaver):
    writing = 0

    async def aput(self, *args, **kwargs):
        self.writing += 1
        await asyncio.sleep(0.05)
        self.writing -= 1
        return await super().aput(*args, **kwargs)


async def test_a_node_waits_for_the_last_checkpoint_by_default():
    async def writes_under_way(**options):
        saver, seen = SlowSaver(), []

        async def look(state):
            await asyncio.sleep(0.01)
            seen.append(saver.writing)

        graph = compile_flow(chain(State, look, look, look), "langgraph").module.build(saver)
        await graph.ainvoke({}, {"configurable": {"thread_id": "t"}}, **options)
        return seen

    assert await writes_under_way() == [0, 0, 0]
    assert any(await writes_under_way(durability="async"))


def one_node(node, schema=dict):
    return StateGraph(schema).add_node("only", node).add_edge(START, "only")


def test_a_node_finds_its_checkpointer_and_can_hide_it():
    saver, seen = InMemorySaver(), []

    def node(state, config):
        hidden = {"configurable": compat.without_checkpoints(config["configurable"])}
        seen.extend(map(compat.checkpointer_in, (config, hidden)))
        assert "sync" in config["configurable"].values()
        assert "sync" not in hidden["configurable"].values()

    one_node(node).compile(saver).invoke({}, THREAD, durability="sync")
    assert seen == [saver, None]


def test_a_node_finds_its_checkpoint_at_any_depth_and_can_write_beside_it():
    saver, seen = InMemorySaver(), []

    def node(state, config):
        checkpoint = compat.current_checkpoint()
        saver.put_writes(*compat.extra_write(checkpoint, "extra", 1))
        writes = saver.get_tuple({"configurable": checkpoint}).pending_writes
        seen.append((compat.is_subgraph(config), compat.is_called_late(config), writes[0][1:]))

    top = one_node(node).compile(saver)
    for graph in (top, top):
        graph.invoke({}, THREAD, durability="sync")
    one_node(one_node(node).compile()).compile(saver).invoke({}, THREAD, durability="sync")
    write = ("extra", 1)
    assert seen == [(False, False, write), (False, True, write), (True, True, write)]


def test_channels_are_made_in_order_so_each_checkpoint_shows_its_own_state():
    graph = saved(line(a=lambda state: {"n": 1}, b=lambda state: {"n": 2}))
    graph.invoke({}, THREAD)
    history = list(graph.get_state_history(THREAD))
    assert [state.values.get("n") for state in history] == [2, 1, 0, None]


def test_a_copy_of_the_graph_keeps_its_class_and_its_channels():
    graph = saved(line(a=lambda state: {"n": 1})).copy().with_config(tags=["copied"])
    assert type(graph) is FlowStateGraph
    assert graph.invoke({}, THREAD) == graph.get_state(THREAD).values == {"n": 1, "notes": []}


def test_an_overwrite_makes_a_delta_channel_store_a_snapshot():
    class Logged(TypedDict):
        log: Annotated[list, compat.DeltaChannel(lambda log, writes: [*log, *writes])]

    for write, is_stored in (("a", False), (Overwrite(["a"]), True)):
        saver = InMemorySaver()
        one_node(lambda state, write=write: {"log": write}, Logged).compile(saver).invoke(
            {}, THREAD
        )
        assert ("log" in saver.get_tuple(THREAD).checkpoint["channel_values"]) == is_stored


def test_a_command_writes_more_than_it_shows():
    class Two(TypedDict):
        shown: int
        hidden: int

    made = compat.command({"shown": 1}, [], {"shown": 1, "hidden": 2})
    assert one_node(lambda state: made, Two).compile().invoke({}) == {"shown": 1, "hidden": 2}
    assert "hidden" not in repr(made)


def test_the_handlers_behind_the_streams_are_known_and_take_messages():
    def node(state, config):
        handlers = config["callbacks"].handlers
        assert sorted(map(compat.is_a_stream, handlers)) == [False, True, True]
        assert compat.place_of(config) == ((), "only")
        compat.stream_messages(config, [AIMessage("hi")])

    config = {"callbacks": [BaseCallbackHandler()]}
    chunks = one_node(node).compile().stream({}, config, stream_mode=["messages", "tools"])
    assert [(data[0].text, data[1]["langgraph_node"]) for _, data in chunks] == [("hi", "only")]


def test_a_node_that_skips_the_callbacks_still_has_its_config_and_a_context_of_its_own(call):
    mark = ContextVar("mark", default="")

    async def node(state):
        assert not mark.get()
        mark.set("set")
        return {"notes": get_config()["metadata"]["langgraph_node"]}

    graph = saved(line(a=node, b=node))
    for callbacks in ([], [BaseCallbackHandler()]):
        assert call(graph, {}, THREAD | {"callbacks": callbacks})["notes"] == ["a", "b"]


def test_global_handlers_can_be_left_out():
    with get_usage_metadata_callback() as usage:
        with compat.without_global_handlers():
            assert CallbackManager.configure().handlers == []
        assert CallbackManager.configure().handlers == [usage]
