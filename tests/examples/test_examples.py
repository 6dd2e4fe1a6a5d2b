"""Each example on each target: offline, on a server named by OPENAI_*, and from the CLI."""

import json
import runpy
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from support.model_server import ModelServer, Say

from flowc import (
    Answer,
    Approve,
    Deny,
    FlowRunner,
    ModelRequest,
    ToolRequest,
    compile_flow,
)
from flowc.loading import load_flow
from flowc.state.codec import as_text

EXAMPLES = Path(__file__).parents[2] / "examples"
TARGETS = ["local", "langgraph", "adk", "temporal"]
#: Each example's input, the replies to its pauses, and part of its final state.
STORIES = {
    "deep_research": (
        {"question": "How should I heat my house?"},
        [Answer("From 1930"), Answer("Small")],
        {
            "details": [
                "Q: How old is the house? A: From 1930",
                "Q: What is your budget? A: Small",
            ],
            "report": (
                "pump: A heat pump moves warmth from outdoors, and gives more heat than the "
                "electricity it uses. Larger radiators let a heating system run cooler, and so "
                "more efficiently.\n"
                "insulation: Loft insulation is often the cheapest way to cut heat loss. "
                "Sealing draughts helps, as long as the house is still ventilated."
            ),
        },
    ),
    "draft_review": (
        {"brief": "We move"},
        [Answer("Say {when}"), Answer(" OK.")],
        {"draft": 'Dear all: We move. (Feedback: ["Say {when}"])', "accepted": True},
    ),
    "support_agent": (
        {"message": "Refund order A100"},
        [Approve()],
        {"reply": "Refunded 34.50 for the kettle."},
    ),
    "plan_replan": (
        {"goal": "Price a trip"},
        [],
        {"answer": "No flight is available. By train, the trip costs 330."},
    ),
}


@pytest.fixture(autouse=True)
def no_real_model(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_MODEL"):
        monkeypatch.delenv(name, raising=False)


def load(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name=f"example_{name}")


async def play(runner, name):
    input, replies, expected = STORIES[name]
    async with runner:
        result = await runner.run(input)
        for reply in replies:
            [request] = result.pending
            result = await runner.resume(result.run_id, {request.id: reply})
    assert result.status == "done"
    assert {field: getattr(result.state, field) for field in expected} == expected
    return result


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", STORIES)
async def test_offline(name, target, tmp_path, request):
    if target == "temporal":
        request.getfixturevalue("temporal")
    flow, _ = load_flow(str(EXAMPLES / f"{name}.py"))
    await play(compile_flow(flow, target, store=tmp_path / "runs.db"), name)


@pytest.mark.parametrize("name", STORIES)
async def test_on_the_server_that_the_environment_names(name, monkeypatch):
    def answer(body):
        first = body["messages"][0]  # a script knows its task by the words that the flow wrote
        first["content"] = first["content"].partition("\n\nGive your final answer")[0]
        request = ModelRequest(body["messages"], schema=body.get("response_format"))
        line = example["offline"](request)
        is_call = isinstance(line, ToolRequest)
        return Say(calls=[(line.name, line.arguments)]) if is_call else as_text(line)

    with ModelServer(answer) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_MODEL", "chosen")
        example = load(name)
        await play(FlowRunner(example["flow"]), name)
    assert {request.body["model"] for request in server.requests} == {"chosen"}


@pytest.mark.parametrize("name", STORIES)
def test_from_the_command_line(name, tmp_path):
    def flowc(command, *args):
        line = [sys.executable, "-m", "flowc", command, EXAMPLES / f"{name}.py", *args, "--json"]
        ended = subprocess.run(line, cwd=tmp_path, input="", capture_output=True, text=True)
        assert ended.returncode in (0, 3), ended.stderr
        return json.loads(ended.stdout)

    input, replies, expected = STORIES[name]
    result = flowc("run", "--input", json.dumps(input))
    for reply in replies:
        id = result["pending"][0]["id"]
        asks = isinstance(reply, Answer)
        answer = ["--answer", f"{id}={json.dumps(reply.value)}"] if asks else ["--approve", id]
        result = flowc("resume", result["run_id"], *answer)
    assert {field: result["state"][field] for field in expected} == expected


async def test_the_support_agent_pays_only_what_is_approved_and_remembers():
    example = load("support_agent")
    runner, replies = FlowRunner(example["flow"]), []
    for decision in (Deny("Too late"), Approve({"amount": 10})):
        paused = await runner.run({"message": "Refund A101"}, thread="t")
        result = await runner.resume(paused.run_id, {paused.pending[0].id: decision})
        replies.append(result.state.reply)
    assert replies == ["Sorry, I cannot refund that order.", "Refunded 10 for the teapot."]
    assert list(example["PAYMENTS"].values()) == [Decimal(10)]
    assert [message["role"] for message in result.state.messages].count("user") == 2
