"""Validators and classes as people write them by hand."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from flowc import END, Answer, Approve, Flow, FlowRunner, ResumeError, tool

Region = Annotated[str, AfterValidator(lambda code: {"eu": "Europe"}[code])]


@dataclass(eq=False)
class Point:
    x: int

    def __eq__(self, other):
        return type(self) is type(other) and self.x == other.x


class State(BaseModel):
    points: list[Point] = []
    seen: list[bool] = []


def runner_of(node):
    flow = Flow("flow", State)
    flow.node("node", node)
    flow.edge("node", END)
    return FlowRunner(flow)


@pytest.mark.parametrize("asks", [True, False], ids=["answer", "edit"])
async def test_whatever_a_validator_raises_no_answer_takes_effect(asks):
    paid = []

    @tool(confirm=True)
    def pay(region: Region = "Europe"):
        paid.append(region)

    async def node(state, ctx):
        second = ctx.ask("Where?", Region) if asks else ctx.call(pay, region="eu")
        await asyncio.gather(ctx.call(pay), second)

    def reply(code):
        return Answer(code) if asks else Approve(edit={"region": code})

    runner = runner_of(node)
    first, second = (await runner.run(run_id="r")).pending
    with pytest.raises(ResumeError, match="KeyError: 'us'"):
        await runner.resume("r", {first.id: Approve(), second.id: reply("us")})
    assert paid == []
    assert (
        await runner.resume("r", {first.id: Approve(), second.id: reply("eu")})
    ).status == "done"


async def test_a_read_only_dataclass_compares_and_reaches_tools_as_itself():
    def are_points(points: list[Point], by_name: dict):
        return [type(point) is Point for point in (*points, *by_name.values())]

    async def node(state, ctx):
        (point,) = state.points
        in_tool = await ctx.call(are_points, points=state.points, by_name={"a": point})
        return {"seen": [point == Point(1), Point(1) == point, point != Point(2), *in_tool]}

    assert (await runner_of(node).run({"points": [Point(1)]})).state.seen == [True] * 5
