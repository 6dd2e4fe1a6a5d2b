"""Sub-flows as LangGraph's subgraphs."""

import asyncio
from itertools import pairwise

import pytest
from langgraph.types import Command
from support import shapes
from support.langgraph_flows import THREAD, YES, Notes, Tally, asked, fork, line, plain, saved

from flowc import END, Agent, Flow, FlowError, Map, ScriptedModel, SubFlow, ToolRequest, UsageError


def updates(chunks):
    """Each with the names in its namespace."""
    return [("/".join(part.split(":")[0] for part in ns), data) for ns, data in chunks]


def edges(picture):
    return {(edge.source, edge.target) for edge in picture.edges}


def test_xray_opens_as_many_levels_as_it_is_asked_to():
    inner = line(x=lambda state: None, y=lambda state: None)
    graph = plain(line(each=Map("notes", SubFlow(line(deep=SubFlow(inner))), into="notes")))
    assert [name for name, _ in graph.get_subgraphs(recurse=True)] == ["each", "each|deep"]
    assert "each" in graph.get_graph().nodes
    assert "each:deep" in graph.get_graph(xray=1).nodes
    path = ["__start__", "each:deep:x", "each:deep:y", "__end__"]
    assert edges(graph.get_graph(xray=True)) == set(pairwise(path))


@pytest.mark.parametrize("name", sorted(shapes.SHAPES))
def test_any_shape_is_drawn_and_runs_as_a_sub_flow(name):
    flow, input, expected = shapes.SHAPES[name]
    graph = saved(line(state=flow.state, outer=SubFlow(flow)))
    picture = graph.get_graph(xray=True)
    reached = {"__start__"}
    for _ in picture.nodes:
        reached |= {target for source, target in edges(picture) if source in reached}
    assert reached == picture.nodes.keys()
    assert {source for source, _ in edges(picture)} == reached - {"__end__"}
    assert picture.draw_mermaid()
    output = graph.invoke(input, THREAD)
    while "__interrupt__" in output:
        output = graph.invoke(Command(resume=dict.fromkeys(asked(output), YES)), THREAD)
    assert output == expected


def test_steps_are_streamed_in_their_namespace_and_a_resume_repeats_none(call):
    ran = Notes()
    child = line(a=ran.node("a"), b=lambda state, ctx: ctx.ask("?", dict), c=ran.node("c"))
    graph = saved(line(inner=SubFlow(child)))
    first, pause = updates(call(graph, {}, THREAD, stream_mode="updates", subgraphs=True))
    assert (first, list(pause[1])) == (("inner", {"a": {"notes": ["a"]}}), ["__interrupt__"])
    assert graph.get_state(THREAD, subgraphs=True).interrupts
    reply = Command(resume={"value": {"n": 2}})
    assert updates(call(graph, reply, THREAD, stream_mode="updates", subgraphs=True)) == [
        ("inner", {"b": {"n": 2}}),
        ("inner", {"c": {"notes": ["c"]}}),
        ("", {"inner": {"n": 2, "notes": ["a", "c"]}}),
    ]
    assert ran == {"a": 1, "c": 1}


def test_a_sub_flows_siblings_stream_their_own_writes_and_then_merge(call):
    ran = Notes()
    graph = plain(line(inner=SubFlow(fork(b=ran.node("b"), a=ran.node("a")))))
    chunks = call(graph, {}, stream_mode=["updates", "values"], subgraphs=True)
    inner = [(mode, data) for namespace, mode, data in chunks if namespace]
    assert {"b": {"notes": ["b"]}} in [data for _, data in inner]
    assert [data["notes"] for mode, data in inner if mode == "values"][-2] == ["a", "b"]
    assert not any(data["notes"] in (["a"], ["b"]) for mode, data in inner if mode == "values")


def test_a_sub_flow_that_is_a_tool_is_streamed_too(call):
    helper = SubFlow(line(count=lambda state: {"n": state.n + 1}))
    model = ScriptedModel([ToolRequest("line", {"n": 1}), "done"])
    graph = plain(line(agent=Agent(model, "Go", tools=[helper], into="notes")))
    streamed = updates(call(graph, {}, stream_mode="updates", subgraphs=True))
    assert streamed[0] == ("agent", {"count": {"n": 2}})
    assert not list(graph.get_subgraphs())


def test_a_failure_keeps_its_path_and_finished_siblings(call):
    ran = Notes()
    graph = saved(line(inner=SubFlow(fork(a=ran.node("a", failures=1), b=ran.node("b")))))
    with pytest.raises(FlowError) as failed:
        call(graph, {}, THREAD)
    assert (failed.value.path, failed.value.message) == ("inner/a", "ValueError: a broke")
    assert (call(graph, None, THREAD)["notes"], ran) == (["a", "b"], {"a": 2, "b": 1})


async def test_a_cancel_stops_every_node_of_it():
    inside, stopped = asyncio.Semaphore(0), []

    async def hang(state):
        inside.release()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(True)

    calling = asyncio.create_task(plain(line(x=SubFlow(fork(a=hang, b=hang)))).ainvoke({}))
    for _ in range(2):
        await inside.acquire()
    calling.cancel()
    await asyncio.wait([calling])
    assert (calling.cancelled(), len(stopped)) == (True, 2)


def test_it_cannot_be_called_or_updated_by_itself():
    graph = saved(line(inner=SubFlow(line(a=lambda state: None))))
    with pytest.raises(UsageError, match="only inside its flow"):
        dict(graph.get_subgraphs())["inner"].invoke({})
    with pytest.raises(UsageError, match="no checkpoints"):
        graph.update_state({"configurable": {"thread_id": "t", "checkpoint_ns": "inner"}}, {"n": 1})


def test_a_sub_flow_does_not_stream_what_a_flow_around_it_hides(call):
    def hiding(name, outputs, action):
        flow = Flow(name, Tally, outputs=outputs)
        flow.node("a", action)
        flow.edge("a", END)
        return flow

    inner = line(a=lambda state: {"n": 424242, "notes": "seen"})
    modes = ["values", "updates", "tasks"]
    for root, middle in [(["notes"], None), (None, ["notes"])]:
        graph = saved(hiding("root", root, SubFlow(hiding("middle", middle, SubFlow(inner)))))
        chunks = call(graph, {}, THREAD, stream_mode=modes, subgraphs=True)
        below = [data for namespace, _, data in chunks if namespace]
        assert {"a": {"notes": ["seen"]}} in below
        assert "'n'" not in repr(below)
