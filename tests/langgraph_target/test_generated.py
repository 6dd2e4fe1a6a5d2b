"""The generated source, and the graph that LangGraph draws from it."""

import json
from pathlib import Path

import pytest
from support import shapes
from support.langgraph_flows import Notes, Tally, line, plain
from support.shapes import SHAPES

from flowc import END, Call, Flow, FlowError, Map, StaleCode, SubFlow, UsageError, tool
from flowc.compiler import generate, load_compiled, write_project
from flowc.loading import Origin
from flowc_langgraph.compile.analysis import Layout
from flowc_langgraph.compile.bundle import merge_config

START = "__start__"


def drawn(flow):
    return plain(flow).get_graph()


@pytest.mark.parametrize("name", sorted(SHAPES.keys() - {"awkward_names"}))
def test_the_drawing_has_the_flows_nodes_and_edges(name):
    nodes, picture = SHAPES[name].flow.validate().nodes, drawn(SHAPES[name].flow)
    assert picture.nodes.keys() == {START, *nodes, END}
    edges = {(n.name, to, bool(n.route)) for n in nodes.values() for to in n.targets}
    edges.add((START, next(iter(nodes)), False))
    assert {(edge.source, edge.target, edge.conditional) for edge in picture.edges} == edges


def test_a_routes_edges_are_labelled():
    labels = {
        edge.target: edge.data for edge in drawn(shapes.route).edges if edge.source == "count"
    }
    assert labels == {"left": "odd", "right": "even"}


@tool(confirm=True)
def risky(n: int) -> int:
    return n


@pytest.mark.parametrize(
    ("flow", "helpers"),
    [
        (shapes.chain, set()),
        (shapes.route, set()),
        (shapes.nested_loops, set()),
        (shapes.map_and_call, set()),
        (line(a=SubFlow(shapes.fan_out)), set()),
        (shapes.uneven_join, {"_merge"}),
        (shapes.gates, {"_merge", "_pause"}),
        (shapes.sub_flow, {"_pause"}),
        (line(a=lambda state, ctx: None), {"_pause"}),
        (line(a=Call(risky)), {"_pause"}),
        (line(a=Call("by_name")), {"_pause"}),
        (line(a=Map("notes", lambda item, state, ctx: None)), {"_pause"}),
    ],
)
def test_the_helper_nodes_that_a_flow_can_reach(flow, helpers):
    assert Layout(flow.validate()).nodes & {"_merge", "_pause"} == helpers


def test_reserved_names_are_renamed_and_helpers_give_way(tmp_path):
    names = ["configurable", "configurable_", "checkpoint_ns", "__interrupt__", "_begin", "notes"]
    ran = Notes()
    flow = line(**{name: ran.node(name) for name in names})
    assert plain(flow).invoke({})["notes"] == names
    renamed = {"configurable__", "checkpoint_ns_", "node__interrupt__"}
    assert drawn(flow).nodes.keys() - {"__start__", END, *names} == renamed
    notes = generate(
        flow.validate(), "langgraph", Origin("flow", tmp_path / "f.py"), tmp_path
    ).notes
    assert len(notes) == 3
    assert "'configurable', so that node is 'configurable__'" in notes[0]


def edited(folder, name, old, new):
    """A runner for a shape's generated project, after a change to its text."""
    flow, origin = SHAPES[name].flow, Origin(name, Path(shapes.__file__))
    write_project(generate(flow.validate(), "langgraph", origin, folder), folder)
    text = (folder / "graph.py").read_text(encoding="utf-8")
    assert old in text
    (folder / "graph.py").write_text(text.replace(old, new), encoding="utf-8")
    return load_compiled(flow, "langgraph", folder)


def test_a_dropped_edge_changes_the_run(tmp_path):
    runner = edited(tmp_path, "fan_out", 'builder.add_edge("first", "right")', "")
    expected = ["first", "left", "last after 2"]
    assert runner.run_sync().state.trail == runner.module.graph.invoke({})["trail"] == expected


def test_a_wrong_merge_rule_changes_the_run(tmp_path):
    with pytest.raises(FlowError, match="invalid_update"):
        edited(tmp_path, "fan_out", "Merge.append", "Merge.last").module.graph.invoke({})


def test_a_skipped_gate_changes_the_run(tmp_path):
    (request,) = edited(tmp_path, "gates", ", pause=True", "").run_sync().pending
    assert request.node == "last"


def test_an_added_gate_changes_the_run(tmp_path):
    assert edited(tmp_path, "chain", "retries=2", "pause=True").run_sync().status == "paused"


def test_a_join_that_is_not_deferred_changes_the_run(tmp_path):
    trail = edited(tmp_path, "uneven_join", ", defer=True", "").module.graph.invoke({})["trail"]
    assert sum(note.startswith("last") for note in trail) == 2


def test_an_edge_of_a_sub_flow_is_the_one_that_runs(tmp_path):
    runner = edited(tmp_path, "sub_flow", 'builder.add_edge("first", "left")', "")
    assert [request.path for request in runner.run_sync().pending] == ["inner/last"]


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ('builder.add_edge(START, "first")', "", "needs one edge from START"),
        ('("first", "right")', '("first", "wrong")', "an edge at 'wrong', which is no node"),
        ('("first", "right")', '(["first", "left"], "right")', "from several nodes at once"),
        ("steps.node(left)", "left", "a node 'left' that `steps.node` did not make"),
        ("steps.node(left)", "steps.node(left), timeout=1", "LangGraph's own timeout"),
        ('add_edge("last", END)', 'add_conditional_edges("last", len)', "other than a `steps"),
    ],
)
def test_what_the_flows_rules_cannot_run_is_refused(tmp_path, old, new, fault):
    with pytest.raises(StaleCode, match=fault):
        edited(tmp_path, "fan_out", old, new)


def test_the_builder_is_the_one_that_was_written_and_says_how_to_compile_it():
    builder = plain(shapes.chain).builder
    assert builder.nodes.keys() == shapes.chain.validate().nodes.keys()
    with pytest.raises(UsageError, match=r"build\(checkpointer\)"):
        builder.compile().invoke({})


@pytest.mark.parametrize(
    ("label", "targets"),
    [
        ("configurable", ["configurable", END]),
        ("a: b", {"a: b": "configurable", "no": END}),
        ((1, 2), {(1, 2): "configurable", (): END}),
    ],
)
def test_a_route_reaches_a_renamed_node_by_any_label(label, targets):
    flow = Flow("routed", Tally)
    flow.node("__start__", lambda state: None)
    flow.node("configurable", lambda state: {"n": 1})
    flow.route("__start__", lambda state: label, targets)
    flow.edge("configurable", END)
    assert plain(flow).invoke({})["n"] == 1


def test_the_description_is_the_graphs_and_follows_the_flow(tmp_path):
    def config(description):
        flow = line(a=lambda state: None)
        flow.description = description
        project = generate(flow.validate(), "langgraph", Origin("f", tmp_path / "f.py"), tmp_path)
        return json.loads(project.files["langgraph.json"])

    old, new = config("Old."), config("New.")
    assert new["graphs"] == {"line": {"path": "./graph.py:graph", "description": "New."}}
    assert merge_config(new, old, old) == new
    assert merge_config(new, own := config("The user's own."), old) == own
