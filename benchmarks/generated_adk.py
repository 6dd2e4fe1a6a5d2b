"""Generated ADK code beside hand-written, on ADK's own `Runner` and the same session service."""

import asyncio
import gc
import os
import tempfile
import time
from pathlib import Path

from google.adk import Event, Runner, Workflow
from google.adk.sessions import InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.workflow import START, JoinNode, node
from google.genai import types

from benchmarks.peers import message, on_flowc
from benchmarks.timing import race, table
from flowc import compile_flow

MESSAGE = types.Content(role="user", parts=[types.Part(text="{}")])


def job(workflow, field, file=None):
    """Runs the workflow in a new session, and gives one field of its output."""

    async def run():
        service = SqliteSessionService(file) if file else InMemorySessionService()
        session = await service.create_session(app_name="bench", user_id="u")
        runner, output = Runner(app_name="bench", node=workflow, session_service=service), None
        async for event in runner.run_async(
            user_id="u", session_id=session.id, new_message=MESSAGE
        ):
            output = event.output or output
        return output[field]

    return run


def generated(flow):
    return compile_flow(flow, "adk").module.root_agent


def hand_chain(size):
    async def count(n: int = 0):
        return Event(state={"n": n + 1}, output={"n": n + 1})

    steps = [node(count, name=f"s{i}") for i in range(size)]
    return Workflow(name="chain", edges=[(START, *steps)])


def hand_loop(size, grow=False):
    async def step(ctx, n: int = 0):
        update = {"n": n + 1}
        if grow:
            update["items"] = [*ctx.state.get("items", ()), message(n)]
        return Event(state=update, route="again" if n + 1 < size else "stop")

    async def stop(ctx):
        return ctx.state.to_dict()

    return Workflow(name="loop", edges=[(START, step), (step, {"again": step, "stop": stop})])


def hand_wide(size):
    def branch(i):
        async def body():
            return [i]

        return node(body, name=f"b{i:04}")

    async def start():
        return Event(state={"n": 1})

    async def meet(node_input: dict):
        items = [item for name in sorted(node_input) for item in node_input[name]]
        return Event(state={"items": items}, output={"items": items})

    branches = tuple(map(branch, range(size)))
    return Workflow(name="wide", edges=[(START, start, branches, JoinNode(name="join"), meet)])


def hand_map(size):
    async def split():
        return list(range(size))

    @node(parallel_worker=True)
    async def each(node_input: int):
        return node_input

    async def gather(node_input: list):
        return {"items": node_input}

    return Workflow(name="map", edges=[(START, split, each, gather)])


def growing(size):
    flow = on_flowc.loop_flow(size, on_flowc.append)
    return hand_loop(size, grow=True), flow, "items", [message(i) for i in range(size)]


async def in_memory():
    workloads = [  # title, rounds, by hand, flow, field, result
        ("Chain of 100", 7, hand_chain(100), on_flowc.chain_flow(100), "n", 100),
        ("Loop of 1,000", 3, hand_loop(1000), on_flowc.loop_flow(1000), "n", 1000),
        ("100 wide", 7, hand_wide(100), on_flowc.wide_flow(100), "items", list(range(100))),
        ("List growing to 1,000", 1, *growing(1000)),
        ("Map of 1,000", 3, hand_map(1000), on_flowc.map_flow(1000), "items", list(range(1000))),
    ]
    for title, rounds, hand, flow, field, expected in workloads:
        jobs = {"hand": job(hand, field), "generated": job(generated(flow), field)}
        best = await race(jobs, expected, rounds=rounds)
        yield f"{title}: CPU ms", best["hand"] * 1e3, best["generated"] * 1e3


async def on_sqlite():
    hand, flow, field, expected = growing(2000)
    with tempfile.TemporaryDirectory() as folder:
        workflows = {"hand": hand, "generated": generated(flow)}
        jobs = {name: job(each, field, f"{folder}/{name}") for name, each in workflows.items()}
        best = await race(jobs, expected, rounds=1, clock=time.perf_counter)
        yield "2,000 appends on SQLite: seconds", *best.values()
        sizes = (sum(f.stat().st_size for f in Path(folder).glob(f"{name}*")) for name in jobs)
        yield "2,000 appends on SQLite: MB", *(size / 1e6 for size in sizes)


async def measure():
    gc.freeze()  # or each collection would scan all of ADK's modules
    rows = [row for part in (in_memory, on_sqlite) async for row in part()]
    header = ["Google ADK", "Hand-written", "Generated", "Generated / hand-written"]
    table(header, ([title, hand, ours, ours / hand] for title, hand, ours in rows))


def main():
    os.environ["OTEL_SDK_DISABLED"] = "true"
    asyncio.run(measure())


if __name__ == "__main__":
    main()
