import operator
import uuid
from typing import Annotated, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send

from benchmarks.peers import message


class State(TypedDict):
    n: int
    items: Annotated[list, operator.add]


async def count(state):
    return {"n": state["n"] + 1}


def job(builder, field, saver=None):
    graph = builder.compile(checkpointer=saver)

    async def run():
        config = {"recursion_limit": 10**6, "configurable": {"thread_id": uuid.uuid4().hex}}
        durability = "sync" if saver else None
        return (await graph.ainvoke({"n": 0, "items": []}, config, durability=durability))[field]

    return run


def cycle(size, writes):
    async def step(state):
        n = state["n"]
        return Command(update={"n": n + 1, **writes(n)}, goto="step" if n + 1 < size else END)

    return StateGraph(State).add_node(step).add_edge(START, "step")


def chain(size):
    builder = StateGraph(State).add_sequence([(f"s{i}", count) for i in range(size)])
    return job(builder.add_edge(START, "s0"), "n")


def loop(size, saver=None):
    return job(cycle(size, lambda n: {}), "n", saver)


def grow(size, saver=None):
    return job(cycle(size, lambda n: {"items": [message(n)]}), "items", saver)


def wide(size):
    def branch(i):
        async def body(state):
            return {"items": [i]}

        return body

    builder, names = StateGraph(State).add_node("meet", count), [f"b{i:04}" for i in range(size)]
    for i, name in enumerate(names):
        builder.add_node(name, branch(i)).add_edge(START, name)
    return job(builder.add_edge(names, "meet"), "items")


def map(size):
    async def send(state):
        return [Send("each", {"n": i}) for i in range(size)]

    async def each(state):
        return {"items": [state["n"]]}

    return job(StateGraph(State).add_node(each).add_conditional_edges(START, send), "items")
