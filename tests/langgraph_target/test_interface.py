"""A flow's inputs, outputs and deps as LangGraph's schemas, and LangGraph's `Runtime` in `ctx`."""

from dataclasses import dataclass

import pytest
from langgraph.runtime import Runtime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command
from pydantic import BaseModel
from support import twin_flows
from support.langgraph_flows import THREAD, YES, Tally, line, plain, saved

from flowc import END, Approve, Call, Flow, InputError, SubFlow, UsageError, compile_flow


class Case(BaseModel):
    text: str
    internal: str = ""
    verdict: str = ""


def judged(outputs):
    flow = Flow("judge", Case, inputs=["text"], outputs=outputs)
    flow.node("think", lambda state: {"internal": "private"})
    flow.node("decide", lambda state: {"verdict": state.text, "internal": "private"}, pause=True)
    flow.edge("think", "decide")
    flow.edge("decide", END)
    return flow


def test_a_caller_sets_only_inputs(call):
    with pytest.raises(InputError, match="'verdict' is not an input"):
        call(plain(judged(None)), {"text": "a", "verdict": "b"})


@pytest.mark.parametrize(("outputs", "expected"), [(["verdict"], {"verdict": "a"}), ([], {})])
def test_and_sees_only_outputs(call, outputs, expected):
    graph, modes = saved(judged(outputs)), ["values", "updates", "tasks", "debug", "checkpoints"]
    seen = [call(graph, i, THREAD, stream_mode=modes) for i in ({"text": "a"}, Command(resume=YES))]
    seen += graph.get_state_history(THREAD)
    assert "private" not in repr(seen)
    assert graph.get_state(THREAD).values == expected
    call(graph, {"text": "a"}, THREAD)
    assert call(graph, Command(resume=YES), THREAD) == expected


async def test_a_runners_state_stays_whole():
    async with compile_flow(judged(["verdict"]), "langgraph") as runner:
        paused = await runner.run({"text": "a"})
        done = await runner.resume(paused.run_id, {paused.pending[0].id: Approve()})
    assert (done.state.internal, done.output) == ("private", {"verdict": "a"})


@pytest.mark.filterwarnings("ignore:.*beta")
def test_the_graph_is_a_tool():
    made = plain(twin_flows.research).as_tool(name="research", description="Writes a report.")
    assert made.args.keys() == {"question"}
    assert made.invoke({"question": "tea"}).keys() == {"report"}


@dataclass
class Settings:
    tenant: str
    limit: int = 3


def with_deps(kind):
    flow = Flow("deps", Tally, deps_type=kind)
    flow.node("a", lambda state, ctx: {"notes": repr(ctx.deps)})
    flow.edge("a", END)
    return flow


def test_the_deps_type_is_the_context_schema(call):
    graph = plain(with_deps(Settings))
    assert graph.get_context_jsonschema()["required"] == ["tenant"]
    assert call(graph, {}, context={"tenant": "t"})["notes"] == [repr(Settings("t"))]
    with pytest.raises(UsageError, match="do not fit Settings: limit"):
        call(graph, {}, context={"tenant": "t", "limit": "many"})


def test_but_not_where_callers_cannot_give_the_deps(call):
    graph = saved(with_deps(Settings), deps=Settings("own"))
    assert graph.get_context_jsonschema() is None
    assert call(graph, {}, THREAD, context={})["notes"] == [repr(Settings("own"))]
    assert plain(with_deps(object)).get_context_jsonschema() is None


def test_native_is_the_runtime_in_nodes_tools_and_sub_flows(call):
    def remember(ctx) -> str:
        ctx.native.store.put(("notes",), ctx.path, {})
        return ctx.native.context

    def look(state, ctx):
        assert isinstance(ctx.native, Runtime)
        return {"notes": remember(ctx)}

    flow = line(a=look, b=Call(remember, into="notes"), c=SubFlow(line(d=look)))
    graph = plain(flow).copy({"store": (store := InMemoryStore())})
    assert call(graph, {}, context="given")["notes"] == ["given"] * 3
    assert {item.key for item in store.search(("notes",))} == {"a", "b", "c/d"}
