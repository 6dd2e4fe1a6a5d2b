"""Deliberate faults, in generated code and in flows. Each must be caught at the right place."""

import asyncio
import itertools
import random
import time
from pathlib import Path

import pytest
from pydantic import BaseModel

from flowc import END, Flow, Map, SubFlow, tool
from flowc.loading import load_flow
from flowc_parity import Scenario, check

ENTRY = {"langgraph": "out/graph.py", "adk": "out/shop_agent/agent.py"}
#: What to change in the generated code, and the step, node and field that must be named.
IN_CODE = {
    "dropped edge": ('builder.add_edge("price", "tax")', "", (1, "price", None)),
    "wrong function": ("steps.node(tax)", "steps.node(stock)", (2, "tax", "notes")),
    "wrong merge rule": ('"tries": Merge.sum', '"tries": Merge.last', (4, "haggle", "tries")),
    "lost append": ('"notes": Merge.append', '"notes": Merge.last', (2, "stock", None)),
    "wrong loop limit": ("max_loops=2", "max_loops=1", (4, "haggle", None)),
    "swapped label": (
        '"again": "haggle", "fine": "send"},\n  ',
        '"again": "send", "fine": "haggle"},\n  ',
        (3, "haggle", None),
    ),
    "skipped gate": (", pause=True", "", (6, "send", None)),
    "repeated call": (
        "steps.node(send,",
        'steps.node(__import__("shop").send_twice,',
        (6, "send", None),
    ),
    "wrong field": ('into="price"', 'into="tries"', (1, "price", "price")),
}

#: The faults whose text is different in ADK's code.
IN_ADK_CODE = {
    "dropped edge": ('into="price")', 'into="price"), to=["stock"]'),
    "wrong function": ('"tax", tax', '"tax", stock'),
    "swapped label": (
        '"again": haggle_node, "fine": send_node',
        '"again": send_node, "fine": haggle_node',
    ),
    "repeated call": ('"send", send,', '"send", __import__("shop").send_twice,'),
}


def place(finding):
    return finding.step, finding.node, finding.field


async def check_edited(project, target, old, new):
    assert project.flowc("compile", "shop.py", "--target", target, "--out", "out").code == 0
    scenario = Scenario(
        flow=load_flow("shop.py")[0],
        stubs={"quote": 500},
        live="email",
        answers={"send": "approve"},
        compiled={target: Path("out")},
    )
    assert (await check(scenario, [target])).passed
    project.edit(ENTRY[target], old, new)
    local, edited = (await check(scenario, [target])).results
    assert (local.outcome, edited.outcome) == ("passed", "failed")
    assert project.outbox == ["tea for 500"] * 2  # once for each check
    (finding,) = edited.findings
    return finding


@pytest.mark.parametrize("target", ENTRY)
@pytest.mark.parametrize("fault", IN_CODE)
async def test_a_fault_in_generated_code(project, fault, target):
    old, new, expected = IN_CODE[fault]
    if target == "adk":
        old, new = IN_ADK_CODE.get(fault, (old, new))
    finding = await check_edited(project, target, old, new)
    assert (finding.kind, place(finding)) == ("engines", expected), finding


async def test_a_fault_that_makes_the_run_hang(project, monkeypatch):
    monkeypatch.setattr("flowc_parity.replay.driver.PATIENCE", 1)
    hangs = 'steps.node(lambda order: __import__("asyncio").Event().wait())'
    finding = await check_edited(project, "langgraph", "steps.node(tax)", hangs)
    assert (finding.kind, finding.step, finding.node) == ("engines", 2, "tax"), finding
    assert "Nothing happened for" in finding.advice


async def test_a_diff_shows_both_sides(project):
    finding = await check_edited(project, "langgraph", *IN_CODE["wrong function"][:2])
    assert str(finding) == (
        "At step 2, node 'tax', field 'notes': "
        "local and langgraph differ in what the node writes.\n"
        "--- local\n+++ langgraph\n"
        '- "tax"\n+ "stock of tea"\n'
        "Each agrees with itself, so the engines or their generated code differ."
    )


def test_stale_generated_code_fails(project):
    project.flowc("compile", "shop.py", "--target", "langgraph", "--out", "out")
    project.edit("out/graph.py", 'shape="', 'shape="0')
    ran = project.parity("shop.py", "--compiled", "langgraph=out")
    assert ran.code == 1
    assert "Run `flowc compile` again" in ran.out


class State(BaseModel):
    items: list[int] = [0, 1, 2, 3]
    value: object = None


def second_node(action):
    flow = Flow("faulty", State)
    flow.node("first", lambda s: None)
    flow.node("second", action)
    flow.edge("first", "second")
    flow.edge("second", END)
    return flow


@tool
async def stamp(at: int) -> int:
    return at


async def clock_in_a_call(state, ctx):
    await ctx.call(stamp, at=time.time_ns())


def in_a_sub_flow():
    child = second_node(lambda s: {"value": random.random()})
    return Map(
        "items",
        SubFlow(child, input=lambda item: {}, output=lambda s: 0),
        into="value",
        concurrency=1,
    )


COUNTER, ALIKE = itertools.count(), itertools.cycle([(1,), [1]])
IN_FLOWS = {
    "unjournaled clock": (lambda s: {"value": time.time_ns()}, (2, "second", "value")),
    "clock in a call": (clock_in_a_call, (2, "second", None)),
    "global counter": (lambda s: {"value": next(COUNTER)}, (2, "second", "value")),
    "only the type": (
        lambda s: {"value": next(ALIKE)},
        (2, "second", "value"),
    ),
    "random in a sub-flow": (in_a_sub_flow(), (2, "second[0]/second", "value")),
}


@pytest.mark.parametrize("fault", IN_FLOWS)
async def test_a_flow_that_is_not_deterministic(fault):
    action, expected = IN_FLOWS[fault]
    (finding,) = (await check(Scenario(flow=second_node(action), live="*"), ["langgraph"])).findings
    assert (finding.kind, place(finding)) == ("nondeterministic", expected), finding
    assert "two runs on local" in finding.message
    assert finding.diff.startswith("--- one run\n+++ another\n")


async def test_shuffling_finds_a_flow_that_depends_on_completion_order():
    async def arrivals(state, ctx):
        order = []

        async def arrive(item):
            order.append(await ctx.call(stamp, at=item))

        await asyncio.gather(*map(arrive, range(8)))
        return {"value": order}

    scenario = Scenario(flow=second_node(arrivals), live="*")
    assert (await check(scenario, ["langgraph"])).passed
    (finding,) = (await check(scenario, ["langgraph"], shuffle=7)).findings
    assert (finding.kind, place(finding)) == ("order", (2, "second", "value"))
    assert "--seed 7" in finding.advice


async def test_a_clock_before_a_pause_breaks_the_replay_on_every_target():
    async def ask(state, ctx):
        await ctx.ask(f"Is it {time.time_ns()}?", bool)

    verdict = await check(Scenario(flow=second_node(ask), answers={"second": True}), ["langgraph"])
    assert {place(finding) for finding in verdict.findings} == {(2, "second", None)}
    assert {finding.kind for finding in verdict.findings} == {"nondeterministic", "expectation"}
