"""Each major provider, through its own SDK, against a scripted server of its own protocol."""

import base64
import json
import subprocess
import sys
from typing import NamedTuple

import pytest
from support import providers
from support.chat import Verdict, events_of, flow_of, runner_of, tokens
from support.model_server import Status
from support.providers import INPUT, OUTPUT, SIGNATURE, ProviderServer, Turn

from flowc import LLM, Agent, Approve, FlowDefinitionError, FlowError, as_model, compile_flow, tool

KEY = "dummy-key-0123456789"
PIXELS = base64.b64encode(b"\x89PNG\r\n\x1a\n made up").decode()
PICTURE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXELS}"}}
# Models retire, and their protocols and prices stay.
pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated by its provider")
both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


def adks_gemini():
    from google.adk.models import Gemini

    return Gemini(model="gemini-2.5-flash")


class Provider(NamedTuple):
    protocol: object
    model: object
    #: Of the mock's tokens, at the list prices.
    cost: float


PROVIDERS = {
    "anthropic": Provider(providers.anthropic, "anthropic:claude-sonnet-4-5", 0.0105),
    "gemini": Provider(providers.gemini, "google:gemini-2.5-flash", 0.00155),
    "openai": Provider(providers.openai_responses, "openai-responses:gpt-5", 0.00625),
    "bedrock": Provider(
        providers.bedrock, "bedrock:global.anthropic.claude-sonnet-4-5-20250929-v1:0", 0.0105
    ),
    "adk": Provider(providers.gemini, adks_gemini, 0.00155),
}


@pytest.fixture(params=PROVIDERS)
def server(request, monkeypatch):
    provider = PROVIDERS[request.param]
    with ProviderServer(provider.protocol) as server:
        for name in [
            "ANTHROPIC_BASE_URL",
            "GOOGLE_GEMINI_BASE_URL",
            "OPENAI_BASE_URL",
            "AWS_ENDPOINT_URL",
        ]:
            monkeypatch.setenv(name, server.url)
        for name in ["ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "OPENAI_API_KEY"]:
            monkeypatch.setenv(name, KEY)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEY)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        given = provider.model() if callable(provider.model) else provider.model
        server.given, server.model, server.cost = given, as_model(given, backoff=0), provider.cost
        yield server


def sent(server, number):
    return json.dumps(server.requests[number].body)


@both_ways
async def test_a_tool_loop_with_a_pause_a_signature_and_a_picture(server, streamed, tmp_path):
    @tool(confirm=True)
    def chart(item: str) -> list[dict]:
        """Draws the stock."""
        return [{"type": "text", "text": f"3 {item}"}, PICTURE]

    def runner():
        agent = Agent(server.model, "Count.", system="Be brief.", tools=[chart], into="answer")
        return runner_of(agent, store=tmp_path / "runs.db", listeners=[id] if streamed else [])

    server.script = [Turn(call=("chart", {"item": "nails"})), Turn("Three nails.")]
    async with runner() as first, runner() as second:
        (request,) = (await first.run(run_id="r")).pending
        result = await second.resume("r", {request.id: Approve()})
    assert (request.payload, result.state.answer) == ({"item": "nails"}, "Three nails.")
    assert len(server.requests) == 2
    assert all(part in sent(server, 0) for part in ("Be brief.", "Count.", "Draws the stock."))
    assert all(part in sent(server, 1) for part in (SIGNATURE, "3 nails", PIXELS.rstrip("=")))
    assert "image_url" not in sent(server, 1) or "input_image" in sent(server, 1)
    turn = result.ledger[0]
    assert (turn.input_tokens, turn.output_tokens) == (INPUT, OUTPUT)
    assert turn.cost == pytest.approx(server.cost)


async def test_text_streams_without_the_thoughts(server):
    server.script = [Turn("Three nails.")]
    events = await events_of(runner_of(LLM(server.model, "Count.", into="answer")))
    assert tokens(events) == ["Thr", "ee nails."]


async def test_structured_output_about_a_picture(server):
    server.script = [Turn('{"ok": true, "score": 3}')]
    prompt = {"role": "user", "content": [{"type": "text", "text": "Judge."}, PICTURE]}
    result = await runner_of(LLM(server.model, lambda state: prompt, into="verdict")).run()
    assert result.state.verdict == Verdict(ok=True, score=3)
    assert "score" in sent(server, 0) and PIXELS.rstrip("=") in sent(server, 0)


@both_ways
async def test_a_reply_that_was_cut_off_is_no_answer(server, streamed):
    server.script = [Turn("The dose is 1", finish="cut_off")]
    node = LLM(server.model, "How much?", into="answer")
    with pytest.raises(FlowError, match="cut off"):
        await runner_of(node, listeners=[id] if streamed else []).run()


async def test_a_stream_that_ends_early_is_asked_for_again(server):
    server.script = [Turn("The dose is 1", finish=None), Turn("The dose is 10")]
    events = await events_of(runner_of(LLM(server.model, "How much?", into="answer")))
    assert events[-1].result.state.answer == "The dose is 10"


@pytest.mark.parametrize("status, requests", [(500, 3), (401, 1)])
async def test_only_the_executor_retries_and_the_key_stays_hidden(server, status, requests):
    server.script = lambda body: Status(status, message=f"Not with {KEY}.")
    with pytest.raises(FlowError, match=f"answered {status}") as caught:
        await runner_of(LLM(server.model, "Go", into="answer")).run()
    assert len(server.requests) == requests and KEY not in caught.value.message


@pytest.mark.parametrize("server", ["anthropic"], indirect=True)
def test_text_names_a_model_on_every_target_and_event_loop(server):
    server.script = lambda body: Turn("Three nails.")
    for target in ("local", "langgraph", "adk"):
        flow = flow_of(LLM(server.given, "Count.", into="answer"))
        assert compile_flow(flow, target).run_sync({}).state.answer == "Three nails."


async def test_a_model_object_of_pydantic_ai_with_prices_of_ones_own():
    from pydantic_ai.models.test import TestModel

    model = as_model(TestModel(custom_output_text="Hello"), prices=(0, 1e6))
    result = await runner_of(LLM(model, "Greet.", into="answer")).run()
    assert (result.state.answer, result.ledger[0].cost) == ("Hello", 1)


@pytest.mark.parametrize("model, words", [("gpt-5", "Name the provider"), (5, "It is an int")])
def test_what_is_no_model_is_refused_with_the_flow(model, words):
    with pytest.raises(FlowDefinitionError, match=words):
        flow_of(LLM(model, "Go", into="answer")).validate()


async def test_an_unknown_provider_is_named():
    with pytest.raises(FlowError, match="'antropic:x' cannot be used"):
        await runner_of(LLM("antropic:x", "Go", into="answer")).run()


def test_a_flow_that_names_a_model_imports_no_library_for_it():
    code = (
        "import sys, flowc\n"
        "assert flowc.as_model('anthropic:x').name == 'x'\n"
        "assert not {'pydantic_ai', 'genai_prices', 'langchain_core', 'google'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
