"""Flows for workers in other processes. Their work leaves a line in a file when it starts."""

import asyncio
import os
import time
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

from flowc import END, Flow, Map, Merge, PlanState, SubFlow, Task, add_plan_executor, tool

deps = "the worker's deps"


def mark(folder, name):
    with Path(folder, "marks").open("a") as file:
        file.write(f"{name} {os.getpid()}\n")


def marks(folder):
    """Each (name, process id), in order."""
    path = Path(folder, "marks")
    lines = path.read_text().splitlines() if path.exists() else []
    return [(name, int(pid)) for name, pid in map(str.split, lines)]


async def hold(folder, name):
    """Waits while the test keeps a file of that name."""
    while Path(folder, name).exists():
        await asyncio.sleep(0.02)


class Job(BaseModel):
    folder: str
    items: list[int] = []
    squares: list[int] = []
    log: Annotated[list[str], Merge.append] = []


@tool
async def square(folder: str, n: int) -> int:
    mark(folder, f"square-{n}")
    await asyncio.sleep(0.05)
    await hold(folder, f"hold-{n // 10}")
    return n * n


async def calls(state, ctx):
    first = [await ctx.call(square, folder=state.folder, n=n) for n in (100, 101, 110)]
    return {"log": f"{first} with {ctx.deps}"}


squares = Flow("squares", Job)
squares.node("list", lambda s: mark(s.folder, "list") or {"items": list(range(30))})
squares.node(
    "square",
    Map("items", square, args=lambda n, s: {"folder": s.folder, "n": n}, into="squares"),
)
squares.node("calls", calls)
squares.join("sum", lambda s: {"log": f"sum {sum(s.squares)}"})
squares.edge("list", ["square", "calls"])
squares.edge(["square", "calls"], "sum")
squares.edge("sum", END)


class Wide(PlanState):
    folder: str
    charged: list[str] = []
    refused: list[str] = []
    log: Annotated[list[str], Merge.append] = []


def marking(name):
    return lambda s: mark(s.folder, name) or time.sleep(0.05) or {"log": name}


child = Flow("child", Job)
child.node("fork", lambda s: None)
child.edge("fork", [f"side{n}" for n in range(12)])
for n in range(12):
    child.node(f"side{n}", marking(f"side-{n}"))
    child.edge(f"side{n}", END)


@tool(max_calls=3)
async def charge(folder: str, n: int) -> str:
    mark(folder, f"charge-{n}")
    await asyncio.sleep(0.3)
    return "charged"


def handle(task, state, ctx):
    mark(state.folder, f"task-{task.id}")
    time.sleep(0.05)
    return task.input + sum(result.output for result in state.results)


TASKS = [Task(str(n), "add", n) for n in range(12)]
wide = Flow("wide", Wide)
wide.node("plan", lambda s: {"tasks": [*TASKS, Task("all", "add", 0, [t.id for t in TASKS])]})
add_plan_executor(wide, {"add": handle}, on_idle="child")
wide.node(
    "child", SubFlow(child, input=lambda s: {"folder": s.folder}, output=lambda c: {"log": c.log})
)
wide.node(
    "charge",
    Map(
        lambda s: mark(s.folder, "over") or range(12),
        charge,
        args=lambda n, s: {"folder": s.folder, "n": n},
        into="charged",
        errors_into="refused",
        concurrency=12,
    ),
)
wide.edge("plan", "dispatch")
wide.edge("child", "charge")
wide.edge("charge", END)


async def pay_then_hold(n, state, ctx):
    paid = await ctx.call(square, folder=state.folder, n=n)
    mark(state.folder, f"paid-{n}")
    try:
        await hold(state.folder, "hold-item")
    except asyncio.CancelledError:
        mark(state.folder, f"cancelled-{n}")
        await hold(state.folder, "hold-item")
        raise
    return paid


timed = Flow("timed", Job)
timed.node("each", Map("items", pay_then_hold, into="squares"), timeout=4, retries=20, backoff=0)
timed.edge("each", END)
