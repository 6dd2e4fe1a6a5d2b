"""The adapter, through the real SDK, against a scripted server."""

import asyncio
import json
import subprocess
import sys
import time
import traceback
from email.utils import formatdate

import httpx2
import pytest
from support.chat import Verdict, events_of, runner_of, tokens
from support.model_server import ModelServer, Say, Status

from flowc import DISCARDED, LLM, Agent, FlowError, OpenAIModel

KEY = "sk-test-0123456789"
both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


@pytest.fixture
def server(monkeypatch):
    with ModelServer([]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield server


def asking(streamed=False, **options):
    model = OpenAIModel("small", **{"backoff": 0, **options})
    listeners = [lambda event: None] if streamed else []
    return runner_of(LLM(model, "{question}", into="answer"), listeners=listeners)


async def failure(runner):
    with pytest.raises(FlowError) as caught:
        await runner.run()
    return caught.value


@both_ways
async def test_text_tokens_and_cost(server, streamed):
    server.script = ["Because, 世界."]
    result = await asking(streamed, prices=(2.0, 10.0), settings={"temperature": 0}).run()
    assert result.state.answer == "Because, 世界."
    [entry], [request] = result.ledger, server.requests
    assert (entry.tool, entry.input_tokens, entry.output_tokens) == ("model.small", 10, 5)
    assert entry.cost == pytest.approx(70e-6)
    assert request.path == "/v1/chat/completions"
    assert request.headers["Authorization"] == f"Bearer {KEY}"
    assert request.body == {
        "model": "small",
        "messages": [{"role": "user", "content": "Why?"}],
        "temperature": 0,
        "stream": streamed,
        **({"stream_options": {"include_usage": True}} if streamed else {}),
    }


@both_ways
async def test_parallel_tool_calls(server, streamed):
    async def add(a: int, b: int) -> int:
        """Adds."""
        return a + b

    server.script = [Say(calls=[("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})]), "3 and 7"]
    agent = Agent(OpenAIModel("small"), "{question}", tools=[add], into="answer")
    result = await runner_of(agent, listeners=[id] if streamed else []).run()
    assert result.state.answer == "3 and 7"
    first, second = (request.body for request in server.requests)
    [shown] = (tool["function"] for tool in first["tools"])
    assert (shown["name"], shown["description"]) == ("add", "Adds.")
    assert shown["parameters"]["required"] == ["a", "b"]
    assert second["messages"][2:] == [
        {"role": "tool", "tool_call_id": "c0", "content": "3"},
        {"role": "tool", "tool_call_id": "c1", "content": "7"},
    ]


async def test_streamed_calls_that_have_no_index(server):
    def chunk(id, n):
        call = {"id": id, "function": {"name": "show", "arguments": {"n": n}}}
        choice = {"delta": {"tool_calls": [call]}, "finish_reason": "stop"}
        return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()

    server.script = [chunk("x", 1) + chunk("y", 2), "Done"]

    async def show(n: int):
        return n

    await events_of(runner_of(Agent(OpenAIModel("small"), "Go", tools=[show], into="answer")))
    results = server.requests[1].body["messages"][2:]
    assert [(m["tool_call_id"], m["content"]) for m in results] == [("x", "1"), ("y", "2")]


@pytest.mark.parametrize("native", [True, False])
async def test_the_schema_goes_to_the_server(server, native):
    server.script = ['{"ok": true, "score": 3}']
    model = OpenAIModel("small", json_schema=native)
    result = await runner_of(LLM(model, "Judge", system="Be fair.", into="verdict")).run()
    assert result.state.verdict == Verdict(ok=True, score=3)
    body, schema = server.requests[0].body, Verdict.model_json_schema()
    assert [message["role"] for message in body["messages"]] == ["system", "user"]
    assert body["messages"][0]["content"].endswith(json.dumps(schema))
    assert body.get("response_format", {}).get("json_schema", {}).get("schema") == (
        schema if native else None
    )


@pytest.mark.parametrize("form", ["seconds", "milliseconds", "date"])
async def test_retry_after_is_honoured(server, form):
    def script(body):
        headers = {
            "seconds": {"Retry-After": "0.3"},
            "milliseconds": {"retry-after-ms": "300"},
            "date": {"Retry-After": formatdate(time.time() + 1.4, usegmt=True)},
        }
        return "Now" if server.requests[1:] else Status(429, headers[form])

    server.script = script
    result = await asking().run()
    assert (result.state.answer, result.ledger[0].attempts) == ("Now", 2)
    assert server.requests[1].time - server.requests[0].time >= 0.3


@pytest.mark.parametrize(
    "status, requests, words",
    [
        (Status(500), 3, "answered 500: Something went wrong."),
        (Status(429, {"Retry-After": "soon"}), 3, "answered 429"),
        (Status(429, {"Retry-After": "3600"}), 1, "a wait of 3600 s"),
        (Status(429, error_code="insufficient_quota"), 1, "answered 429"),
        (Status(404, message="No such model."), 1, "answered 404: No such model."),
        (b"<html>Welcome</html>", 3, "no complete reply"),
        (b"[]", 3, "other than a chat completion"),
        (Say("Half", breaks="drop"), 3, "no complete reply"),
    ],
)
async def test_only_the_executor_retries_and_only_what_may_pass(server, status, requests, words):
    server.script = lambda body: status
    runner = asking()
    error = await failure(runner)
    assert words in error.message
    assert len(server.requests) == error.result.ledger[0].attempts == requests
    server.script = ["Back"]
    assert (await runner.resume(error.result.run_id)).state.answer == "Back"


@pytest.mark.parametrize("how", ["drop", "end", "error", "hang"])
async def test_a_broken_stream_is_withdrawn_before_the_retry(server, how):
    server.script = ["Warm", Say("One two ", breaks=how), "One two three"]
    await asking().run()  # so that no timeout falls on the import
    events = await events_of(asking(timeout=2 if how == "hang" else None))
    streamed = [event for event in events if event.type in ("token", "progress")]
    assert [e.data for e in streamed] == ["One ", "two ", DISCARDED, "One ", "two ", "three"]
    assert len({event.id for event in streamed}) == 1
    assert events[-1].result.state.answer == "One two three"


async def test_a_server_that_cannot_stream_gives_one_token(server):
    server.script = ["All at once"]
    assert tokens(await events_of(asking(stream=False))) == ["All at once"]
    assert server.requests[0].body["stream"] is False


@both_ways
@pytest.mark.parametrize(
    "reply, reason, words",
    [
        (Say(refusal="I will not."), "refusal", "refused. I will not."),
        (Say("Well", finish="content_filter"), "refusal", "refused"),
        (Say("Once upon a", finish="length"), "cut_off", "cut off"),
        (Say(calls=[("add", {})], finish="length"), "cut_off", "cut off"),
        (Say(), "empty", "empty reply"),
        (Say(" \n"), "empty", "empty reply"),
    ],
)
async def test_an_unusable_reply_says_so_and_is_paid_for(server, streamed, reply, reason, words):
    server.script = [reply, "Better"]
    runner = asking(streamed)
    error = await failure(runner)
    assert (error.__cause__.reason, error.result.ledger[0].input_tokens) == (reason, 10)
    assert words in error.message
    assert (await runner.resume(error.result.run_id)).state.answer == "Better"


async def test_the_key_shows_nowhere(server, tmp_path):
    server.script = [Status(401, message=f"Wrong key: {KEY}")]
    model, events = OpenAIModel("small", api_key=KEY), []
    node = LLM(model, "Hi", into="answer")
    async with runner_of(node, store=tmp_path / "runs.db", listeners=[events.append]) as runner:
        error = await failure(runner)
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir() if file.is_file())
    assert "401: Wrong key: ****" in error.message
    assert KEY not in repr([node, events, traceback.format_exception(error), stored])


async def test_the_environments_key_stays_with_its_own_server(server, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-ours")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway: {KEY}\nauthorization: Bearer {KEY}")
    with ModelServer([Status(401, {"Set-Cookie": "who=first"}), "Hello"]) as other:
        assert "give api_key= too" in (await failure(asking(base_url=other.url))).message
        await asking(base_url=other.url, api_key="theirs\n").run()
    assert KEY not in str(other.requests[0].headers)
    assert "org-ours" not in str(other.requests[0].headers)
    assert other.requests[1].headers["Authorization"] == "Bearer theirs"
    assert "Cookie" not in other.requests[1].headers


async def test_call_ids_depend_on_neither_key_nor_address(server):
    server.script = ["One", "Two"]
    results = [await asking().run(), await asking(base_url=server.url, api_key="other").run()]
    assert len({result.ledger[0].call_id for result in results}) == 1


async def test_bad_settings_name_the_fix(server):
    assert "must start with http" in (await failure(asking(base_url="127.0.0.1:1"))).message
    assert "Retype it" in (await failure(asking(api_key="sk-\u200b123"))).message


async def test_a_missing_extra_is_named(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    assert "flowc[openai]" in (await failure(asking())).message


async def test_calls_at_once_make_one_client(server):
    made = []
    server.script = lambda body: "Hello"
    runner = asking(http_client=lambda: made.append(httpx2.AsyncClient()) or made[-1])
    await asyncio.gather(*(runner.run() for _ in range(10)))
    assert (len(made), len(server.requests)) == (1, 10)


async def test_a_custom_http_client_stays_open(server):
    server.script = ["Hello"]
    async with httpx2.AsyncClient(headers={"X-Team": "blue"}) as client:
        await asking(http_client=client).run()
        assert not client.is_closed
    assert server.requests[0].headers["X-Team"] == "blue"


def test_one_model_serves_many_event_loops_and_closes_with_each(server):
    made = []
    server.script = ["One", "Two"]
    runner = asking(http_client=lambda: made.append(httpx2.AsyncClient()) or made[-1])
    assert [asyncio.run(runner.run()).state.answer for _ in range(2)] == ["One", "Two"]
    assert [client.is_closed for client in made] == [True, True]


def test_the_sdks_are_imported_only_when_used():
    code = (
        "import sys, flowc\n"
        "flowc.Agent(flowc.OpenAIModel('m'), tools=[flowc.MCPServer('server')])\n"
        "assert not {'openai', 'mcp', 'httpx2'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
