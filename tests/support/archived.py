"""The flow of the runs in tests/stored_runs. Its shape must never change.

`python -m support.archived FOLDER`, from tests/, stores new runs for a new format.
"""

import asyncio
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import BaseModel, SecretStr

from flowc import END, Answer, Approve, Flow, Map, Merge, SubFlow, compile_flow, tool
from support.temporal import TemporalServer

TARGETS = ("local", "langgraph", "adk", "temporal")
PLACED = datetime(2027, 1, 2, 3, 4, tzinfo=ZoneInfo("Europe/Lisbon"))
calls = []


class Size(Enum):
    SMALL = "small"


class Line(BaseModel):
    sku: str
    price: Decimal
    size: Size = Size.SMALL


class Order(BaseModel):
    placed: datetime
    token: SecretStr
    lines: Annotated[list[Line], Merge.keyed("sku")] = []
    log: Annotated[list[str], Merge.append] = []


class Parcel(BaseModel):
    sku: str
    label: str = ""


@tool
def price(sku: str) -> Line:
    calls.append(f"price {sku}")
    return Line(sku=sku, price=Decimal("1.50"))


@tool(confirm=True)
def charge(amount: Decimal) -> str:
    calls.append(f"charge {amount}")
    return f"charged {amount}"


async def pay(order, ctx):
    shipping = await ctx.call(price, sku="shipping")
    return {"log": await ctx.call(charge, amount=shipping.price + 3)}


async def label(parcel, ctx):
    return {"label": parcel.sku if parcel.sku == "a" else await ctx.ask("Label?", str)}


def thank(order):
    calls.append("thank")
    return {"log": "thanked"}


packing = Flow("packing", Parcel)
packing.node("label", label)
packing.edge("label", END)
pack = SubFlow(packing, input=lambda line: {"sku": line.sku}, output=lambda parcel: parcel.label)

flow = Flow("order", Order, remember=["log"])
flow.node("price", Map(lambda order: ["a", "b"], price, into="lines"))
flow.node("pack", Map("lines", pack, into="log"))
flow.node("pay", pay)
flow.node("thank", thank)
flow.route("price", lambda order: "price", ["price"], max_loops=1, on_exhausted="start")
flow.node("start", lambda order: None)
flow.edge("start", ["pack", "pay", "thank"])
flow.edge(["pack", "pay", "thank"], END)

INPUT = {"placed": PLACED, "token": SecretStr("not a real token")}


def replies(result):
    return {r.id: Answer("B") if r.kind == "input" else Approve() for r in result.pending}


async def store_runs(target, file):
    async with compile_flow(flow, target, store=file) as runner:
        await runner.run(INPUT, run_id="paused")
        await runner.resume("done", replies(await runner.run(INPUT, run_id="done", thread="t")))


def archive(folder, store_runs):
    with tempfile.TemporaryDirectory() as scratch, TemporalServer(scratch) as server:
        os.environ.update(server.env)
        folder.mkdir(parents=True)
        for target in TARGETS:
            asyncio.run(store_runs(target, file := Path(scratch, f"{target}.db")))
            with closing(sqlite3.connect(file)) as database:
                dump = "\n".join(database.iterdump())
            (folder / f"{target}.sql").write_text(f"{dump}\n", encoding="utf-8")
        if (payloads := Path(server.env["FLOWC_PAYLOADS"])).exists():  # only large values go there
            shutil.copytree(payloads, folder / "payloads")


if __name__ == "__main__":
    from support import archived  # under the name that the tests know its classes by

    archive(Path(sys.argv[1]), archived.store_runs)
