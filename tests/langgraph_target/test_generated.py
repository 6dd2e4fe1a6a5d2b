"""The generated source, and the graph that LangGraph draws from it."""

from pathlib import Path

import pytest
from support import shapes
from support.langgraph_flows import Notes, line, plain
from support.shapes import SHAPES

from flowc import END, Call, FlowError, Map, StaleCode, SubFlow, tool
from flowc.compiler import generate, load_compiled, write_project
from flowc.loading import Origin

HELPERS = {"__start__", END, "_begin", "_merge", "_pause"}


def drawn(flow):
    return plain(flow).get_graph()


@pytest.mark.parametrize("name", sorted(SHAPES.keys() - {"awkward_names"}))
def test_the_drawing_has_the_flows_nodes_and_edges(name):
    nodes, picture = SHAPES[name].flow.validate().nodes, drawn(SHAPES[name].flow)
    assert picture.nodes.keys() - HELPERS == nodes.keys()
    own = {(e.source, e.target) for e in picture.edges if {e.source, e.target} <= {*nodes, END}}
    assert own == {(node.name, to) for node in nodes.values() for to in node.targets}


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
def test_helper_nodes_appear_only_where_needed(flow, helpers):
    assert drawn(flow).nodes.keys() & {"_merge", "_pause"} == helpers


def test_reserved_names_are_renamed_and_helpers_give_way(tmp_path):
    names = ["configurable", "configurable_", "checkpoint_ns", "__interrupt__", "_begin", "notes"]
    ran = Notes()
    flow = line(**{name: ran.node(name) for name in names})
    assert plain(flow).invoke({})["notes"] == names
    renamed = {"configurable__", "checkpoint_ns_", "node__interrupt__", "_begin_"}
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
    runner = edited(tmp_path, "fan_out", 'to=["right", "left"]', 'to=["left"]')
    expected = ["first", "left", "last after 2"]
    assert runner.run_sync().state.trail == runner.module.graph.invoke({})["trail"] == expected


def test_a_wrong_merge_rule_changes_the_run(tmp_path):
    with pytest.raises(FlowError, match="invalid_update"):
        edited(tmp_path, "fan_out", "Merge.append", "Merge.last").module.graph.invoke({})


def test_a_skipped_gate_changes_the_run(tmp_path):
    (request,) = edited(tmp_path, "gates", "pause=True, ", "").run_sync().pending
    assert request.node == "last"


def test_a_flow_that_has_come_to_need_a_helper_is_refused(tmp_path):
    with pytest.raises(StaleCode, match="now needs the node '_pause'"):
        edited(tmp_path, "chain", "retries=2", "pause=True")
