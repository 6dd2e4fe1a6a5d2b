"""The operator's models, tools, retrievers and node types."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.canvases import canvas, const, end, node, outputs_of, ref, start

from flowc import Executor, FlowError, FlowRunner, UsageError, tool
from flowc.canvas import (
    Passage,
    Query,
    Settings,
    SqliteRetriever,
    canvas_outputs,
    default_settings,
    load_canvas,
)
from flowc.models.scripted import ScriptedModel

EXAMPLES = Path(__file__).parents[2] / "examples" / "canvases"


def single(type, data=None, **inputs):
    values = {name: const(value) for name, value in inputs.items()}
    return canvas(start(), node("n", type, values, **(data or {})), end(out=ref("n")))


async def test_a_model_is_chosen_by_name_and_service():
    models = {("m", "eu"): ScriptedModel(["three word reply"], prices=(1e6, 2e6))}
    settings = Settings(model=lambda *choice: models.get(choice))
    inputs = {
        "input": "Hi",
        "systemPrompt": "A",
        "instructions": "B",
        "temperature": 0,
        "topP": 0.5,
    }
    document = single("LLM", modelId="m", serviceId="eu", maxOutputTokens=9, **inputs)
    out = (await outputs_of(document, settings=settings))["out"]
    (request,) = models["m", "eu"].requests
    assert [message["content"] for message in request.messages] == ["A\n\nB", "Hi"]
    assert request.settings == {"temperature": 0, "top_p": 0.5, "max_tokens": 9}
    assert out["result"] == out["outputText"] == out["rawResponse"]["text"] == "three word reply"
    assert (out["metrics"]["totalTokens"], out["metrics"]["totalCost"]) == (6, 9)
    with pytest.raises(FlowError, match="no model for 'other'"):
        await outputs_of(single("llm", model="other", **inputs), settings=settings)


@tool
def add(a: int, b: int = 1) -> dict:
    return {"sum": a + b}


async def test_tools():
    expected = {"toolName": "add", "rawOutput": '{"sum":3}', "sum": 3}
    expected |= {"result": {"sum": 3}, "data": {"sum": 3}}
    listed = single("tool", toolName="add", a=2)
    assert await outputs_of(listed, settings=Settings(tools=[add])) == {"out": expected}
    as_json = single("tool", toolName="add", argumentsJson='{"a": 1, "b": 2}', other=1)
    assert await outputs_of(as_json, executor=Executor([add])) == {"out": expected}
    with pytest.raises(FlowError, match="Did you mean 'add'"):
        await outputs_of(single("tool", toolName="ad"), settings=Settings(tools=[add]))
    with pytest.raises(FlowError, match="argumentsJson must be a JSON object"):
        await outputs_of(
            single("tool", toolName="add", argumentsJson="{"), executor=Executor([add])
        )


async def test_a_custom_type_gets_its_data_and_context_and_cannot_spoil_the_graph():
    async def grow(inputs, data, ctx):
        inputs["items"].append((await ctx.call(add, a=data["base"]))["sum"])
        return inputs

    settings, document = Settings(nodes={"Grow": grow}), single("GROW", {"base": 4}, items=[1])
    for _ in range(2):
        assert await outputs_of(document, settings=settings) == {"out": {"items": [1, 5]}}


@pytest.fixture
def handbook(tmp_path):
    retriever = SqliteRetriever(tmp_path / "knowledge.db")
    passages = [
        Passage("refunds", "To be replaced, about zebras."),
        Passage("shipping", "Shipping takes two days.", "b.md", {"region": "eu"}),
        Passage("zh", "产品退款规则是七天内可退"),
        Passage("refunds", "Refunds are paid within ten days.", "a.md", {"region": "us"}),
    ]
    retriever.add("handbook", passages)
    retriever.add("other", [Passage("x", "Refunds refunds refunds")])
    return retriever


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("How many days for a refund?", {}, ["refunds", "shipping"]),
        ("refund days", {"top_k": 1}, ["refunds"]),
        ("refund days", {"top_k": 1, "filter": {"region": "eu"}}, ["shipping"]),
        ("请总结退款的要点", {}, ["zh"]),
        ('"shipping" NOT (x* OR ^y: NEAR', {}, ["shipping"]),
        ("zebras", {}, []),
        ("?", {}, []),
    ],
)
def test_keyword_search(handbook, text, options, expected):
    assert [p.id for p in handbook.search(Query(text, "handbook", **options))] == expected


async def test_the_answer_example(handbook):
    model = ScriptedModel(lambda request: request.messages[-1]["content"])
    graph = load_canvas(EXAMPLES / "answer.json", Settings(model=model, retriever=handbook))
    result = await FlowRunner(graph).run({"question": "Refund?"})
    assert canvas_outputs(result) == {
        "answer": "Refunds are paid within ten days.\n\nQuestion: Refund?",
        "sources": [{"id": "refunds", "source": "a.md"}],
    }
    assert [entry.tool for entry in result.ledger] == ["knowledge", "model.scripted"]


async def test_a_missing_dataset_is_an_error(handbook, tmp_path):
    document = single("knowledge", namespace="handbok", query="days")
    with pytest.raises(FlowError, match="Did you mean 'handbook'"):
        await outputs_of(document, settings=Settings(retriever=handbook))
    with pytest.raises(FlowError, match="no knowledge base"):
        await outputs_of(document, settings=Settings(retriever=SqliteRetriever(tmp_path / "no")))


def test_the_command_line_takes_settings_from_the_environment(tmp_path, monkeypatch):
    (tmp_path / "c.json").write_text(json.dumps(single("shout", text="hi")))
    (tmp_path / "mine.py").write_text(
        "from flowc.canvas import Settings\n"
        "LOUD = '!'\n"
        "settings = Settings(nodes={'shout': lambda inputs: inputs['text'].upper() + LOUD})\n"
    )
    done = subprocess.run(
        [Path(sys.executable).with_name("flowc"), "run", "c.json", "--input", "{}", "--json"],
        cwd=tmp_path,
        env=os.environ | {"FLOWC_CANVAS_SETTINGS": "mine.py"},
        capture_output=True,
        check=True,
    )
    assert json.loads(done.stdout)["outputs"] == {"out": {"result": "HI!"}}
    for reference in (f"{tmp_path}/mine.py:LOUD", f"{tmp_path}/absent.py", "absent:settings"):
        monkeypatch.setenv("FLOWC_CANVAS_SETTINGS", reference)
        with pytest.raises(UsageError, match="FLOWC_CANVAS_SETTINGS"):
            default_settings()
