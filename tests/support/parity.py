"""A small project for `flowc parity` to check."""

from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

import pytest

from flowc.cli import execute

SHOP = """
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

from flowc import END, Call, Flow, Merge, tool


class Order(BaseModel):
    item: str = "tea"
    price: int = 0
    tries: Annotated[int, Merge.sum] = 0
    notes: Annotated[list[str], Merge.append] = []
    receipt: str = ""


@tool(retries=1)
def quote(item: str) -> int:
    return len(item)


@tool
def email(text: str) -> str:
    with Path(__file__).with_name("outbox").open("a", encoding="utf-8") as outbox:
        print(text, file=outbox)
    return f"sent {text}"


def stock(order):
    return {"notes": f"stock of {order.item}"}


def tax(order):
    return {"notes": "tax"}


def haggle(order):
    return {"tries": 1}


def content(order):
    return "fine" if order.price < 100 else "again"


async def send(order, ctx):
    return {"receipt": await ctx.call(email, text=f"{order.item} for {order.price}")}


async def send_twice(order, ctx):
    await send(order, ctx)
    return await send(order, ctx)


flow = Flow("shop", Order)
flow.node("price", Call(quote, into="price"))
flow.node("stock", stock)
flow.node("tax", tax)
flow.join("haggle", haggle)
flow.node("send", send, pause=True)
flow.edge("price", ["stock", "tax"])
flow.edge(["stock", "tax"], "haggle")
flow.route("haggle", content, {"again": "haggle", "fine": "send"}, max_loops=2, on_exhausted="send")
flow.edge("send", END)
"""


class Ran(NamedTuple):
    code: int
    out: str
    err: str


class Project:
    def __init__(self, capsys):
        self._capsys = capsys

    def write(self, name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(dedent(text).lstrip("\n"), encoding="utf-8")

    def edit(self, name, old, new):
        text = Path(name).read_text(encoding="utf-8")
        assert old in text
        Path(name).write_text(text.replace(old, new), encoding="utf-8")

    def scenarios(self, text):
        self.write("shop.scenarios.yaml", f"flow: shop.py\nscenarios:\n{dedent(text)[1:]}")
        return "shop.scenarios.yaml"

    def flowc(self, *args):
        return Ran(execute(args), *self._capsys.readouterr())

    def parity(self, *args):
        """On local and LangGraph, which is the quicker engine."""
        return self.flowc("parity", *args, "--target", "langgraph")

    @property
    def outbox(self):
        outbox = Path("outbox")
        return outbox.read_text(encoding="utf-8").splitlines() if outbox.exists() else []


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # which restores the path afterwards
    made = Project(capsys)
    made.write("shop.py", SHOP)
    return made
