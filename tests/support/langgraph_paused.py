"""Threads that a generated graph has paused by itself, with no runner, on LangGraph's SQLite saver.

`python -m support.langgraph_paused FILE` writes them as SQL, in the format of the flowc at hand.
"""

import sqlite3
import sys
from pathlib import Path
from typing import Annotated

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command
from pydantic import BaseModel, SecretStr

from flowc import END, Flow, Merge, compile_flow

calls = []


class Order(BaseModel):
    who: str
    card: SecretStr | None = None
    notes: Annotated[list[str], Merge.append] = []


def reserve(who: str) -> str:
    calls.append(who)
    return f"reserved for {who}"


async def pay(state, ctx):
    reserved = await ctx.call(reserve, who=state.who)
    seats = await ctx.ask("How many?", int)
    return {"notes": f"{seats} {reserved} on {state.card and state.card.get_secret_value()[-2:]}"}


flow = Flow("order", Order, remember=["notes"])
flow.node("pay", pay)
flow.edge("pay", END)


def graph_on(connection):
    return compile_flow(flow, "langgraph").module.build(SqliteSaver(connection))


def on(thread):
    return {"configurable": {"thread_id": thread}}


if __name__ == "__main__":
    graph = graph_on(database := sqlite3.connect(":memory:", check_same_thread=False))
    graph.invoke({"who": "a", "card": SecretStr("card-42")}, on("first"))
    graph.invoke({"who": "b"}, on("second"))
    graph.invoke(Command(resume={"value": 1}), on("second"))
    graph.invoke({"who": "c"}, on("second"))
    Path(sys.argv[1]).write_text("\n".join(database.iterdump()) + "\n", encoding="utf-8")
