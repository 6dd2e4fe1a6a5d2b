import inspect
import operator
import threading
from collections.abc import Callable
from typing import Annotated

import pytest
from pydantic import BaseModel, ConfigDict, create_model
from support.flows import chain

from flowc import END, UNBOUNDED, Call, Flow, FlowDefinitionError, Map, Merge, SubFlow, tool


class State(BaseModel):
    n: int = 0
    items: list[int] = []


def noop(state):
    return None


@tool
def double(value: int) -> int:
    return value * 2


def problems(flow):
    try:
        flow.validate()
    except FlowDefinitionError as error:
        return error.problems
    return ()


def codes(flow):
    return [problem.code for problem in problems(flow)]


def wired(edges, joins="", repeat=""):
    """From "a>bc b?cd c*de": edges, a route, a route to many. "." is END; "!x" loops to x."""
    flow, exits = Flow("flow", State), {part[0]: part[1:] for part in edges.split()}
    for name, exit in exits.items():
        (flow.join if name in joins else flow.node)(name, noop, repeat=name in repeat)
        ahead, _, back = exit[1:].partition("!")
        targets = [END if target == "." else target for target in ahead + back]
        if exit[0] == ">":
            flow.edge(name, targets)
        else:
            limit = 2 if back else None
            flow.route(name, noop, targets, many=exit[0] == "*", max_loops=limit, loop=list(back))
    return flow


def test_every_problem_is_reported_at_once_with_its_line_and_fix():
    flow, first = Flow("flow", State), inspect.currentframe().f_lineno
    flow.node("plan", noop)
    flow.node("plan", noop)
    flow.node("bad name", lambda: None)
    flow.edge("plan", "pla")
    found = problems(flow)
    assert [(p.code, p.line - first) for p in found] == [
        ("duplicate-node", 2),
        ("bad-name", 3),
        ("bad-signature", 3),
        ("no-exit", 3),
        ("unreachable", 3),
        ("unknown-node", 4),
    ]
    assert {p.file for p in found} == {__file__}
    assert found[-1].fix == "Did you mean 'plan'?"


@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        ("a>b b>a", ["no-end", "no-end", "unbounded-cycle"]),
        ("a?ab b>.", ["unbounded-cycle"]),
        ("a>b b?.!a", []),
        ("a?.!b b>.", ["bad-loop"]),
        ("a>. b>.", ["unreachable"]),
        ("a>b b?c!b c?.!a", []),
    ],
)
def test_structure(edges, expected):
    assert codes(wired(edges)) == expected


@pytest.mark.parametrize(
    ("edges", "joins", "twice"),
    [
        ("a>bd b>d d>.", "", "d"),
        ("a>bd b>d d>e e>.", "d", ""),
        ("a>bc b>d c>d d>.", "", ""),
        ("a?bd b>d d>.", "", ""),
        ("a*bd b>d d>.", "", "d"),
        ("a>bc b?d!b c>d d>.", "", "d"),
        ("a>bc b?de c>d e>d d>.", "", "d"),
        ("a>bc b>j c>d j>d d>.", "j", "d"),
        ("a>bc b>j c>e e>k j>d k>d d>.", "jk", ""),
        ("a>bcx b>m c>m m?pz p>z z>. x>y y>w w>v v>u u>.", "", ""),
        ("a>bc b>d c>d d?.!a", "", ""),
        ("a>bc b>d c>d d?e!d e>.", "", ""),
    ],
)
def test_a_node_that_uneven_branches_would_run_twice(edges, joins, twice):
    found = problems(wired(edges, joins))
    assert [(p.code, p.node) for p in found] == [("runs-twice", name) for name in twice]
    assert codes(wired(edges, joins, repeat=twice)) == []


def looping(**options):
    flow = Flow("flow", State)
    flow.node("a", noop)
    flow.node("b", noop)
    flow.edge("a", "b")
    flow.route("b", noop, options.pop("targets", ["a", END]), **options)
    return flow


def test_the_loop_edge_is_found_when_only_one_target_leads_back():
    assert looping(max_loops=UNBOUNDED).validate().nodes["b"].route.loop == ("a",)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"max_loops": 1, "targets": ["a", "b", END]}, "missing-loop"),
        ({"max_loops": 1, "on_exhausted": "a"}, "bad-loop"),
        ({"max_loops": 1, "on_exhausted": "c"}, "unknown-node"),
        ({"max_loops": -1}, "bad-option"),
        ({"max_loops": lambda: 1}, "bad-signature"),
        ({"loop": ["a"]}, "bad-loop"),
        ({"max_loops": 1, "targets": ["a", "END"]}, "unknown-node"),
    ],
)
def test_loop_options(options, code):
    assert codes(looping(**options)) == [code]


def test_a_node_with_both_kinds_of_exit():
    flow = looping(max_loops=1)
    flow.edge("b", END)
    assert codes(flow) == ["mixed-exits"]


@pytest.mark.parametrize(
    ("action", "code"),
    [
        (lambda a, b, c: None, "bad-signature"),
        (lambda state: (yield), "bad-signature"),
        (42, "bad-signature"),
        (double, "bad-signature"),
        (Call(double), "bad-signature"),
        (Call(double, args={"value": 1, "valu": 1}), "bad-signature"),
        (Call(double, args=lambda: {"value": 1}), "bad-signature"),
        (Call(tool(lambda *values: 1), args=dict), "bad-signature"),
        (Call(double, args=lambda s: {}, into="m"), "unknown-field"),
        (Map("item", double, into="items"), "unknown-field"),
        (Map("items", lambda item, state: 1), "bad-signature"),
        (Map("items", double, concurrency=0), "bad-option"),
        (Map("items", double, errors_into="items"), "bad-option"),
        (SubFlow(wired("a>. b>.")), "unreachable"),
        (SubFlow(wired("a>."), input=lambda: 1), "bad-signature"),
    ],
)
def test_actions(action, code):
    assert codes(chain(State, action)) == [code]


def test_a_flow_cannot_contain_itself():
    flow = Flow("flow", State)
    flow.node("a", SubFlow(flow))
    flow.edge("a", END)
    assert codes(flow) == ["recursive-flow"]


@pytest.mark.parametrize(
    ("annotation", "code"),
    [
        (Annotated[int, Merge.append], "bad-merge"),
        (Annotated[str, Merge.sum], "bad-merge"),
        (Annotated[list[State], Merge.keyed("m")], "bad-merge"),
        (Annotated[list[State], Merge.keyed], "bad-merge"),
        (Annotated[list[int], operator.add], "bad-merge"),
        (Annotated[list[int], Merge.append] | None, "bad-merge"),
        (Annotated[int, Merge.by(abs)], "bad-signature"),
        (Callable[[], int], "unstorable-field"),
        (dict[str, list[threading.Event]], "unstorable-field"),
    ],
)
def test_fields(annotation, code):
    config = ConfigDict(arbitrary_types_allowed=True)
    model = create_model("Model", field=(annotation, None), __config__=config)
    assert codes(chain(model, noop)) == [code]


def test_nodes_can_be_added_by_decorator():
    flow = Flow("flow", State)

    @flow.node
    def first(state): ...

    @flow.node(retries=1)
    def second(state): ...

    @flow.join("third", label="The end")
    def other(state): ...

    flow.edge("first", "second")
    flow.edge("second", "third")
    flow.edge("third", END)
    nodes = flow.validate().nodes
    assert [(n.name, n.action, n.retries, n.join) for n in nodes.values()] == [
        ("first", first, 0, False),
        ("second", second, 1, False),
        ("third", other, 0, True),
    ]


def test_the_graph_is_frozen_and_later_building_leaves_it_alone():
    flow = chain(State, noop)
    graph = flow.validate()
    flow.node("late", noop)
    assert list(graph.nodes) == ["n0"]
    with pytest.raises(AttributeError):
        graph.name = "other"
    with pytest.raises(TypeError):
        graph.nodes["late"] = None
