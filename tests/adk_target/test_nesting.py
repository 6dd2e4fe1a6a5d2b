"""Sub-flows as nested workflows, on ADK's own `Runner`."""

import asyncio
import re

import pytest
from support.adk_flows import Chat, Log, agent, staged, stepped, text

from flowc import END, Agent, Flow, FlowError, Map, ScriptedModel, SubFlow, ToolRequest


def visited(chat):
    """The paths of the nodes that have finished, without the numbers of their runs."""
    finished = (event for event in chat.events if event.actions.route is not None)
    return [re.sub(r"@\w+", "", event.node_info.path) for event in finished]


def mapped(child, items=(1, 2), **options):
    each = SubFlow(child, input=lambda n: {"n": n}, output=lambda s: {"notes": s.notes})
    return Map(lambda state: items, each, **options)


async def test_as_a_node_its_nodes_run_under_their_own_names(ran, service):
    child = staged({"a": ran("a")}, {"b": ran("b"), "c": ran("c")}, name="child")
    chat = Chat(agent(staged({"inner": SubFlow(child)})), service)
    assert (await chat.send({}))["notes"] == ["a", "b", "c"]
    inside = [f"flow/inner/child/{name}" for name in ("a", "b", "c", "_merge_b_c")]
    assert visited(chat) == [*inside, "flow/inner"]


async def test_each_item_of_a_map_has_a_workflow_and_a_branch_of_its_own(ran):
    chat = Chat(agent(staged({"each": mapped(staged({"a": ran("a")}, name="child"))})))
    assert (await chat.send({}))["notes"] == ["a", "a"]
    assert visited(chat) == ["flow/each/child/a"] * 2 + ["flow/each"]
    assert len({event.branch for event in chat.events if event.node_name == "a"}) == 2


async def test_a_map_of_plain_workers_is_one_node():
    chat = Chat(agent(staged({"each": Map(lambda s: ["a", "b"], str.upper, into="notes")})))
    assert ((await chat.send({}))["notes"], visited(chat)) == (["A", "B"], ["flow/each"])


async def test_as_a_tool_it_is_nested_whether_or_not_the_flow_names_it(ran):
    child = SubFlow(staged({"a": ran("a")}, name="child"), output=lambda s: s.notes)

    async def calls(state, ctx):
        return {"notes": await ctx.call(child.as_tool())}

    model = ScriptedModel([ToolRequest("child", {}), "done"])
    flow = staged({"agent": Agent(model, "Go", tools=[child], into="notes")}, {"calls": calls})
    chat = Chat(agent(flow))
    assert (await chat.send({}))["notes"] == ["done", "a"]
    assert [path for path in visited(chat) if path.endswith("/a")] == [
        "flow/agent/child/a",
        "flow/calls/child/_step/a",
    ]


async def test_a_resume_shows_only_the_nodes_that_had_not_finished(ran, service):
    stages = {"a": ran("a")}, {"b": ran("b")}, {"c": ran("c"), "d": ran("d", fails=1)}
    middle = staged({"deep": SubFlow(staged(*stages, gated=["b"], name="child"))}, name="middle")
    chat = Chat(agent(staged({"inner": SubFlow(middle)})), service)
    await chat.send({})
    assert visited(chat) == ["flow/inner/middle/deep/child/a"]
    with pytest.raises(FlowError) as caught:
        await chat.approve()
    assert (caught.value.path, visited(chat)[0][-2:]) == ("inner/deep/d", "/b")
    assert (await chat.recover())["notes"] == ["a", "b", "c", "d"]
    assert not any(path.endswith(("/a", "/b")) for path in visited(chat))
    assert ran == {"a": 1, "b": 1, "c": 1, "d": 2}


async def test_a_sub_flow_resumes_in_a_superstep_that_is_not_drawn(ran):
    chat = Chat(agent(staged({"inner": SubFlow(stepped(ran, gated=["a"]))}, name="outer")))
    await chat.send({})
    await chat.approve()
    assert (await chat.approve())["notes"] == ["first", "a", "b", "a", "last"]


async def test_a_node_can_cancel_a_nested_workflow_and_go_on(ran, service):
    async def slow(state):
        ran.update(["slow"])
        await asyncio.sleep(60 if ran["slow"] == 1 else 0)

    async def limited(state, ctx):
        call = asyncio.create_task(ctx.call(child.as_tool()))
        while not ran["slow"]:
            await asyncio.sleep(0.001)
        call.cancel()
        await asyncio.wait([call])
        return {"notes": await ctx.call(child.as_tool())}

    child = SubFlow(staged({"a": ran("a")}, {"slow": slow}), output=lambda s: s.notes)
    flow = Flow("outer", Log)
    flow.node(limited)
    flow.edge("limited", END)
    assert (await Chat(agent(flow), service).send({}))["notes"] == ["a"]
    assert ran["slow"] == 2


async def test_an_abort_is_no_failure_of_an_item(ran, service):
    signal = asyncio.Event()

    async def slow(state):
        if not signal.is_set():
            signal.set()
            await asyncio.sleep(60)

    child = staged({"a": ran("a")}, {"slow": slow}, name="child")
    chat = Chat(agent(staged({"each": mapped(child, [1], errors_into="notes")})), service)
    assert await chat.turn(text({}), abort_signal=signal) is None
    assert ((await chat.recover())["notes"], ran) == (["a"], {"a": 1})


async def test_the_context_is_that_of_the_node_at_work(ran):
    def where(state, ctx):
        return {"notes": f"{ctx.native.user_id} {ctx.native.node.name}"}

    child = staged({"inside": where}, name="child")
    output = await Chat(agent(staged({"outside": where}, {"each": mapped(child, [1])}))).send({})
    assert output["notes"] == ["u outside", "u inside"]
