"""What servers that speak chat completions do in their own ways."""

import json

import pytest
from support.chat import Verdict, runner_of
from support.model_server import ModelServer, Say, Status

from flowc import LLM, Agent, Approve, FlowError, OpenAIModel, tool

both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


@pytest.fixture
def server():
    with ModelServer([]) as server:
        yield server


def stock(item: str) -> str:
    return f"3 {item}"


def agent(server, *tools, streamed=False, query="", into="answer", **options):
    model = OpenAIModel("small", base_url=server.url + query, api_key="key", backoff=0)
    action = (Agent if tools else LLM)(
        model, "Go", into=into, **options, **({"tools": tools} if tools else {})
    )
    return runner_of(action, listeners=[id] if streamed else [])


def raw(*messages, streamed=False, finish="stop"):
    if not streamed:
        return json.dumps({"choices": [{"message": messages[0], "finish_reason": finish}]}).encode()
    choices = [*({"delta": delta} for delta in messages), {"finish_reason": finish}]
    return "".join(f"data: {json.dumps({'choices': [c]})}\n\n" for c in choices).encode()


def call(arguments, id="c", **more):
    function = {"name": "stock", "arguments": arguments}
    return {"index": 0, "id": id, "type": "function", "function": function, **more}


@both_ways
@pytest.mark.parametrize("reason", ["error", "abort", "insufficient_system_resource"])
async def test_half_a_reply_is_no_answer(server, streamed, reason):
    server.script = [Say("The dose is 1", finish=reason), "The dose is 10"]
    assert (await agent(server, streamed=streamed).run()).state.answer == "The dose is 10"


@pytest.mark.parametrize("reason", ["model_length", "model_context_window_exceeded", "MAX_TOKENS"])
async def test_other_words_for_a_reply_that_was_cut_off(server, reason):
    server.script = [Say("The dose is 1", finish=reason)]
    with pytest.raises(FlowError, match="cut off"):
        await agent(server).run()


@both_ways
async def test_reasoning_and_signatures_go_back_after_a_pause(server, streamed):
    signed = {"extra_content": {"google": {"thought_signature": "c2lnbmVk"}}}
    said = {"reasoning_content": "Count.", "tool_calls": [call('{"item": "nails"}', **signed)]}
    server.script = [raw(said, streamed=streamed), "Three"]
    runner = agent(server, tool(stock, confirm=True), streamed=streamed)
    (request,) = (await runner.run(run_id="r")).pending
    await runner.resume("r", {request.id: Approve()})
    del said["tool_calls"][0]["index"]
    assert server.requests[1].body["messages"][1] == {"role": "assistant", "content": "", **said}


async def test_arguments_that_do_not_parse_do_not_go_back(server):
    server.script = [raw({"tool_calls": [call('{"item": "nai')]}), "Sorry"]
    await agent(server, stock).run()
    _, asked, result = server.requests[1].body["messages"]
    assert asked["tool_calls"][0]["function"]["arguments"] == "{}"
    assert "not valid JSON" in result["content"]


@pytest.mark.parametrize("id", ["", "same"])
async def test_streamed_calls_that_share_an_index_and_an_id(server, id):
    deltas = [{"tool_calls": [call(json.dumps({"item": item}), id)]} for item in "AB"]
    server.script = [raw(*deltas, streamed=True), "Done"]
    await agent(server, stock, streamed=True).run()
    results = server.requests[1].body["messages"][2:]
    assert [result["content"] for result in results] == ["3 A", "3 B"]
    assert len({result["tool_call_id"] for result in results}) == 2


async def test_a_name_that_is_repeated_in_each_piece_is_one_call(server):
    deltas = [{"tool_calls": [call(piece, "")]} for piece in ('{"item"', ': "A"}', "")]
    server.script = [raw(*deltas, streamed=True), "Done"]
    await agent(server, stock, streamed=True).run()
    assert [m["content"] for m in server.requests[1].body["messages"][2:]] == ["3 A"]


async def test_a_schema_beside_tools_goes_only_into_the_prompt(server):
    server.script = ['{"ok": true, "score": 3}']
    result = await agent(server, stock, into="verdict").run()
    assert result.state.verdict == Verdict(ok=True, score=3)
    body = server.requests[0].body
    assert "response_format" not in body and '"score"' in body["messages"][0]["content"]


async def test_a_forced_call_is_forced_in_the_first_turn_only(server):
    server.script = [Say(calls=[("stock", {"item": "A"})]), "Done"]
    await agent(server, stock, settings={"tool_choice": "required"}).run()
    assert [each.body.get("tool_choice") for each in server.requests] == ["required", None]


async def test_a_base_url_keeps_its_query(server):
    server.script = ["Hello"]
    await agent(server, query="?api-version=2024-10-21").run()
    assert server.requests[0].path == "/v1/chat/completions?api-version=2024-10-21"


@pytest.mark.parametrize(
    "reply, words",
    [
        (b'{"error": {"code": 402, "message": "No credit."}}', "answered 402: No credit."),
        (
            b'{"error": {"code": 400, "message": "Upstream.", "metadata": {"raw": "Too long."}}}',
            "Upstream. Too long.",
        ),
        (
            b'{"error": {"code": 429, "message": "Wait.", "details": [{"retryDelay": "900s"}]}}',
            "a wait of 900 s",
        ),
        (Status(500, {"x-should-retry": "false"}), "answered 500"),
        (Status(400, error_code="content_filter"), "answered 400"),
    ],
)
async def test_an_error_that_will_not_pass_is_not_retried(server, reply, words):
    server.script = lambda body: reply
    with pytest.raises(FlowError) as caught:
        await agent(server).run()
    assert words in caught.value.message and len(server.requests) == 1
