"""Flows for the task server's tests."""

import asyncio
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, SecretStr

from flowc import END, Call, Flow, Merge, tool


class Order(BaseModel):
    item: str
    count: int = 1
    key: SecretStr | None = None
    #: `price` waits until this file exists.
    wait_for: str = ""
    total: int = 0
    receipt: str = ""
    notes: Annotated[list[str], Merge.append] = []


@tool(cost=0.25)
async def charge(item: str, total: int) -> str:
    return f"{item} for {total}"


def check(state):
    if state.wait_for:
        with Path(state.wait_for).with_suffix(".checks").open("a") as checks:
            checks.write("x")
    return {"notes": "checked"}


async def price(state):
    while state.wait_for and not Path(state.wait_for).exists():
        await asyncio.sleep(0.01)
    if state.count < 0:
        raise ValueError(f"no such count, with {state.key.get_secret_value()}")
    return {"total": state.count * 3}


def make(name, gated):
    flow = Flow(name, Order)
    flow.node("check", check)
    flow.node("price", price)
    paying = Call(charge, args=lambda s: {"item": s.item, "total": s.total}, into="receipt")
    flow.node("pay", paying, pause=gated and (lambda s: {"item": s.item, "total": s.total}))
    flow.edge("check", "price")
    flow.edge("price", "pay")
    flow.edge("pay", END)
    return flow


async def ask(state, ctx):
    return {"count": await ctx.ask("How many?", int)}


order, gated = make("order", False), make("gated", True)
asking = Flow("asking", Order)
asking.node("ask", ask)
asking.edge("ask", END)
