"""One run can follow another's records, and fork without disturbing it."""

from dataclasses import replace
from typing import Annotated

import pytest
from pydantic import BaseModel

from flowc import END, Flow, Map, Merge, tool
from flowc.kernel.run import Run
from flowc.kernel.session import Options


class Row(BaseModel):
    key: int
    turn: int


class Table(BaseModel):
    turn: Annotated[int, Merge.sum] = 0
    rows: Annotated[list[Row], Merge.keyed("key")] = []


@tool(max_calls=9)
async def row(key: int, turn: int) -> Row:
    return Row(key=key, turn=turn)


@pytest.fixture
def graph():
    flow = Flow("table", Table)
    args = lambda key, s: {"key": key, "turn": s.turn}  # noqa: E731
    flow.node("fill", Map(lambda s: range(s.turn, s.turn + 3), row, args=args, into="rows"))
    flow.node("count", lambda s: {"turn": 1})
    flow.edge("fill", "count")
    flow.route("count", lambda s: "fill", ["fill", END], max_loops=2, on_exhausted=END)
    return flow.validate()


async def test_a_run_follows_its_fork_by_the_records(graph):
    follower = Run.begin(graph, Options(), {})
    before, fork, records = follower.progress(), follower.fork(Options()), []
    fork.session.sinks.append(records.append)
    await fork.drive()
    assert follower.progress() == before

    for record in records:
        follower.apply(record)
    assert replace(follower.progress(), status="done") == fork.progress()
    assert [r.turn for r in follower.result().state.rows] == [0, 1, 2, 2, 2]


async def test_forks_share_the_guards(graph):
    run = Run.begin(graph, Options(), {})
    run.fork(Options()).session.ledger.admit("row", "elsewhere", None, None)
    await (second := run.fork(Options())).drive()
    assert "limit of 9" in second.error.message
