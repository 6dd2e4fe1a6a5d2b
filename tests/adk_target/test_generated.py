"""The graph that the generator draws, and what edits to its file do."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import shapes
from support.adk_flows import Bodies, Chat, Log, agent, staged, stepped
from support.shapes import SHAPES

from flowc import END, Flow, FlowError, FlowRunner, compile_flow
from flowc.codegen.definition import Definition
from flowc.compiler import generate, load_compiled, write_project
from flowc.engine import shape_of
from flowc.loading import Origin
from flowc.targets import Source
from flowc_adk import target
from flowc_adk.compile.stages import STEPPER, plan_stages


def project(flow):
    graph = flow.validate()
    return target.generate(Source(graph, Definition(graph), "flows.py"))


def names(flow):
    return [node.name for node in agent(flow).graph.nodes[1:]]


@pytest.mark.parametrize("shape", SHAPES)
def test_every_node_is_drawn_once_under_its_own_name(shape):
    flow = SHAPES[shape].flow
    assert sorted(n for n in names(flow) if n[0] != "_") == sorted(flow.validate().nodes)
    assert project(flow).notes == []


@pytest.mark.parametrize(
    ("shape", "helpers"),
    [
        ("chain", []),
        ("route", []),
        ("capped_loop", ["_end"]),
        ("fan_out", ["_join_left_right", "_merge_left_right"]),
        ("gates", ["_pause_left_right", "_join_left_right", "_merge_left_right"]),
    ],
)
def test_helpers_appear_only_where_needed(shape, helpers):
    assert [name for name in names(SHAPES[shape].flow) if name[0] == "_"] == ["_start", *helpers]


def test_edges_carry_the_flows_own_labels():
    edges = agent(shapes.route).graph.edges
    routed = {(e.from_node.name, e.route, e.to_node.name) for e in edges if e.route}
    assert routed == {("count", "odd", "left"), ("count", "even", "right")}


async def test_the_stepper_is_named_and_runs_nodes_under_their_own_names(ran):
    (note,) = project(stepped(ran)).notes
    assert "stepper" in note
    assert note.endswith(": a.")
    chat = Chat(agent(stepped(ran)))
    assert (await chat.send({}))["notes"] == ["first", "a", "b", "a", "last"]
    assert [event.node_name for event in chat.events].count("a") == 2


AWKWARD = ["__START__", "__DEFAULT__", "_start", "_end", "START", "nodes", "FLOW", "user", "l", "_"]


def awkward(ran):
    flow = Flow("user", Log)
    order = [*AWKWARD, "x" * 90, "x" * 91, "_1", "list", "None"]
    for name, following in zip(order, [*order[1:], END], strict=True):
        flow.node(name, ran(name), pause=name == "user")
        flow.route(name, lambda state, to=following: to, {following, END})
    return flow, order


async def test_reserved_names_are_renamed_and_helpers_give_way(ran):
    flow, order = awkward(ran)
    assert {"__START___", "__DEFAULT___", "_start_", "_end_", *order[2:]} == set(names(flow))
    assert len(project(flow).notes) == 2
    chat = Chat(agent(flow))
    await chat.send({})
    assert (await chat.answer({"user:user:1:gate": {"approve": True}}))["notes"] == order


def test_awkward_names_pass_ruff(tmp_path):
    order = [*AWKWARD, "a_rather_long_name_for_a_node_" * 2, "_1", "list", "None"]
    wide = {f"a_long_name_for_sibling_number_{i}": shapes.last for i in range(2)}
    flow = staged(*({name: shapes.last} for name in order), wide, state=shapes.Trip, name="n" * 50)
    write_project(project(flow), tmp_path)
    for check in (["check"], ["format", "--diff"]):
        command = [sys.executable, "-m", "ruff", *check, "--isolated", "--no-cache", "."]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout


def choosing(count, picks):
    ran, flow, options = Bodies(), Flow("flow", Log), [f"o{i:02}" for i in range(count)]
    flow.node("pick", ran("pick"))
    for name in options:
        flow.node(name, ran(name))
    flow.join("meet", ran("meet"))
    flow.join("last", ran("last"))
    flow.route("pick", lambda state: picks, [*options, "last", END], many=True)
    flow.edge(options, "meet")
    flow.edge("meet", "last")
    flow.edge("last", END)
    return flow


@pytest.mark.parametrize(
    "picks", [["o03"], ["o01", "o17"], [END], ["last", "o02"], [f"o{i:02}" for i in range(30)]]
)
async def test_a_route_with_a_billion_outcomes_still_runs(picks):
    flow = choosing(30, picks)
    assert set(flow.validate().nodes) < set(names(flow))
    result, expected = await compile_flow(flow, "adk").run(), await FlowRunner(flow).run()
    assert (result.state, result.steps) == (expected.state, expected.steps)


def test_the_survey_gives_up_on_many_parallel_loops(ran):
    flow, loops = Flow("flow", Log), [f"loop{i}" for i in range(40)]
    flow.node("first", ran("first"))
    flow.edge("first", loops)
    for name in loops:
        flow.node(name, ran(name))
        flow.route(name, lambda state: END, [name, END], max_loops=1)
    plan = plan_stages(flow.validate())
    assert plan.stepped == sorted(loops)
    assert STEPPER in plan.exits[tuple(sorted(loops))]
    assert compile_flow(flow, "adk").run_sync().steps == 2


def test_a_chain_too_long_for_adks_recursion_builds():
    assert len(names(staged(*({f"n{i}": shapes.last} for i in range(1500))))) == 1501


def edited(folder, shape, old, new):
    flow = SHAPES[shape].flow
    origin = Origin(shape, Path(shapes.__file__).resolve())
    write_project(generate(flow.validate(), "adk", origin, folder), folder)
    file = folder / target.entry(flow.validate())
    source = file.read_text()
    assert old in source
    file.write_text(source.replace(old, new))
    return load_compiled(flow, "adk", folder)


async def test_a_wrong_merge_rule_changes_the_run(tmp_path):
    runner = edited(tmp_path, "fan_out", '"trail": Merge.append', '"trail": Merge.replace')
    with pytest.raises(FlowError) as caught:
        await runner.run()
    assert caught.value.kind == "invalid_update"


async def test_a_skipped_gate_changes_the_run(tmp_path):
    before = await compile_flow(shapes.gates, "adk").run()
    after = await edited(tmp_path, "gates", "left, pause=True", "left").run()
    assert [r.node for r in (*before.pending, *after.pending)] == ["left", "last"]


@pytest.mark.parametrize(
    ("shape", "old", "new"),
    [
        ("fan_out", '"first", first', '"first", first, to=["right"]'),
        ("fan_out", "(merge_left_right, last_node),", ""),
        ("fan_out", "((left_node, right_node), join", "((left_node, right_node, start), join"),
        ("fan_out", 'nodes.sibling("left"', 'nodes.node("left"'),
        ("chain", "(count_node, last_node),", ""),
        ("chain", "(first_node, count_node),", "(first_node, last_node), (start, count_node),"),
        ("chain", '"count", count', '"count", count, to=["__end__"]'),
        ("sub_flow", "(START, first_node),", "(START, first_node), (START, last_node),"),
    ],
)
async def test_a_wrong_edge_never_ends_a_run_in_silence(tmp_path, shape, old, new):
    for run in (lambda runner: runner.run(), lambda r: Chat(r.module.root_agent).send({})):
        with pytest.raises(FlowError, match="does not match the flow"):
            await run(edited(tmp_path, shape, old, new))


async def test_the_edges_are_the_ones_that_run(tmp_path):
    swapped = '{"odd": right_node, "even": left_node}'
    runner = edited(tmp_path, "route", '{"odd": left_node, "even": right_node}', swapped)
    trails = [(await each.run()).state.trail for each in (FlowRunner(shapes.route), runner)]
    assert [trail[1] for trail in trails] == ["left", "right"]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_flow_that_is_read_from_the_edges_is_the_users_own(shape):
    def exits(graph):
        routes = {name: node.route for name, node in graph.nodes.items() if node.route}
        labels = {name: [*route.by_label.items()] for name, route in routes.items()}
        return labels, list(graph.nodes), shape_of(graph)

    flow = SHAPES[shape].flow
    assert exits(compile_flow(flow, "adk").module.FLOW) == exits(flow.validate())


@pytest.mark.parametrize(
    ("shape", "spelt_out"),
    [
        *(
            (shape, [])
            for shape in ("chain", "route", "fan_out", "gates", "nested_loops", "sub_flow")
        ),
        ("uneven_join", ['to=["last"]']),
    ],
)
def test_an_exit_is_spelt_out_only_if_the_edges_do_not_say_it(shape, spelt_out):
    text = project(flow := SHAPES[shape].flow).files[target.entry(flow.validate())]
    assert re.findall(r"\b(?:to|targets)=[\[{].*[\]}]", text) == spelt_out
