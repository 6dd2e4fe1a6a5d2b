import os
import random

import pytest
from support.canvases import (
    canvas,
    const,
    end,
    loop,
    node,
    outputs_of,
    ref,
    rule,
    schema,
    start,
    template,
)

from flowc import FlowError, FlowRunner, InputError
from flowc.canvas import Executions, Limits, Settings, canvas_input, canvas_outputs, parse_canvas


def echo(id, **values):
    return node(id, "variable", values)


def random_canvas(rng):
    """A graph with dead ends, orphans and shared targets, and the ports that it will choose."""
    ids = ["s", *(f"n-{i}" for i in range(rng.randint(1, 10))), "e"]
    nodes, wiring, chosen = [start(), end()], [], {}
    for place, id in enumerate(ids[:-1]):
        later, sources = ids[place + 1 :], [id]
        if place and rng.random() < 0.4:
            chosen[id], sources = rng.choice("pq"), [f"{id}:p", f"{id}:q"]
            nodes.append(node(id, "condition", {"branchKey": const(chosen[id])}))
        elif place:
            nodes.append(echo(id))
        for source in sources:
            count = rng.randint(1 if id in chosen else 0, min(3, len(later)))
            wiring += [f"{source}>{target}" for target in rng.sample(later, count)]
    rng.shuffle(nodes)
    return canvas(*nodes, wiring=" ".join(wiring)), ids, chosen


@pytest.mark.parametrize("seed", range(int(os.environ.get("FLOWC_RANDOM_CANVASES", 300)) // 50))
async def test_a_node_runs_once_if_an_edge_is_taken_and_after_all_have_settled(seed):
    rng = random.Random(seed)
    for _ in range(50):
        document, ids, chosen = random_canvas(rng)
        edges = [
            (e["sourceNodeID"], e.get("sourcePortID"), e["targetNodeID"]) for e in document["edges"]
        ]
        expected = ["s"]
        for id in ids:
            if any(a in expected and port == chosen.get(a) and b == id for a, port, b in edges):
                expected.append(id)
        graph, events = parse_canvas(document), []
        log = Executions(graph)
        runner = FlowRunner(
            graph, listeners=[lambda e, log=log, events=events: events.append((e.type, log(e)))]
        )
        if "e" in expected:
            await runner.run()
        else:
            with pytest.raises(FlowError, match="reached no End"):
                await runner.run()
        order = [(type, execution.node) for type, execution in events if execution]
        assert sorted(id for type, id in order if type == "node.started") == sorted(expected)
        for a, _, b in edges:
            if a in expected and b in expected:
                assert order.index(("node.finished", a)) < order.index(("node.started", b))


async def test_every_end_that_is_reached_adds_its_outputs():
    other = node("e2", "end", {"b": const(2)})
    document = canvas(start(), end(a=const(1)), other, wiring="s>e s>e2")
    assert await outputs_of(document) == {"a": 1, "b": 2}


async def test_comments_and_groups_are_ignored():
    inner = canvas(echo("a", x=const(1)), echo("b", x=ref("a.x")))
    group = node("g", "group") | {"blocks": inner["nodes"], "edges": inner["edges"]}
    document = canvas(start(), node("1", "comment"), group, end(x=ref("b.x")), wiring="s>a b>e 1>e")
    assert await outputs_of(document) == {"x": 1}


async def test_ids_and_input_names_can_be_any_text():
    names = ["a-b", "a_b", "model_config", "json", "_x", "名", "type", "content", "$", "1"]
    steps = [echo(id, v=ref(f"s.{id}")) for id in names]
    document = canvas(
        start(**dict.fromkeys(names, "string")), *steps, end(**{n: ref(f"{n}.v") for n in names})
    )
    inputs = {name: name.upper() for name in names}
    assert await outputs_of(document, inputs) == inputs


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (template("{{s.o}} {{ s.o.list[1] }} {{s.f}} {{s.no}}."), '{"list":[1,"é"]} é 2 .'),
        (template('${s.f} ${HOME} {{"a": 1}} {"n":{{s.f}}}'), '2 ${HOME} {{"a": 1}} {"n":2}'),
        (template("{{s.text}}"), "{{s.f}}"),
        (template("{{global.g}} {{inputs.f}} {{s.o.list.length}}"), "[1] 2 2"),
        ({"type": "expression", "content": "${s.o.list}"}, [1, "é"]),
        ({"type": "expression", "content": "s.f"}, 2),
        ({"type": "expression", "content": "True"}, True),
        ({"type": "expression", "content": "${s.f} + 1"}, "2 + 1"),
        ({"inner": ref("s.f"), "gone": ref("s.no"), "plain": 1}, {"inner": 2, "plain": 1}),
        (const({"type": "ref", "content": ["x"]}), {"type": "ref", "content": ["x"]}),
    ],
)
async def test_values(value, expected):
    document = canvas(start(o="object", f="number", text="string"), end(v=value))
    document["globalVariable"] = schema(g={"type": "array", "default": "[1]"})
    inputs = {"o": {"list": [1, "é"]}, "f": 2.0, "text": "{{s.f}}"}
    assert await outputs_of(document, inputs) == {"v": expected}


async def test_defaults_come_before_required_and_a_mistyped_value_fails():
    wanted = schema(["n"], n={"type": "integer", "default": 3})
    document = canvas(start(), node("e", "end", {"n": ref("s.n")}, inputs=wanted))
    assert await outputs_of(document) == {"n": 3}
    with pytest.raises(FlowError, match=r"inputs\.n must be of type integer, not boolean"):
        await outputs_of(document, {"n": True})


async def test_inputs_are_checked_before_the_run():
    document = canvas(start(["when"], when="date-time", n="integer"), end(when=ref("s.when")))
    assert await outputs_of(document, {"when": "2026-01-02T03:04Z"}) == {
        "when": "2026-01-02T03:04Z"
    }
    for bad in ({}, {"when": None}, {"when": "soon"}, {"when": "2026-01-02", "n": "1"}):
        with pytest.raises(InputError):
            await outputs_of(document, bad)


def test_an_input_that_nothing_reads_is_dropped_unless_it_looks_misspelled():
    graph = parse_canvas(canvas(start(question="string"), end()))
    assert canvas_input(graph, {"question": "q", "canvas_nodes": []}) == {"question": "q"}
    with pytest.raises(InputError, match="Did you mean 'question'"):
        canvas_input(graph, {"questoin": "q"})


async def port_for(inputs, type="condition", ports=("yes", "else"), values=None, **data):
    wiring = " ".join(["s>c", *(f"c:{port}>e" for port in ports)])
    document = canvas(
        start(), node("c", type, values, **data), end(p=ref("c.branchKey")), wiring=wiring
    )
    return (await outputs_of(document, inputs))["p"]


@pytest.mark.parametrize(
    ("left", "operator", "right", "expected"),
    [
        *((empty, "is_empty", (), True) for empty in (None, "", [], {})),
        *((full, "is_empty", (), False) for full in (0, False, " ", [None])),
        (1, "eq", [1.0], True),
        (None, "eq", [0], False),
        (None, "neq", [0], True),
        (None, "lte", [0], False),
        (None, "is_false", (), False),
        (False, "is_false", (), True),
        (None, "not_contains", ["a"], True),
        ([1], "contains", [True], False),
        ({"a": 1}, "contains", ["a"], True),
        ("a", "nin", ['["ab"]'], True),
        ("2026-01-01T01:00:00+02:00", "lt", ["2026-01-01T00:00:00Z"], True),
        ("2026-01-01T02:00:00+02:00", "eq", ["2026-01-01T00:00:00Z"], True),
        ("5", "gt", [3], "cannot compare string and number"),
        (1, "eq", [True], "cannot compare number and boolean"),
        ("a", "in", ["abc"], "cannot compare string and string"),
    ],
)
async def test_the_editors_rules(left, operator, right, expected):
    chosen = port_for({"x": left}, conditions=[rule("yes", "s.x", operator, *right)])
    if isinstance(expected, str):
        with pytest.raises(FlowError, match=expected):
            await chosen
    else:
        assert await chosen == ("yes" if expected else "else")


@pytest.mark.parametrize(
    ("left", "operator", "right", "expected"),
    [
        ("10", ">", "9", "yes"),
        ("1.0", "==", 1, "yes"),
        ("007", "eq", "7", "else"),
        (True, "EQ", "true", "yes"),
        (120, "starts_with", 12, "yes"),
        ("false", "truthy", None, "else"),
        (0, "falsy", None, "yes"),
        (0, "ne", 0, "else"),
    ],
)
async def test_flat_rules(left, operator, right, expected):
    flat = {"branchKey": "yes", "leftKey": "x", "operator": operator, "value": right}
    assert await port_for({"x": left}, values={"x": ref("s.x")}, conditions=[flat]) == expected


async def test_without_a_matching_rule_an_input_can_choose():
    assert await port_for({}, ports=("true", "false"), values={"passed": const(False)}) == "false"


@pytest.mark.parametrize(
    ("x", "port"), [(3, "branch.0"), (9, "branch.1"), (0, "branch.1"), (7, "else")]
)
async def test_multi_condition(x, port):
    branch = [
        {"logic": "and", "conditions": [rule("a", "s.x", "gt", 1), rule("b", "s.x", "lt", 5)]},
        {"logic": "or", "conditions": [rule("c", "s.x", "eq", 9), rule("d", "s.x", "eq", 0)]},
    ]
    ports = ("branch.0", "branch.1", "else")
    assert await port_for({"x": x}, "multi-condition", ports, branch=branch) == port


def nested_loops():
    cell = echo("cell", text=template("{{s.tag}}{{rows_locals.index}}:{{cols_locals.item}}"))
    inner = loop("cols", "rows_locals.item", cell, texts=ref("cell.text"))
    outer = loop("rows", "s.table", inner, all=ref("cols.texts"))
    return canvas(start(table="array", tag="string"), outer, end(all=ref("rows.all")))


async def test_nested_loops_read_the_scopes_around_them():
    graph = parse_canvas(nested_loops())
    log = Executions(graph)
    result = await FlowRunner(graph, listeners=[log]).run({"table": [[1, 2], [], [3]], "tag": "#"})
    assert canvas_outputs(result) == {"all": [["#0:1", "#0:2"], [], ["#2:3"]]}
    cells = [(e.items, e.inputs, e.status) for e in log.all.values() if e.node == "cell"]
    assert cells == [
        ([0, 0], {"text": "#0:1"}, "succeeded"),
        ([0, 1], {"text": "#0:2"}, "succeeded"),
        ([2, 0], {"text": "#2:3"}, "succeeded"),
    ]


async def test_each_item_has_a_fresh_scope():
    check = node("c", "condition", conditions=[rule("yes", "l_locals.item", "is_true")])
    blocks = check, echo("a", v=const("ran")), echo("b", v=template("<{{a.v}}>"))
    each = loop("l", "s.x", *blocks, wiring="c:yes>a c:else>b a>b", b=ref("b.v"), a=ref("a.v"))
    outputs = await outputs_of(canvas(start(), each, end(l=ref("l"))), {"x": [True, False]})
    assert outputs == {"l": {"b": ["<ran>", "<>"], "a": ["ran"]}}


async def test_break_and_continue_let_sibling_paths_finish_and_discard_the_item():
    seen = []
    rules = [rule("skip", "l_locals.item", "eq", 2), rule("stop", "l_locals.item", "eq", 4)]
    each = loop(
        "l",
        "s.x",
        *(node("c", "condition", conditions=rules), node("k", "continue"), node("b", "break")),
        *(echo("w"), echo("w2"), node("note", "note", {"n": ref("l_locals.item")}), echo("rest")),
        wiring="c:skip>k c:stop>b c:else>rest w>w2 w2>note",
        kept=ref("l_locals.item"),
    )
    settings = Settings(nodes={"note": lambda inputs: seen.append(inputs["n"])})
    document = canvas(start(), each, end(kept=ref("l.kept")))
    assert await outputs_of(document, {"x": [1, 2, 3, 4, 5]}, settings) == {"kept": [1, 3]}
    assert seen == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("limits", "message"),
    [(Limits(loop_items=2), "3 items, and the limit is 2"), (Limits(iterations=6), "run 6 items")],
)
async def test_loop_limits(limits, message):
    with pytest.raises(FlowError, match=message):
        await outputs_of(nested_loops(), {"table": [[1, 2]] * 3}, Settings(limits=limits))


async def test_a_value_that_doubles_at_each_node_is_stopped():
    steps = [echo(f"n{i + 1}", v=template("{{n%d.v}}" % i * 2)) for i in range(60)]  # noqa: UP031
    document = canvas(start(), echo("n0", v=const("x")), *steps, end())
    with pytest.raises(FlowError, match="reads over 100,000 bytes"):
        await outputs_of(document, settings=Settings(limits=Limits(read_bytes=100_000)))
