from typing import Annotated, Any

from pydantic import BaseModel

from benchmarks.peers import message
from flowc import END, UNBOUNDED, Flow, FlowRunner, Map, Merge


class State(BaseModel):
    n: int = 0
    items: Annotated[list[Any], Merge.append] = []


async def count(state):
    return {"n": state.n + 1}


async def append(state):
    return {"n": state.n + 1, "items": [message(state.n)]}


async def same(item):
    return item


def job(flow, field, store=None):
    runner = FlowRunner(flow, store=store, max_steps=10**6)

    async def run():
        return getattr((await runner.run()).state, field)

    return run


def chain_flow(size):
    flow = Flow("chain", State)
    for i in range(size):
        flow.node(f"s{i}", count)
        flow.edge(f"s{i}", f"s{i + 1}" if i + 1 < size else END)
    return flow


def loop_flow(size, body=count, model=State):
    flow = Flow("loop", model)
    flow.node("step", body)
    flow.route("step", lambda s: "step" if s.n < size else END, ["step", END], max_loops=UNBOUNDED)
    return flow


def map_flow(size, worker=same):
    flow = Flow("map", State)
    flow.node("each", Map(lambda state: range(size), worker, into="items"))
    flow.edge("each", END)
    return flow


def chain(size):
    return job(chain_flow(size), "n")


def loop(size, store=None):
    return job(loop_flow(size), "n", store)


def grow(size, store=None):
    return job(loop_flow(size, append), "items", store)


def wide_flow(size):
    def branch(i):
        async def body(state):
            return {"items": [i]}

        return body

    flow, names = Flow("wide", State), [f"b{i:04}" for i in range(size)]
    flow.node("start", count)
    for i, name in enumerate(names):
        flow.node(name, branch(i))
    flow.join("meet", count)
    flow.edge("start", names)
    flow.edge(names, "meet")
    flow.edge("meet", END)
    return flow


def wide(size):
    return job(wide_flow(size), "items")


def map(size):
    return job(map_flow(size), "items")
