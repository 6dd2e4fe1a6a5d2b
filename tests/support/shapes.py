"""A plain chain and each hard shape, as flows that generated code can import.

`SHAPES` gives each one's input and the state that it ends with, once every gate is approved.
"""

from typing import Annotated, NamedTuple

from pydantic import BaseModel

from flowc import END, Call, Flow, Map, Merge, SubFlow, tool


class Trip(BaseModel):
    n: int = 0
    trail: Annotated[list[str], Merge.append] = []


async def first(state):
    return {"trail": "first"}


async def left(state):
    return {"trail": "left"}


async def right(state):
    return {"trail": "right"}


def further(state):
    return {"trail": "further"}


async def count(state):
    return {"n": state.n + 1, "trail": "count"}


async def last(state):
    return {"trail": f"last after {len(state.trail)}"}


def odd_or_even(state):
    return "odd" if state.n % 2 else "even"


def again(state):
    return "again"


chain = Flow("chain", Trip)
chain.node("first", first)
chain.node("count", count, retries=2, timeout=30)
chain.node("last", last)
chain.edge("first", "count")
chain.edge("count", "last")
chain.edge("last", END)

fan_out = Flow("fan_out", Trip)
fan_out.node("first", first)
fan_out.node("right", right)
fan_out.node("left", left)
fan_out.node("last", last)
fan_out.edge("first", ["right", "left"])
fan_out.edge(["right", "left"], "last")
fan_out.edge("last", END)

uneven_join = Flow("uneven_join", Trip)
uneven_join.node("first", first)
uneven_join.node("left", left)
uneven_join.node("right", right)
uneven_join.node("further", further)
uneven_join.join("last", last)
uneven_join.edge("first", ["left", "right"])
uneven_join.edge("right", "further")
uneven_join.edge(["left", "further"], "last")
uneven_join.edge("last", END)

chained_joins = Flow("chained_joins", Trip)
chained_joins.node("first", first)
chained_joins.node("left", left)
chained_joins.node("right", right)
chained_joins.node("further", further)
chained_joins.join("meet")
chained_joins.node("count", count)
chained_joins.join("last", last)
chained_joins.edge("first", ["left", "right", "further"])
chained_joins.edge(["left", "right"], "meet")
chained_joins.edge("meet", "count")
chained_joins.edge(["count", "further"], "last")
chained_joins.edge("last", END)

route = Flow("route", Trip)
route.node("count", count)
route.node("left", left)
route.node("right", right)
route.join("last", last)
route.route("count", odd_or_even, {"odd": "left", "even": "right"})
route.edge(["left", "right"], "last")
route.edge("last", END)

capped_loop = Flow("capped_loop", Trip)
capped_loop.node("count", count)
capped_loop.node("last", last)
capped_loop.route("count", again, {"again": "count", "stop": END}, max_loops=2, on_exhausted="last")
capped_loop.edge("last", END)

nested_loops = Flow("nested_loops", Trip)
nested_loops.node("first", first)
nested_loops.node("count", count)
nested_loops.node("last", last)
nested_loops.edge("first", "count")
nested_loops.route("count", again, {"again": "count"}, max_loops=1, on_exhausted="last")
nested_loops.route("last", again, {"again": "first"}, max_loops=1, on_exhausted=END)

gates = Flow("gates", Trip)
gates.node("first", first)
gates.node("left", left, pause=True)
gates.node("right", right)
gates.node("last", last, pause=lambda state: {"trail": state.trail})
gates.edge("first", ["left", "right"])
gates.edge(["left", "right"], "last")
gates.edge("last", END)


class Batch(BaseModel):
    words: list[str]
    lengths: list[int] = []
    longest: int = 0


@tool(retries=1)
async def measure(word: str) -> int:
    return len(word)


@tool
async def largest(numbers: list[int]) -> int:
    return max(numbers)


map_and_call = Flow("map_and_call", Batch)
map_and_call.node("measure", Map("words", measure, into="lengths", concurrency=2))
map_and_call.node("pick", Call(largest, args=lambda s: {"numbers": s.lengths}, into="longest"))
map_and_call.edge("measure", "pick")
map_and_call.edge("pick", END)

sub_flow = Flow("sub_flow", Trip)
sub_flow.node(
    "inner", SubFlow(gates, input=lambda s: {"n": s.n}, output=lambda s: {"trail": s.trail})
)
sub_flow.node("count", count)
sub_flow.edge("inner", "count")
sub_flow.edge("count", END)


class State(BaseModel):
    configurable: int = 0
    trail: Annotated[list[str], Merge.append] = []


awkward_names = Flow("awkward_names", State)
awkward_names.node("State", first)
awkward_names.node("a2", left)
awkward_names.node("a10", right)
awkward_names.node("class", further)
awkward_names.node("trail", lambda state: {"configurable": 1})
awkward_names.node("configurable", last)
awkward_names.edge("State", ["a2", "a10"])
awkward_names.edge(["a2", "a10"], "class")
awkward_names.edge("class", "trail")
awkward_names.edge("trail", "configurable")
awkward_names.edge("configurable", END)


class Shape(NamedTuple):
    flow: Flow
    input: dict
    state: dict


def _trip(flow, n, *trail):
    return Shape(flow, {}, {"n": n, "trail": list(trail)})


#: By the flow's name, which is also its name in this module.
SHAPES = {
    shape.flow.name: shape
    for shape in [
        _trip(chain, 1, "first", "count", "last after 2"),
        _trip(fan_out, 0, "first", "left", "right", "last after 3"),
        _trip(uneven_join, 0, "first", "left", "right", "further", "last after 4"),
        _trip(chained_joins, 1, "first", "further", "left", "right", "count", "last after 5"),
        _trip(route, 1, "count", "left", "last after 2"),
        _trip(capped_loop, 3, "count", "count", "count", "last after 3"),
        _trip(
            nested_loops,
            4,
            *["first", "count", "count", "last after 3"],
            *["first", "count", "count", "last after 7"],
        ),
        _trip(gates, 0, "first", "left", "right", "last after 3"),
        Shape(
            map_and_call,
            {"words": ["a", "flow", "is"]},
            {"words": ["a", "flow", "is"], "lengths": [1, 4, 2], "longest": 4},
        ),
        _trip(sub_flow, 1, "first", "left", "right", "last after 3", "count"),
        Shape(
            awkward_names,
            {},
            {"configurable": 1, "trail": ["first", "right", "left", "further", "last after 4"]},
        ),
    ]
}
