"""An Agent whose model or tools are LangChain's own, which would report themselves."""

from unittest.mock import MagicMock

import pytest
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langchain_core.tracers.context import tracing_v2_enabled
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langsmith import Client
from pydantic import SecretStr
from support.langgraph_flows import line, plain
from support.twin_flows import Chat

from flowc import LLM, Agent, ScriptedModel, ToolRequest

ASK = {"messages": "open sesame"}


class Keyed(Chat):
    key: SecretStr = SecretStr("open sesame")


class Clerk(BaseChatModel):
    """Calls its tool, if it has one, and then says so."""

    @property
    def _llm_type(self):
        return "clerk"

    def bind_tools(self, tools, **options):
        return self.bind(tools=tools)

    def _generate(self, messages, stop=None, run_manager=None, tools=()):
        asked = [{"id": "1", "name": each["function"]["name"], "args": {}} for each in tools]
        calls = asked if messages[-1].type == "human" else []
        reply = AIMessage(
            "" if calls else "done",
            tool_calls=calls,
            usage_metadata={"input_tokens": 1, "output_tokens": 2, "total_tokens": 3},
            response_metadata={"model_name": "Clerk"},
        )
        return ChatResult(generations=[ChatGeneration(message=reply)])


def expert():
    return GenericFakeChatModel(messages=iter(["inner"]), name="expert")


@tool("consult")
def by_context() -> str:
    """Asks an expert."""
    return expert().invoke("Well?").text


@tool("consult")
async def by_config(config: RunnableConfig) -> str:
    """Asks an expert."""
    return (await expert().ainvoke("Well?", config)).text


def agent(model, *tools):
    return plain(line(state=Keyed, a=Agent(model, history="messages", tools=tools)))


def tree(run):
    return run.name, [tree(child) for child in run.child_runs]


@pytest.mark.parametrize("consult", [by_context, by_config])
def test_each_call_is_one_run_and_what_a_tool_calls_is_below_it(call, consult):
    collector = RunCollectorCallbackHandler()
    chunks = call(agent(Clerk(), consult), ASK, {"callbacks": [collector]}, stream_mode="messages")
    (root,) = collector.traced_runs
    calls = [("Clerk", []), ("consult", [("expert", [])]), ("Clerk", [])]
    assert tree(root) == ("line", [("a", calls)])
    said = [(message.type, message.text) for message, _ in chunks if message.text]
    assert said == [("AIMessageChunk", "inner"), ("tool", "inner"), ("AIMessageChunk", "done")]


@pytest.mark.parametrize(("tools", "tokens"), [([], 3), ([by_context], 6)])
def test_tokens_are_counted_once(call, tools, tokens):
    with get_usage_metadata_callback() as usage:
        call(agent(Clerk(), *tools), ASK)
    assert usage.usage_metadata["Clerk"]["total_tokens"] == tokens


@pytest.mark.parametrize("consult", [by_context, by_config])
def test_langsmith_gets_each_call_once_and_masked(call, consult):
    client = MagicMock(spec=Client)
    with tracing_v2_enabled(client=client):
        call(agent(Clerk(), consult), ASK)
    posted = [each.kwargs for each in client.create_run.call_args_list]
    calls = [run for run in posted if run["run_type"] != "chain"]
    assert [run["name"] for run in calls] == ["Clerk", "consult", "expert", "Clerk"]
    assert calls[2]["parent_run_id"] == calls[1]["id"]
    assert "sesame" not in repr([run["inputs"] for run in calls])


@pytest.mark.parametrize(
    "tagged", [lambda **given: Clerk(**given), lambda **given: Clerk().with_config(**given)]
)
def test_a_models_tags_and_metadata_reach_the_stream(call, tagged):
    def streamed(**given):
        graph = plain(line(state=Chat, a=LLM(tagged(**given), history="messages")))
        return call(graph, ASK, stream_mode="messages")

    assert streamed(tags=["nostream"]) == []
    (_, about), *_ = streamed(tags=["draft"], metadata={"team": "tea"})
    assert (about["tags"], about["team"]) == (["draft"], "tea")


def test_a_models_own_callbacks_outlast_the_binding_of_its_tools(call):
    own = RunCollectorCallbackHandler()
    call(agent(Clerk().with_config(callbacks=[own]), by_context), ASK, stream_mode="messages")
    assert [run.name for run in own.traced_runs] == ["Clerk", "Clerk"]


def test_a_result_with_an_image_is_traced_as_the_model_gets_it(call):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}

    def draw():
        return [image]

    graph = agent(ScriptedModel([ToolRequest("draw"), "done"]), draw)
    assert call(graph, ASK, stream_mode="tools")[-1]["output"].content == [image]
