"""A LangChain chat model as a flow's model."""

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import SecretStr
from support.chat import events_of, runner_of, tokens

from flowc import LLM, Agent, Approve, FlowError, as_model, tool

USAGE = {"input_tokens": 1000, "output_tokens": 500, "total_tokens": 1500}
THOUGHT = {"type": "thinking", "thinking": "Count.", "signature": "c2lnbmVk"}


class Scripted(BaseChatModel):
    model: str = "claude-sonnet-4-5"
    key: SecretStr = SecretStr("dummy-key")
    replies: list = []
    seen: list = []
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self.bind(tools=tools, **options)

    def _next(self, messages, options):
        self.seen.append((messages, options))
        if isinstance(reply := self.replies.pop(0), Exception):
            raise reply
        return reply

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=self._next(messages, options))])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        yield from (ChatGenerationChunk(message=chunk) for chunk in self._next(messages, options))


def stock(item: str) -> str:
    """Counts an item."""
    return f"3 {item}"


async def test_a_tool_loop_keeps_thoughts_settings_and_prices_through_a_pause():
    call = {"id": "t1", "name": "stock", "args": {"item": "nails"}}
    first = AIMessage([THOUGHT], tool_calls=[call], usage_metadata=USAGE)
    model = Scripted(replies=[first, AIMessage("Three.")])
    options = {"tools": [tool(stock, confirm=True)], "settings": {"temperature": 0}}
    runner = runner_of(Agent(model.bind(top_p=1), "Count.", into="answer", **options))
    (request,) = (await runner.run(run_id="r")).pending
    result = await runner.resume("r", {request.id: Approve()})
    assert (result.state.answer, result.ledger[0].cost) == ("Three.", pytest.approx(0.0105))
    (_, asked, answered), given = model.seen[1]
    assert (asked.content, asked.tool_calls) == (first.content, first.tool_calls)
    assert (answered.type, answered.tool_call_id, answered.content) == ("tool", "t1", "3 nails")
    assert (given["temperature"], given["top_p"]) == (0, 1)
    assert given["tools"][0]["function"]["description"] == "Counts an item."


async def test_it_streams_and_arguments_that_were_cut_short_are_not_completed():
    cut = {"id": "t1", "name": "stock", "args": '{"item": "nai', "index": 0}
    words = [AIMessageChunk("So "), AIMessageChunk("sorry.")]
    model = Scripted(replies=[[AIMessageChunk("", tool_call_chunks=[cut])], words])
    events = await events_of(runner_of(Agent(model, "Count.", tools=[stock], into="answer")))
    assert tokens(events) == ["So ", "sorry."]
    assert "not valid JSON" in model.seen[1][0][-1].content


async def test_a_providers_stream_that_ends_early_is_asked_for_again():
    about = {"model_provider": "openai"}
    half = AIMessageChunk("The dose is 1", response_metadata=about)
    rest = AIMessageChunk("0", response_metadata=about | {"finish_reason": "stop"})
    model = as_model(Scripted(replies=[[half], [half, rest]]), backoff=0)
    events = await events_of(runner_of(LLM(model, "How much?", into="answer")))
    assert events[-1].result.state.answer == "The dose is 10"


async def test_its_errors_and_endings_are_a_models():
    refused = RuntimeError("Not with dummy-key.")
    refused.status_code = 401
    half = AIMessage("The dose is 1", response_metadata={"stop_reason": "max_tokens"})
    runner = runner_of(LLM(as_model(Scripted(replies=[refused, half])), "Go", into="answer"))
    with pytest.raises(FlowError, match=r"answered 401: Not with \*+"):
        await runner.run(run_id="r")
    with pytest.raises(FlowError, match="cut off"):
        await runner.resume("r")
