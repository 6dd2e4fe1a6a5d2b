"""The generated graph, called with no flowc runner."""

import asyncio
import gc
import threading
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from enum import Enum
from itertools import count
from typing import Annotated, Any, TypedDict
from zoneinfo import ZoneInfo

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from pydantic import BaseModel
from support.langgraph_flows import THREAD, YES, Notes, Tally, asked, fork, line, plain, saved
from support.shapes import SHAPES

from flowc import (
    END,
    UNBOUNDED,
    Flow,
    FlowError,
    InputError,
    Merge,
    ResumeError,
    compile_flow,
)


@pytest.mark.parametrize("name", SHAPES)
def test_every_shape_ends_with_its_fields_and_nothing_else(call, name):
    flow, input, expected = SHAPES[name]
    graph = saved(flow)
    output = call(graph, input, THREAD)
    if "__interrupt__" not in output:
        assert call(plain(flow), input) == expected
    while "__interrupt__" in output:
        output = call(graph, Command(resume=dict.fromkeys(asked(output), YES)), THREAD)
    assert output == expected
    assert graph.get_state(THREAD).values == expected
    assert graph.get_state(THREAD).next == ()


def test_input_sets_fields_outright(call):
    graph = plain(line(a=Notes().node("a")))
    assert call(graph, {"n": "3", "notes": ["given"]}) == {"n": 3, "notes": ["given", "a"]}
    assert call(graph, Tally(n=4)) == {"n": 4, "notes": ["a"]}


@pytest.mark.parametrize(
    ("input", "message"),
    [({"note": []}, "Did you mean 'notes'"), ({"n": "x"}, "valid integer"), ("hi", "is a str")],
)
def test_bad_input_is_refused(call, input, message):
    with pytest.raises(InputError, match=message):
        call(plain(line(a=Notes().node("a"))), input)


def test_a_state_with_no_fields(call):
    class Empty(BaseModel):
        pass

    assert call(plain(line(state=Empty, a=lambda state: None)), {}) == {}


def test_a_failure_is_the_first_by_name_after_siblings_finish(call):
    ran = Notes()

    async def slow(state):
        await asyncio.sleep(0.05)
        return await ran.node("b", failures=1)(state)

    with pytest.raises(FlowError) as failed:
        call(plain(fork(c=ran.node("c", failures=1), b=slow, a=ran.node("a"))), {})
    error = failed.value
    assert (error.kind, error.node, str(error.__cause__)) == ("node", "b", "b broke")
    assert error.result.state == Tally()
    assert ran == {"a": 1, "b": 1, "c": 1}


def counter(limit):
    async def count(state):
        return {"n": state.n + 1}

    flow = Flow("loop", Tally)
    flow.node("count", count)
    flow.route(
        "count", lambda s: "count" if s.n < limit else END, ["count", END], max_loops=UNBOUNDED
    )
    return flow


def test_max_steps_is_the_only_limit():
    graph = compile_flow(counter(10_100), "langgraph").module.build(max_steps=20_000)
    assert graph.invoke({})["n"] == 10_100  # LangGraph's own default stops at 10,007


def test_the_step_limit_fails_and_a_higher_one_goes_on(call):
    saver = InMemorySaver()
    with pytest.raises(FlowError) as failed:
        call(saved(counter(5), saver, max_steps=3), {}, THREAD)
    assert (failed.value.kind, failed.value.result.state.n) == ("step_limit", 3)
    assert call(saved(counter(5), saver), None, THREAD)["n"] == 5


def test_all_siblings_run_at_once(call):
    together = threading.Barrier(40, timeout=60)

    def wait(state):
        together.wait()
        return {"notes": "x"}

    assert call(plain(fork(**{f"b{i}": wait for i in range(40)})), {})["notes"] == ["x"] * 40


def test_langgraph_may_run_siblings_one_at_a_time(call):
    ran = Notes()
    graph = saved(fork(b=ran.node("b"), a=ran.node("a")))
    assert call(graph, {}, THREAD | {"max_concurrency": 1})["notes"] == ["a", "b"]


async def test_invoke_works_inside_a_running_loop():
    ran = Notes()
    assert plain(fork(b=ran.node("b"), a=ran.node("a"))).invoke({})["notes"] == ["a", "b"]


def test_invoke_closes_its_loop():
    loops = []

    async def look(state):
        loops.append(asyncio.get_running_loop())
        assert state.n == 0

    graph = plain(fork(a=look, b=look))
    gc.disable()
    try:
        graph.invoke({})
        with pytest.raises(FlowError):
            graph.invoke({"n": 1})
    finally:
        gc.enable()
    assert len(set(loops)) == 2
    assert all(loop.is_closed() for loop in loops)


async def test_invocations_at_once_share_nothing():
    async def echo(state):
        await asyncio.sleep(0)
        return {"notes": str(state.n)}

    graph, inputs = plain(fork(a=echo, b=echo)), [{"n": n} for n in range(20)]
    expected = [{"n": n, "notes": [str(n)] * 2} for n in range(20)]
    assert await graph.abatch(inputs) == expected
    assert await asyncio.to_thread(graph.batch, inputs) == expected


class Colour(Enum):
    RED = "red"


class Inner(BaseModel):
    colour: Colour
    pair: tuple[int, int]


class Awkward(BaseModel):
    value: Any = None
    values: Annotated[list[Any], Merge.append] = []


AWKWARD = [
    (1, (2, 3)),
    {1, 2},
    {1: "a", (2, 3): "b"},
    2**200,
    Decimal("1.10"),
    b"\x00\xff",
    "\x00\ud800",
    float("inf"),
    datetime(2024, 3, 31, 1, 30, tzinfo=ZoneInfo("Europe/London")),
    Inner(colour=Colour.RED, pair=(1, 2)),
    {"role": "user", "content": "hi"},
    {"__overwrite__": 1},
]


def test_awkward_values_come_back_from_a_pause_as_they_were(call):
    flow = Flow("awkward", Awkward)
    flow.node("write", lambda state: {"value": tuple(AWKWARD), "values": AWKWARD})
    flow.node("read", lambda state: {"values": [state.value]}, pause=lambda state: state.values)
    flow.edge("write", "read")
    flow.edge("read", END)
    graph = saved(flow)
    call(graph, {}, THREAD)
    assert repr(graph.get_state(THREAD).values["values"]) == repr(AWKWARD)
    output = call(graph, Command(resume=YES), THREAD)
    assert repr(output) == repr({"value": tuple(AWKWARD), "values": [*AWKWARD, tuple(AWKWARD)]})
    output["values"].clear()  # it is an ordinary list


def test_context_is_deps(call):
    flow = line(a=lambda state, ctx: {"notes": ctx.deps})
    assert call(plain(flow), {}, context="given")["notes"] == ["given"]
    assert call(saved(flow, deps="built"), {}, THREAD)["notes"] == ["built"]


class Outer(TypedDict):
    n: int
    notes: list[str]


def inside_another(inner):
    outer = StateGraph(Outer).add_node("inner", inner).add_edge(START, "inner")
    return outer.compile(InMemorySaver())


def test_it_pauses_and_resumes_as_a_subgraph(call):
    ran = Notes()
    inner = plain(fork(a=ran.node("a"), b=ran.node("b", failures=1), gated=["b"]))
    graph = inside_another(inner)
    assert asked(call(graph, {"n": 1}, THREAD)) == ["fork:b:1:gate"]
    with pytest.raises(FlowError):
        call(graph, Command(resume={"fork:b:1:gate": YES}), THREAD)
    assert call(graph, None, THREAD) == {"n": 1, "notes": ["a", "b"]}
    assert ran == {"a": 1, "b": 2}


def test_a_subgraphs_answer_never_reaches_its_next_gate(call):
    ran = Notes()
    inner = plain(line(a=ran.node("a"), b=ran.node("b"), gated=["a", "b"]))
    graph = inside_another(inner)
    call(graph, {"n": 1}, THREAD)
    with pytest.raises(ResumeError, match="by its id"):
        call(graph, Command(resume=YES), THREAD)
    assert asked(call(graph, Command(resume={"line:a:1:gate": YES}), THREAD)) == ["line:b:1:gate"]
    with suppress(ResumeError):  # LangGraph hands the subgraph the last answer again
        call(graph, None, THREAD)
    assert ran == {"a": 1}
    assert call(graph, Command(resume={"line:b:1:gate": YES}), THREAD)["notes"] == ["a", "b"]


def test_a_graph_that_a_node_calls_starts_afresh_each_time_as_on_other_targets(call):
    attempts = count(1)
    double = StateGraph(Outer).add_node("double", lambda state: {"n": state["n"] * 2})
    inner = double.add_edge(START, "double").compile()

    async def node(state):
        doubled = (await inner.ainvoke({"n": next(attempts)}))["n"]
        assert doubled > 2
        return {"n": doubled}

    graph = saved(line(a=node))
    with pytest.raises(FlowError, match="AssertionError"):
        call(graph, {}, THREAD)
    assert call(graph, None, THREAD)["n"] == 4
