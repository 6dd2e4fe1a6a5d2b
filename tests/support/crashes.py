"""A flow with every kind of work, whose pieces note in a file when they start and end.

These run in other processes, which import them from here.
"""

import asyncio
import time
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

from flowc import (
    END,
    Answer,
    Approve,
    Call,
    Flow,
    Map,
    Merge,
    ResumeError,
    SubFlow,
    UnknownRun,
    compile_flow,
    tool,
)

TICK = 0.01


class Work(BaseModel):
    name: str = ""
    log: Annotated[list[str], Merge.append] = []
    rounds: Annotated[int, Merge.sum] = 0


def note(diary, event, name=""):
    with Path(diary).open("a") as file:
        file.write(f"{time.monotonic()} {event} {name}\n")


def read(diary):
    lines = Path(diary).read_text().splitlines() if Path(diary).exists() else []
    return [(float(at), event, name) for at, event, name in (line.split(" ") for line in lines)]


async def piece(ctx, name, seconds):
    note(ctx.deps, "start", name)
    await asyncio.sleep(seconds)
    note(ctx.deps, "end", name)
    return name


def step(seconds):
    async def body(state, ctx):
        return {"log": await piece(ctx, f"{state.name}{ctx.node}{state.rounds or ''}", seconds)}

    return body


@tool
async def fetch(name: str, ctx) -> str:
    return await piece(ctx, name, 0.04)


@tool(confirm=True)
async def pay(ctx) -> str:
    return await piece(ctx, "pay", 0.01)


async def spin(state, ctx):
    return await step(0.01)(state, ctx) | {"rounds": 1}


async def interview(state, ctx):
    before = await ctx.call(fetch, name="before")
    answer = await ctx.ask("Go on?")
    paid = await ctx.call(pay)
    return {"log": [before, answer, paid, await piece(ctx, "after", 0.15)]}


def chain(name, **actions):
    flow = Flow(name, Work)
    for node, following in zip(actions, [*list(actions)[1:], END], strict=True):
        flow.node(node, actions[node])
        flow.edge(node, following)
    return flow


inner = chain("inner", x=step(0.03), y=step(0.05))
each = SubFlow(inner, input=lambda name: {"name": name}, output=lambda state: state.log)
outer = chain(
    "outer", each=Map(lambda _: ["p", "q", "r"], each, into="log", flatten=True, concurrency=1)
)

flow = Flow("crash", Work)
flow.node("first", step(0.01))
flow.node("fast", step(0.01))
flow.node("slow", step(0.2))
flow.node(
    "items", Map(lambda _: ["i0", "i1", "i2", "i3", "i4", "i5"], fetch, into="log", concurrency=1)
)
flow.join("gate", step(0.01), pause=True)
flow.node("spin", spin)
flow.node("interview", interview)
flow.node("nested", SubFlow(outer, input=lambda _: {}, output=lambda state: {"log": state.log}))
flow.edge("first", ["fast", "slow"])
flow.edge("fast", "items")
flow.edge(["slow", "items"], "gate")
flow.edge("gate", "spin")
flow.route("spin", lambda _: "spin", ["spin"], max_loops=2, on_exhausted="interview")
flow.edge("interview", "nested")
flow.edge("nested", END)

LOG = (
    "first fast slow i0 i1 i2 i3 i4 i5 gate spin spin1 spin2 before yes pay after px py qx qy rx ry"
)
UNDISTURBED = {"status": "done", "steps": 9, "name": "", "log": LOG.split(), "rounds": 3}


async def finish(target, store, run_id, diary):
    """Takes the run to its end from wherever it stands, and notes that this process is awake."""

    async def tick():
        while True:
            note(diary, "tick")
            await asyncio.sleep(TICK)

    async with compile_flow(flow, target, store=store, deps=diary) as runner:
        ticking = asyncio.create_task(tick())
        try:
            result = await runner.get(run_id)
        except UnknownRun:
            result = await runner.run(run_id=run_id)
        while result.status != "done":
            replies = {
                r.id: Answer("yes") if r.kind == "input" else Approve() for r in result.pending
            }
            result = await runner.resume(run_id, replies)
        ticking.cancel()
    return {"status": result.status, "steps": result.steps, **result.state.model_dump()}


payment = chain("payment", pay=Call(pay, into="log"))


async def approve_at_once(target, store, result, diary, barrier):
    run_id, request_id = result
    async with compile_flow(payment, target, store=store, deps=diary) as runner:
        await runner.get(run_id)  # opens the connections, so that the race is close
        barrier.wait(60)
        try:
            return (await runner.resume(run_id, {request_id: Approve()})).status
        except ResumeError:
            return "refused"
