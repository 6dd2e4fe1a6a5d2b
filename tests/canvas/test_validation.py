import copy
import json
import random
from pathlib import Path

import pytest
from support.canvases import (
    canvas,
    const,
    end,
    http,
    loop,
    node,
    ref,
    rule,
    schema,
    start,
    template,
)

from flowc import FlowDefinitionError, FlowError, FlowRunner, InputError, UsageError
from flowc.canvas import Limits, Settings, load_canvas, parse_canvas, validate_canvas

EXAMPLES = Path(__file__).parents[2] / "examples" / "canvases"


def found(document, inputs=None, **settings):
    return {(p.code, p.node) for p in validate_canvas(document, inputs, Settings(**settings))}


def test_every_problem_is_listed_under_the_canvass_own_ids():
    body = node("in-1", "variable", {"v": ref("nowhere.x")}), node("in-2", "end")
    document = canvas(
        start(),
        node("a-1", "lmm"),
        node("a-2", "llm", {"prompt": template("{{in-1.v}}")}),
        node("a-3", "variable", inputs=schema(["x"])),
        node("a-4", "condition", conditions=[rule("k", "s.x", "bigger", 1)]),
        node("a-5", "break"),
        node("a-6", "code", script={"language": "python", "content": "1"}),
        node("a-7", "variable", {"v": {"type": "reff", "content": []}}),
        node("a-7", "variable"),
        loop("l-1", "s.x", *body, wiring="in-1>in-1", out=ref("gone.x")),
        wiring="s>ghost a-1>a-2 a-2>a-1 a-4>a-5",
    )
    assert found(document) == {
        ("no-end", None),
        ("unknown-node", "s"),
        *(("unknown-type", "a-1"), ("cycle", "a-1")),
        *(("missing-input", "a-2"), ("unknown-node", "a-2"), ("missing-input", "a-3")),
        *(("bad-node", "a-4"), ("bad-edge", "a-4"), ("misplaced", "a-5"), ("bad-node", "a-6")),
        *(("bad-value", "a-7"), ("duplicate-node", "a-7"), ("unknown-node", "l-1")),
        *(("cycle", "in-1"), ("unknown-node", "in-1"), ("misplaced", "in-2")),
    }
    with pytest.raises(FlowDefinitionError, match="Did you mean 'llm'"):
        parse_canvas(document)


def test_every_bad_input_is_listed():
    inner = schema(["deep"], deep={"type": "array", "items": {"type": "string"}})
    document = canvas(start(["a", "b"], a="string", b=inner, c={"enum": [1, 2]}), end())
    problems = validate_canvas(document, {"b": {"deep": ["x", 1]}, "c": 3})
    assert [(p.node, p.message) for p in problems] == [
        ("s", "Invalid input: a is required."),
        ("s", "Invalid input: b.deep[1] must be of type string, not number."),
        ("s", "Invalid input: c must be one of [1, 2]."),
    ]


def test_a_body_that_is_not_sent_is_not_checked():
    body = {"bodyType": "none", "json": template("{{removed.x}}")}
    assert found(canvas(start(), http("{{s.url}}", body=body), end())) == set()


def test_limits():
    inner = loop("l2", "s.x", loop("l3", "s.x"))
    document = canvas(start(y="string"), loop("l1", "s.x", inner), end())
    assert found(document, limits=Limits(nodes=5, nesting=3, inputs=2)) == set()
    for limit in ({"nodes": 4}, {"nesting": 2}, {"canvas_bytes": 99}, {"inputs": 1}):
        (problem,) = validate_canvas(document, None, Settings(limits=Limits(**limit)))
        assert problem.code == "too-large" and f"Limits.{next(iter(limit))}" in problem.fix


@pytest.mark.parametrize(
    "text", ["", "{", "[" * 100_000, "[" * 99 + "]" * 99, '{"nodes": NaN}'], ids=len
)
def test_text_that_is_not_usable_json(text):
    assert found(text) == {("bad-json", None)}


def test_submitted_text_is_never_taken_for_a_path():
    path = str(EXAMPLES / "grade.json")
    assert load_canvas(path).name == "grade"
    assert found(path) == {("bad-json", None)}


def test_files_as_people_save_them(tmp_path):
    text, path = json.dumps(canvas(start(), end(v=const("é"))), indent=2), tmp_path / "1 ünï.json"
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert FlowRunner(load_canvas(path)).run_sync().state.canvas_outputs == {"v": "é"}
    path.write_text(text, encoding="utf-16")
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        load_canvas(path)


def test_the_same_canvas_is_read_once():
    assert parse_canvas(canvas(start(), end())) is parse_canvas(canvas(start(), end()))


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("name", ["grade", "invoice", "answer"])
async def test_a_damaged_canvas_gets_problems_and_never_a_crash(name):
    original, rng = json.loads((EXAMPLES / f"{name}.json").read_text()), random.Random(0)
    junk = [
        None,
        True,
        0,
        -1.5,
        "",
        "x",
        "loop",
        "end",
        [],
        [[]],
        ["x"],
        {},
        {"type": []},
        const(1),
    ]
    refused = 0
    for _ in range(400):
        document = copy.deepcopy(original)
        holder, key = rng.choice(list(places(document)))
        holder[key] = rng.choice(junk)
        try:
            graph = parse_canvas(document)
            if name != "answer":  # which would call a model
                await FlowRunner(graph).run({"score": 1} if name == "grade" else {})
        except (FlowDefinitionError, InputError):
            refused += 1
        except FlowError as error:
            assert "Error:" not in error.message or "The script failed" in error.message
    assert refused > 50
