"""A canvas is a flow like any other: durable, compiled, and with its secrets hidden."""

import dataclasses
import json
from pathlib import Path

import pytest
from support.canvases import (
    canvas,
    code,
    completion,
    const,
    end,
    http,
    loop,
    node,
    ref,
    remote,
    start,
    template,
)

from flowc import Approve, FlowError, ResumeError, StaleCode, compile_flow, tool
from flowc.canvas import (
    Executions,
    Settings,
    canvas_of,
    canvas_outputs,
    load_canvas,
    masked_inputs,
    node_at,
    parse_canvas,
)
from flowc.compiler import generate, load_compiled, write_project
from flowc.loading import load_flow

EXAMPLES = Path(__file__).parents[2] / "examples" / "canvases"
on_targets = pytest.mark.parametrize("target", ["local", "langgraph", "adk"])


@on_targets
@pytest.mark.parametrize(
    ("name", "inputs", "outputs"),
    [
        ("grade", {"score": 75}, {"message": "Someone passed with 75."}),
        ("grade", {"score": 7.5, "name": "B"}, {"message": "B needs 60, and has 7.5."}),
        ("invoice", {}, {"amounts": [9, 3], "total": 12}),
    ],
)
async def test_examples(target, name, inputs, outputs):
    runner = compile_flow(load_canvas(EXAMPLES / f"{name}.json"), target)
    assert canvas_outputs(await runner.run(inputs)) == outputs


async def test_a_canvas_runs_on_temporal(temporal):
    async with compile_flow(load_canvas(EXAMPLES / "invoice.json"), "temporal") as runner:
        assert canvas_outputs(await runner.run({})) == {"amounts": [9, 3], "total": 12}


@on_targets
async def test_odd_names_forks_and_dead_ends(target):
    fork = node("if", "condition", {"passed": ref("s.a b")})
    steps = [node(id, "variable", {"v": const(id)}) for id in ("user", "名", "__end__")]
    wiring = "s>if if:true>user if:true>名 if:false>__end__ user>e 名>e"
    last = end(all=template("{{user.v}}{{名.v}}{{s.json}}"))
    runner = compile_flow(parse_canvas(canvas(start(), fork, *steps, last, wiring=wiring)), target)
    assert canvas_outputs(await runner.run({"a b": True, "json": 1})) == {"all": "user名1"}
    with pytest.raises(FlowError, match="reached no End node. It stopped at '__end__'"):  # noqa: RUF043
        await runner.run({"a b": False})


@on_targets
async def test_a_pause_inside_a_loop_resumes_without_repeating_work(target, tmp_path):
    paid = []

    @tool(confirm=lambda amount: amount > 5)
    def pay(amount: int, nonce: float) -> float:
        paid.append(amount)
        return nonce

    values = {"toolName": const("pay"), "amount": ref("l_locals.item"), "nonce": ref("dice.result")}
    body = code("dice", "const main = Math.random"), node("pay-1", "tool", values)
    each = loop("l", "s.x", *body, rolled=ref("dice.result"), used=ref("pay-1.result"))
    document, settings = canvas(start(), each, end(l=ref("l"))), Settings(tools=[pay])

    def runner():
        return compile_flow(parse_canvas(document, settings), target, store=tmp_path / "runs.db")

    async with runner() as first:
        paused = await first.run({"x": [1, 9, 2]})
    (request,) = paused.pending
    assert paid == [1] and node_at(first.graph, request.path).id == "pay-1"
    body[0]["data"]["script"]["content"] += ";"
    async with runner() as edited:
        with pytest.raises(ResumeError, match="dice"):
            await edited.resume(paused.run_id, {request.id: Approve()})
    body[0]["data"]["script"]["content"] = "const main = Math.random"
    body[0]["data"]["title"] = "A new title changes nothing"
    async with runner() as second:
        outputs = canvas_outputs(await second.resume(paused.run_id, {request.id: Approve()}))["l"]
    assert paid == [1, 9, 2] and outputs["rolled"] == outputs["used"]


def with_keys(url):
    """Each key starts with "hush"."""
    headers = {"Authorization": template("Bearer {{s.given}}"), "X-Api-Key": ref("v.held")}
    model = {"model": const("m"), "prompt": const("Hi"), "apiHost": const(url)}
    document = canvas(
        start(given="string"),
        node("v", "variable", assign=[{"left": "held", "right": const("hush-variable")}]),
        http(
            f"{url}/?api_key=hush-query",
            headersValues=headers,
            paramsValues={"token": ref("global.g")},
        ),
        loop(
            "l",
            "s.x",
            node("ask", "llm", model | {"apiKey": const("hush-model")}),
            r=ref("ask.result"),
        ),
        code("c", "function main({params}) { throw Error(params.k) }", k=ref("s.given")),
        end(),
    )
    document["globalVariable"] = {"properties": {"g": {"default": "hush-global"}}}
    return document


@on_targets
async def test_keys_are_sent_and_never_shown(target):
    def echo(request):
        return completion("Hello") if request.body else (200, {"set-cookie": "hush"}, repr(request))

    inputs, events = {"given": "hush-input", "x": [1]}, []
    with remote(echo) as server:
        graph = parse_canvas(with_keys(server.url), Settings(allowed_hosts=[server.host]))
        log = Executions(graph)
        with pytest.raises(FlowError) as failed:
            await compile_flow(graph, target, listeners=[log, events.append]).run(inputs)
    for key in ("input", "variable", "query", "global", "model"):
        assert f"hush-{key}" in repr(server.requests)
    executions = {each.node: dataclasses.asdict(each) for each in log.all.values()}
    shown = [executions, [e.to_dict() for e in events], failed.value.result.to_dict()]
    assert "hush" not in json.dumps([*shown, masked_inputs(graph, inputs), str(failed.value)])
    assert "hush" not in json.dumps([n.masked_data() for n in canvas_of(graph).nodes.values()])
    assert executions["ask"]["inputs"]["prompt"] == "Hi"
    assert executions["ask"]["inputs"]["apiKey"] == "**********"
    assert executions["c"]["status"] == "failed" and "Error: ****" in executions["c"]["error"]


async def test_a_key_that_is_a_tools_argument_is_hidden_from_events_and_requests():
    @tool(confirm=lambda api_key: api_key.startswith("hush"))
    def length(api_key: str, plus: int = 0) -> int:
        return len(api_key) + plus

    call = node("t", "tool", {"toolName": const("length"), "api_key": const("hush-tool")})
    graph, events = (
        parse_canvas(canvas(start(), call, end(n=ref("t.result"))), Settings(tools=[length])),
        [],
    )
    runner = compile_flow(graph, "local", listeners=[events.append])
    paused = await runner.run()
    done = await runner.resume(paused.run_id, {paused.pending[0].id: Approve(edit={"plus": 1})})
    assert canvas_outputs(done) == {"n": 10}
    assert "hush" not in json.dumps([paused.to_dict(), *(event.to_dict() for event in events)])


@pytest.mark.parametrize("target", ["langgraph", "adk"])
async def test_generated_code_has_no_keys_and_notices_an_edit(target, tmp_path):
    path, out = tmp_path / "keys.json", tmp_path / "out"
    path.write_text(json.dumps(with_keys("http://127.0.0.1")))
    graph, origin = load_flow(str(path))
    project = generate(graph, target, origin, out)
    assert "hush" not in "".join(project.files.values())
    write_project(project, out)
    path.write_text(path.read_text().replace("hush-model", "hush-renewed"))
    load_compiled(graph, target, out)
    path.write_text(path.read_text().replace('"Hi"', '"Bye"'))
    with pytest.raises(StaleCode):
        load_compiled(graph, target, out)
