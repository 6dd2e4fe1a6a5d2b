"""Canvases recorded on the two reference runtimes. They are not part of the project."""

import json
import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support.canvases import completion, remote

from flowc import FlowError, compile_flow
from flowc.canvas import (
    Executions,
    Passage,
    Settings,
    canvas_input,
    canvas_outputs,
    parse_canvas,
    validate_canvas,
)
from flowc.models.scripted import ScriptedModel

ROOT = Path(__file__).parents[2]
RECORDINGS = ROOT.parent / "shared" / "flowgram"
pytestmark = pytest.mark.skipif(not RECORDINGS.is_dir(), reason="the recordings are absent")
CASES = sorted(path.stem for path in RECORDINGS.glob("cases/*.json"))
PROBES = sorted(path.stem for path in RECORDINGS.glob("probes/*.json"))
TARGETS = ["local", "langgraph", "adk"]

#: Where flowc's verdict is not the recorded one: the codes of its problems.
OTHER_VERDICTS = {
    "validate-bad-handle-workflow-with-multiple-end-nodes": set(),
    "validate-bad-schema-has-multiple-end-nodes": set(),
    "validate-ok-handle-workflow-with-disconnected-nodes": {"unknown-type"},
    "validate-ok-pass-validation-for-valid-acyclic-workflow": {"unknown-type"},
    "validate-ok-validate-deeply-nested-blocks": {"unknown-type"},
}
#: Where its outputs are not, by case and run.
OTHER_OUTPUTS = {
    "ai4j-template-condition-review": {0: {"result": "passed"}, 1: {"result": "failed"}},
    "ai4j-test-loop": {1: {"result": []}},
}
#: A recorded error, and the problem that flowc must report for it.
SAME_PROBLEMS = {
    "contains a cycle": "cycle",
    'node "(nonexistent|C)" not exist': "unknown-node",
    "have (a start node and )?an end node|at least one End": "no-end",
    "have a start node|exactly one Start": "no-start",
    "only one start": "extra-start",
    "only one block-start": "extra-block-start",
    "only one block-end": "extra-block-end",
    "have a block-start node$": "no-block-start",
    "have an block-end node": "no-block-end",
    r"^edges\[": "bad-edge",
    r"^nodes\[0\]\.(id|type|data|blocks) must": "bad-node",
    r"data\.inputs must": "bad-schema",
    "valid (nodes|edges) array": "bad-canvas",
    "Missing required|Expected |missing required": "bad-input",
}
YES, NO = {"yes": "yes"}, {"no": "no"}
#: For each run of a probe: its outputs, or part of its error.
PROBE_RESULTS = {
    "array-contains": [YES],
    "code-async": [{"a": "ok"}],
    "code-await": [{"a": "ok"}],
    "code-sync": [{"a": "ok"}],
    "cycle": ["is in a cycle"],
    "dead-end": [{"a": "a"}],
    "empty-array": [YES, YES],
    "empty-string": [YES, YES],
    "expression": [{"a": 1}],
    "in-json-string": [YES, NO],
    "loop-empty": [{"o": []}, {"o": ["a", "b"]}],
    "loop-output-on-skipped-branch": [{"o": ["a"]}, {"o": ["a"]}],
    "missing-number-lt": [NO],
    "missing-string-contains": [NO],
    "nested-condition-merge": [{"a": "a"}, {"m": "m"}, {"b": "b", "m": "m"}],
    "nested-date-string": [{"d": "2026-01-02T03:04:05Z"}],
    "no-else-edge": [{"a": "a"}, "port 'else', which has no edge"],
    "not-empty-string": [YES],
    "not-empty-string-with-right": [YES, NO, NO],
    "orphan-predecessor": [{"a": "a"}],
    "required-with-default": [{"x": "d"}],
    "shared-else-port": [{"a": "a"}, {"b": "b"}],
    "shared-port-wrong-branch": [{"b": "b"}],
    "skip-shared-with-live-branch": [{"a": "a", "m": "m"}, {"m": "m"}],
    "template-rendering": [{"t": '{"k":1}|[1,2]|true|2|||2|1'}],
    "two-edges-one-target": [{"a": "a"}],
    "type-mismatch": ["inputs.a must be of type string, not number"],
    "uneven-diamond": [{"a": "a", "b2": "b2", "m": "m"}],
    "variable": [{"v": "x"}],
}


class EchoRetriever:
    def search(self, query):
        return [Passage("1", f"context:{query.text}")]


def settings_for(*hosts):
    return Settings(
        allowed_hosts=hosts,
        model=ScriptedModel(lambda request: "echo:" + request.messages[-1]["content"]),
        retriever=EchoRetriever(),
        nodes={"transform": lambda inputs: {"result": "custom:" + inputs["text"].upper()}},
    )


def recording(folder, name):
    return json.loads((RECORDINGS / folder / f"{name}.json").read_text(encoding="utf-8"))


def on_loopback(data, server):
    """Every URL now leads to the mock, with what was its host as the start of its path."""
    return json.loads(re.sub(r"https?://", f"{server.url}/", json.dumps(data)))


def introduce(request):
    body = json.loads(request.body)
    said = {message["role"]: message["content"] for message in body["messages"]}
    return completion(
        f"Hi, I am an AI model, my name is {body['model']}, temperature is {body['temperature']}, "
        f'system prompt is "{said.get("system", "undefined")}", prompt is "{said["user"]}"'
    )


@pytest.mark.parametrize("name", CASES)
def test_verdict(name):
    case = recording("cases", name)
    for run in case["runs"]:
        problems = validate_canvas(case["schema"], run["inputs"], settings_for())
        codes = {problem.code for problem in problems}
        if name in OTHER_VERDICTS:
            assert codes == OTHER_VERDICTS[name]
            continue
        assert (not problems) == run["validate"]["valid"], problems
        for error in run["validate"].get("errors", ()):
            assert {c for text, c in SAME_PROBLEMS.items() if re.search(text, error)} <= codes


def runnable(name):
    return any(r["validate"]["valid"] and "status" in r for r in recording("cases", name)["runs"])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", list(filter(runnable, CASES)))
async def test_outputs(name, target):
    case, replies, sent = recording("cases", name), [], []

    def answer(request):
        if request.path.endswith("/chat/completions"):
            return introduce(request)
        sent.append((request.method, request.path, request.body))
        reply = replies.pop(0) if replies else {}
        return (reply["status"], reply["headers"], reply["body"]) if "status" in reply else None

    with remote(answer) as server:
        settings = settings_for(server.host)
        for document in [case[key] for key in ("schema", "wire_schema") if key in case]:
            graph = parse_canvas(on_loopback(document, server), settings)
            runner = compile_flow(graph, target)
            for index, run in enumerate(case["runs"]):
                if not run["validate"]["valid"]:
                    continue
                replies[:], sent[:] = run.get("http_responses", ()), ()
                inputs = canvas_input(graph, on_loopback(run["inputs"], server))
                expected = OTHER_OUTPUTS.get(name, {}).get(index, run["outputs"])
                if run["status"] == "failed" and index not in OTHER_OUTPUTS.get(name, {}):
                    with pytest.raises(FlowError) as failed:
                        await runner.run(inputs)
                    assert failed.value.node == run["errors"][0]["nodeID"]
                else:
                    assert canvas_outputs(await runner.run(inputs)) == expected
                assert sent == [
                    (r["method"], "/{}{}".format(*urlsplit(r["url"])[1:3]), r.get("body", ""))
                    for r in run.get("http_requests", ())
                ]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", PROBES)
async def test_probe(name, target):
    probe = recording("probes", name)
    for run, expected in zip(probe["runs"], PROBE_RESULTS[name], strict=True):
        if problems := validate_canvas(probe["schema"], run["inputs"]):
            assert expected in problems[0].message
            continue
        graph = parse_canvas(probe["schema"])
        executions = Executions(graph)
        runner = compile_flow(graph, target, listeners=[executions])
        if isinstance(expected, str):
            with pytest.raises(FlowError, match=expected):
                await runner.run(run["inputs"])
        else:
            assert canvas_outputs(await runner.run(run["inputs"])) == expected
        ran = [(each.node, *each.items) for each in executions.all.values()]
        assert ran and len(ran) == len(set(ran))


def test_every_difference_is_in_the_manual():
    manual = (ROOT / "docs" / "canvases.md").read_text(encoding="utf-8")
    assert [name for name in (*OTHER_VERDICTS, *OTHER_OUTPUTS) if f"`{name}`" not in manual] == []
