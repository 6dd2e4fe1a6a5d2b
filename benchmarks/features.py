"""What each feature costs on the local runner, small and large: CPU microseconds a unit."""

import asyncio
import tempfile
from typing import Annotated

from pydantic import BaseModel, model_validator

from benchmarks.peers import on_flowc
from benchmarks.peers.on_flowc import State, count, job, loop_flow, map_flow
from benchmarks.timing import race, table
from flowc import END, Answer, Executor, Flow, FlowRunner, Merge, SubFlow, tool


class Line(BaseModel):
    id: int
    text: str
    tags: list[str] = []


class Rich(BaseModel):
    n: int = 0
    lines: Annotated[list[Line], Merge.append] = []
    keyed: Annotated[list[Line], Merge.keyed("id")] = []
    untouched: list[Line] = []


class Validated(Rich):
    @model_validator(mode="after")
    def counts_up(self):
        assert self.n >= 0
        return self


@tool(retries=1, timeout=60, max_calls=10**9)
async def double(value: int) -> int:
    return value * 2


def once(action, model=State):
    flow = Flow("once", model)
    flow.node("only", action)
    flow.edge("only", END)
    return flow


def sync_nodes(size):
    return job(loop_flow(size, lambda state: {"n": state.n + 1}), "n")


def timed_nodes(size):
    flow = Flow("timed", State)
    flow.node("step", count, retries=1, timeout=60)
    flow.route("step", lambda s: "step" if s.n < size else END, ["step", END], max_loops=size)
    return job(flow, "n")


def writing(field, model=Rich):
    async def write(state):
        return {"n": state.n + 1, field: {"id": state.n // 2, "text": "line", "tags": ["a"]}}

    return lambda size: job(loop_flow(size, write, model), "n")


def untouched(size):
    runner = FlowRunner(loop_flow(size, count, Rich), max_steps=size)
    given = {"untouched": [{"id": i, "text": "line"} for i in range(size)]}

    async def run():
        return (await runner.run(given)).state.n

    return run


def counted(run):
    async def length():
        return len(await run())

    return length


def bare_calls(size):
    hooks = {"before_tool": lambda call: None, "after_tool": lambda call, result: None}
    return counted(lambda: Executor(**hooks).run_many([(double, {"value": 1})] * size))


def journaled_calls(size):
    return counted(job(map_flow(size, double), "items"))


def stored_calls(size):
    async def run():
        with tempfile.TemporaryDirectory() as folder:
            return await job(map_flow(size, double), "items", f"{folder}/runs.db")()

    return counted(run)


def pause_and_replay(size):
    async def body(state, ctx):
        for value in range(size):
            await ctx.call(double, value=value)
        return {"n": await ctx.ask("How many?", int)}

    runner = FlowRunner(once(body))

    async def run():
        paused = await runner.run()
        return (await runner.resume(paused.run_id, {paused.pending[0].id: Answer(size)})).state.n

    return run


def nested_steps(size):
    flow = loop_flow(size)
    for _ in range(3):
        flow = once(SubFlow(flow, output=lambda child: {"n": child.n}))
    return job(flow, "n")


def sub_flow_items(size):
    child = SubFlow(on_flowc.chain_flow(1), input=lambda n: {"n": n}, output=lambda c: c.n)
    return counted(job(map_flow(size, child), "items"))


def streamed(flow):
    runner = FlowRunner(flow, max_steps=10**6)

    async def run():
        return [event async for event in runner.stream()][-1].result.state.n

    return run


def streamed_tokens(size):
    async def talk(state, ctx):
        for _ in range(size):
            ctx.token("word")
        return {"n": size}

    return streamed(once(talk))


FEATURES = {
    "A sync node": sync_nodes,
    "A node with a timeout and retries": timed_nodes,
    "A step that appends a model": writing("lines"),
    "A step with a keyed merge": writing("keyed"),
    "The same, with a model validator": writing("keyed", Validated),
    "A step, and one model of a large untouched field": untouched,
    "A call on a bare executor, with hooks": bare_calls,
    "A Map item that calls a tool": journaled_calls,
    "The same, on SQLite": stored_calls,
    "A call, and its replay after a pause": pause_and_replay,
    "A step three sub-flows deep": nested_steps,
    "A Map item that is a sub-flow": sub_flow_items,
    "A streamed step (three events)": lambda size: streamed(loop_flow(size)),
    "A streamed token": streamed_tokens,
}
SIZES = (200, 20_000)


async def cost(make, size):
    return (await race({"flowc": make(size)}, size, rounds=2))["flowc"] / size * 1e6


async def measure():
    rows = [[title] + [await cost(make, n) for n in SIZES] for title, make in FEATURES.items()]
    table(["CPU µs", *(f"Of {size:,}" for size in SIZES)], rows)


def main():
    asyncio.run(measure())


if __name__ == "__main__":
    main()
