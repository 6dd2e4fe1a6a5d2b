"""What LangChain's callback handlers and tracers, and the streams that they feed, are told."""

import asyncio
from contextlib import suppress

import pytest
from langchain_core.callbacks import BaseCallbackHandler, get_usage_metadata_callback
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel, SecretStr
from support import langgraph_twins, twin_flows
from support.langgraph_flows import THREAD, YES, line, plain, saved
from support.twin_flows import Chat

from flowc import (
    LLM,
    Agent,
    FlowError,
    Map,
    Model,
    ModelError,
    ModelReply,
    ScriptedModel,
    ToolRequest,
    compile_flow,
    tool,
)

REFUND = {"messages": [("user", "refund me")]}
APPROVE = Command(resume={"decisions": [{"type": "approve"}]})
TURNS = {
    "chat": [REFUND, APPROVE],
    "research": [{"question": "tea"}],
    "pipeline": [{"item": "tea", "count": 2}, Command(resume=YES)],
}


def both(name):
    twin = getattr(langgraph_twins, name).copy({"checkpointer": InMemorySaver()})
    return saved(getattr(twin_flows, name)), twin


def runs_of(call, graph, *inputs):
    """Each run that a tracer gets, with the names of those around it."""
    collector = RunCollectorCallbackHandler()
    for input in inputs:
        with suppress(FlowError):
            call(graph, input, THREAD | {"callbacks": [collector]})

    def walk(runs, path):
        for run in runs:
            yield (*path, run.name), run
            yield from walk(run.child_runs, (*path, run.name))

    return list(walk(collector.traced_runs, ()))


def calls_in(runs):
    def gist(run):
        if run.run_type == "tool":
            output = run.outputs["output"]
            return run.name, run.inputs, getattr(output, "content", output)
        said = run.outputs["generations"][0][0]["message"]["kwargs"]
        asked = run.inputs["prompts"]
        model = run.extra["metadata"]["ls_model_name"]
        return model, asked, said["content"], said["tool_calls"], said["usage_metadata"]

    return [gist(run) for _, run in runs if run.run_type != "chain"]


@pytest.mark.parametrize("name", ["chat", "research"])
def test_each_call_is_a_child_run_as_in_the_twin_and_none_is_a_replay(name):
    def call(graph, *args):
        asyncio.run(graph.ainvoke(*args))

    ours, theirs = (calls_in(runs_of(call, graph, *TURNS[name])) for graph in both(name))
    assert sorted(ours, key=str) == sorted(theirs, key=str)
    assert len(ours) == {"chat": 5, "research": 4}[name]


def test_nodes_are_traced_with_the_state_and_their_writes(call):
    def nodes(graph):
        runs = runs_of(call, graph, *TURNS["pipeline"])
        finished = [(path, run) for path, run in runs if path[1:] and not run.error]
        return sorted(finished, key=lambda each: each[0])

    ours, theirs = map(nodes, both("pipeline"))
    assert [path for path, _ in ours] == [path for path, _ in theirs]
    for (_, run), (_, twin) in zip(ours, theirs, strict=True):
        assert run.inputs == dict(twin.inputs["input"])
        assert run.outputs["output"].update == twin.outputs
    assert "flowc:" not in repr([run.outputs for _, run in ours])


def test_a_sub_flow_is_traced_under_its_own_names(call):
    paths = [path for path, _ in runs_of(call, plain(twin_flows.research), {"question": "tea"})]
    assert ("research", "study", "study[1]", "study", "find", "search") in paths
    assert ("research", "study", "study[0]", "study", "summarise", "writer") in paths


def test_a_runners_calls_are_reported_too():
    with get_usage_metadata_callback() as usage:
        compile_flow(twin_flows.research, "langgraph").run_sync({"question": "tea"})
    assert usage.usage_metadata["writer"]["total_tokens"] == 20


async def test_the_tools_stream_and_the_events_are_the_twins():
    async def seen(graph):
        tools = [chunk async for chunk in graph.astream(REFUND, THREAD, stream_mode="tools")]
        events = [event async for event in graph.astream_events(APPROVE, THREAD)]
        return (
            [(each["event"], each["tool_call_id"], each.get("input")) for each in tools],
            [(each["event"], each["name"]) for each in events if "chain" not in each["event"]],
        )

    ours, theirs = [await seen(graph) for graph in both("chat")]
    assert ours == theirs
    assert ("on_chat_model_stream", "support") in ours[1]


@pytest.mark.filterwarnings("ignore:.*v3")
async def test_the_newest_stream_protocol_gets_the_text_in_pieces():
    async def pieces(graph):
        run = await graph.astream_events({"messages": ["hi you"]}, THREAD, version="v3")
        return [text async for message in run.messages async for text in message.text]

    ours, theirs = [await pieces(graph) for graph in both("chat")]
    assert ours == theirs == ["You ", "said ", "hi ", "you"]


def test_a_failure_is_the_failing_calls_and_a_pause_is_none(call):
    def broken():
        raise ValueError("no")

    async def work(state, ctx):
        await ctx.call(broken)

    errors = {path[1:]: run.error for path, run in runs_of(call, saved(line(a=work)), {})}
    assert "ValueError('no')" in errors["a", "broken"]
    assert not any(run.error for _, run in runs_of(call, saved(twin_flows.chat), REFUND))


def test_a_handler_that_raises_stops_the_call(call):
    class Budget(BaseCallbackHandler):
        raise_error = True

        def on_chat_model_start(self, *args, **details):
            raise RuntimeError("Over budget")

    model = ScriptedModel(["hi"])
    graph = plain(line(a=LLM(model, "Hello", into="notes")))
    with pytest.raises(FlowError, match="Over budget"):
        call(graph, {}, {"callbacks": [Budget()]})
    assert model.requests == []


def test_a_model_streams_only_for_those_who_listen(call):
    class Asked(Model):
        async def complete(self, request, on_token):
            return ModelReply(str(on_token is not None))

    graph = plain(line(a=LLM(Asked(), "Hello", into="notes")))
    assert call(graph, {}, {"callbacks": [BaseCallbackHandler()]})["notes"] == ["False"]
    assert [m.text for m, _ in call(graph, {}, stream_mode="messages")] == ["True"]


def texts(chunks):
    """What a client makes of the `messages` stream, by id."""
    joined = {}
    for message, _ in chunks:
        joined[message.id] = joined.get(message.id, "") + message.text
    return joined


def test_a_reply_that_breaks_off_is_not_joined_to_the_next(call):
    class Flaky(Model):
        tries = 0

        async def complete(self, request, on_token):
            self.tries += 1
            on_token(f"try {self.tries}")
            if self.tries == 1:
                raise ModelError("cut")
            return ModelReply("try 2")

    graph = saved(line(state=Chat, a=LLM(Flaky(backoff=0), "Go", history="messages")))
    streamed = texts(call(graph, {}, THREAD, stream_mode="messages"))
    assert list(streamed.values()) == ["try 1", "try 2"]
    assert streamed[graph.get_state(THREAD).values["messages"][-1]["id"]] == "try 2"


def test_a_model_that_is_built_on_langchains_is_streamed_once(call):
    class Wrapped(Model):
        async def complete(self, request, on_token):
            return ModelReply((await GenericFakeChatModel(messages=iter(["a b"])).ainvoke("")).text)

    graph = plain(line(a=LLM(Wrapped(), "Go", into="notes")))
    assert list(texts(call(graph, {}, stream_mode="messages")).values()) == ["a b"]


def test_secrets_are_masked_in_calls_even_across_tokens(call):
    class Keyed(BaseModel):
        key: SecretStr = SecretStr("open sesame now")
        answer: str = ""

    def unlock(key: str) -> str:
        raise ValueError(f"{key} is wrong")

    script = [ToolRequest("unlock", {"key": "open sesame now"}), "It is open sesame now, open up"]

    def graph():
        prompt = lambda state: state.key.get_secret_value()  # noqa: E731
        agent = Agent(ScriptedModel(script), prompt, tools=[unlock], into="answer")
        return saved(line(state=Keyed, a=agent))

    calls = [run for _, run in runs_of(call, graph(), {}) if run.run_type != "chain"]
    assert len(calls) == 3
    assert "sesame" not in repr([(run.inputs, run.outputs, run.error) for run in calls])
    streamed = texts(call(graph(), {}, THREAD, stream_mode="messages"))
    assert list(streamed.values())[-1] == "It is **********, open up"


def test_being_watched_changes_no_id_so_a_run_may_be_resumed_unwatched(call):
    made = []

    async def pay(who: str) -> str:
        made.append(who)
        return who

    async def both_pay(item, state, ctx):
        paid = await asyncio.gather(ctx.call(pay, who=item), ctx.call(pay, who=item))
        return "".join(paid) + await ctx.ask("Well?")

    graph = saved(line(a=Map(lambda state: ["x"], both_pay, into="notes")))
    call(graph, {}, THREAD | {"callbacks": [RunCollectorCallbackHandler()]})
    assert call(graph, Command(resume={"value": "!"}), THREAD)["notes"] == ["xx!"]
    assert made == ["x", "x"]


@pytest.mark.parametrize("args", [{}, {"messages": [1]}])
def test_nor_what_a_tool_that_only_counts_as_a_model_returns(call, args):
    async def work(state, ctx):
        return {"n": await ctx.call(tool(lambda messages=(): 7, name="m", kind="model"), **args)}

    assert call(plain(line(a=work)), {}, {"callbacks": [BaseCallbackHandler()]})["n"] == 7


async def test_a_cancelled_call_ends_its_run_and_leaves_no_task():
    asked, collector = asyncio.Event(), RunCollectorCallbackHandler()

    async def hang(request):
        asked.set()
        await asyncio.Event().wait()

    graph, before = plain(line(a=LLM(ScriptedModel(hang), "Go", into="notes"))), asyncio.all_tasks()
    calling = asyncio.create_task(graph.ainvoke({}, {"callbacks": [collector]}))
    await asked.wait()
    calling.cancel()
    await asyncio.wait([calling])
    assert "stopped" in collector.traced_runs[0].child_runs[0].child_runs[0].error
    assert asyncio.all_tasks() == before
