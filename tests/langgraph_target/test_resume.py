"""Pauses, failures and further runs on a LangGraph thread, with no flowc runner."""

import asyncio
import signal
from typing import Annotated

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel
from support.langgraph_flows import NO, THREAD, YES, Notes, Tally, asked, fork, line, saved

from flowc import Answer, Approve, FlowError, Map, Merge, ResumeError, tool

A, B = "fork:a:1:gate", "fork:b:1:gate"


@pytest.fixture
def ran():
    return Notes()


@pytest.fixture
def two_gates(call, ran):
    graph = saved(fork(a=ran.node("a"), b=ran.node("b"), c=ran.node("c"), gated=["a", "b"]))
    assert asked(call(graph, {}, THREAD)) == [A, B]
    return graph


def test_the_interrupt_shows_the_requests(two_gates):
    (pause,) = two_gates.get_state(THREAD).interrupts
    assert pause.value["run_id"].startswith("run_")
    assert pause.value["requests"][0] == {
        "id": A,
        "kind": "node",
        "node": "a",
        "payload": None,
        "tool": "node:fork.a",
        "question": None,
        "path": "a",
        "schema": None,
    }


def test_answers_may_come_one_at_a_time(call, ran, two_gates):
    output = call(two_gates, Command(resume={B: YES | {"edit": {"n": 7}}}), THREAD)
    assert (asked(output), output["n"], ran) == ([A], 0, {})
    by_interrupt = {output["__interrupt__"][0].id: {A: Approve()}}
    assert call(two_gates, Command(resume=by_interrupt), THREAD) == {"n": 7, "notes": [*"abc"]}


@pytest.mark.parametrize("nothing", [None, Command(resume={})])
def test_silence_never_approves(call, ran, two_gates, nothing):
    assert asked(call(two_gates, nothing, THREAD)) == [A, B]
    assert not ran


def test_going_straight_to_a_gated_node_does_not_run_it(call, ran, two_gates):
    assert "__interrupt__" in call(two_gates, Command(goto="a"), THREAD)
    assert not ran


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (True, "A reply is"),
        (False, "A reply is"),
        ("yes", "A reply is"),
        (YES, "by its id"),
        ({A: {"approve": "yes"}}, "A reply is"),
        ({"fork:x:1:gate": YES}, "is not pending"),
        ({A: {"value": 1}}, "asks for approval"),
        ({A: YES, B: YES | {"edit": {"n": "x"}}}, "Invalid edit"),
        ({A: YES | {"edit": {"n": 1}}, B: YES | {"edit": {"n": 2}}}, "different values"),
    ],
)
def test_an_invalid_answer_leaves_the_run_as_it_was(call, ran, two_gates, answer, message):
    with pytest.raises(ResumeError, match=message):
        call(two_gates, Command(resume=answer), THREAD)
    assert not ran
    assert len(two_gates.get_state(THREAD).interrupts) == 1
    assert call(two_gates, Command(resume={A: YES, B: YES}), THREAD)["notes"] == [*"abc"]


def test_a_denial_ends_the_run_with_no_edit(call, ran, two_gates):
    replies = {A: YES | {"edit": {"n": 7}}, B: NO}
    assert call(two_gates, Command(resume=replies), THREAD) == {"n": 0, "notes": []}
    assert (two_gates.get_state(THREAD).next, ran) == ((), {})


def test_an_old_pause_is_not_answered_twice_but_can_be_forked(call, ran, two_gates):
    paused = two_gates.get_state(THREAD).config
    call(two_gates, Command(resume={A: YES, B: YES}), THREAD)
    with pytest.raises(ResumeError, match="already been answered"):
        call(two_gates, Command(resume={A: NO}), paused)
    assert asked(call(two_gates, None, paused)) == [A, B]
    assert call(two_gates, Command(resume={A: NO}), THREAD)["notes"] == []
    assert ran == {"a": 1, "b": 1, "c": 1}


def test_each_question_gets_its_own_answer_and_calls_do_not_repeat(call, ran):
    @tool
    def pay(who: str) -> str:
        ran[who] += 1
        return who

    async def one(who, state, ctx):
        return f"{await ctx.call(pay, who=who)} is {await ctx.ask(f'Age of {who}?', int)}"

    graph = saved(line(ask=Map(lambda state: ["ann", "bo"], one, into="notes")))
    ann, bo = asked(call(graph, {}, THREAD))
    with pytest.raises(ResumeError, match="valid integer"):
        call(graph, Command(resume={bo: {"value": "old"}}), THREAD)
    assert asked(call(graph, Command(resume={bo: {"value": 2}}), THREAD)) == [ann]
    assert call(graph, Command(resume=Answer(1)), THREAD)["notes"] == ["ann is 1", "bo is 2"]
    assert ran == {"ann": 1, "bo": 1}


def test_after_a_failure_only_failed_siblings_run_again(call, ran):
    flow = fork(a=ran.node("a"), b=ran.node("b", 1), c=ran.node("c", 2), gated=["b"])
    graph = saved(flow)
    call(graph, {}, THREAD)
    for input, failing in [(Command(resume=YES), "b"), (None, "c")]:
        with pytest.raises(FlowError) as failed:
            call(graph, input, THREAD)
        assert failed.value.node == failing
    assert call(graph, None, THREAD)["notes"] == [*"abc"]
    assert ran == {"a": 1, "b": 2, "c": 3}


@pytest.mark.parametrize("durability", [None, "async", "exit"])
def test_a_failed_node_keeps_its_finished_calls(call, ran, durability):
    async def charge(state, ctx):
        await ctx.once("charge", lambda: ran.update(["charge"]))
        return await ran.node("b", failures=2)(state)

    graph = saved(line(a=ran.node("a"), b=charge))
    for input in ({}, None):
        with pytest.raises(FlowError):
            call(graph, input, THREAD, durability=durability)
        assert graph.get_state(THREAD).next == ("b",)
    assert call(graph, None, THREAD, durability=durability)["notes"] == ["a", "b"]
    assert ran == {"a": 1, "charge": 1, "b": 3}


async def test_cancelling_keeps_finished_siblings_and_calls(ran):
    waiting = asyncio.Event()

    async def stall(state, ctx):
        await ctx.once("charge", lambda: ran.update(["charge"]))
        if not waiting.is_set():
            waiting.set()
            await asyncio.Event().wait()
        return {"notes": "b"}

    graph = saved(fork(a=ran.node("a"), b=stall))
    task = asyncio.create_task(graph.ainvoke({}, THREAD))
    await waiting.wait()
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert (await graph.ainvoke(None, THREAD))["notes"] == ["a", "b"]
    assert ran == {"a": 1, "charge": 1}


def test_ctrl_c_stops_the_node_and_keeps_its_finished_calls(call, ran):
    async def stall(state, ctx):
        await ctx.once("charge", lambda: ran.update(["charge"]))
        ran["stall"] += 1
        if ran["stall"] == 1:
            signal.raise_signal(signal.SIGINT)
            await asyncio.Event().wait()

    graph = saved(line(a=stall))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
    try:
        with pytest.raises(KeyboardInterrupt):
            call(graph, {}, THREAD)
    finally:
        signal.signal(signal.SIGINT, before)
    call(graph, None, THREAD)
    assert ran == {"charge": 1, "stall": 2}


def test_breakpoints_step_through_a_run(call, ran):
    graph = saved(fork(a=ran.node("a"), b=ran.node("b")))
    stops, input = [], {}
    while not stops or stops[-1]:
        output, input = call(graph, input, THREAD, interrupt_before="*"), None
        stops.append(graph.get_state(THREAD).next)
    assert stops == [("split",), ("a", "b"), ("meet",), ()]
    assert (output["notes"], ran) == (["a", "b"], {"a": 1, "b": 1})


def test_history_shows_each_step_and_replays_from_it(call, ran):
    graph = saved(line(a=ran.node("a"), b=ran.node("b"), c=ran.node("c")))
    call(graph, {}, THREAD)
    history = {moment.next: moment for moment in graph.get_state_history(THREAD)}
    assert [history[(name,)].values["notes"] for name in "abc"] == [[], ["a"], ["a", "b"]]
    assert call(graph, None, history[("b",)].config)["notes"] == [*"abc"]
    assert graph.get_state(THREAD).values["notes"] == [*"abc"]
    assert ran == {"a": 1, "b": 2, "c": 2}


class Chat(BaseModel):
    messages: Annotated[list[dict], Merge.append] = []
    scratch: Annotated[list[str], Merge.append] = ["default"]


def said(*texts):
    return [{"role": "user", "content": text, "id": text, "type": "human"} for text in texts]


def test_a_second_run_keeps_only_remembered_fields_however_the_last_one_ended(call):
    def reply(state):
        assert state.messages[-1]["content"] != "fail"
        return {"scratch": "x"}

    graph = saved(line(state=Chat, remember=["messages"], reply=reply, gated=["reply"]))

    def turn(text, answer=YES):
        (id,) = asked(call(graph, {"messages": said(text)}, THREAD))
        assert id.partition("@")[0] == "line:reply:1:gate"
        return answer and call(graph, Command(resume=answer), THREAD)

    assert turn("one") == {"messages": said("one"), "scratch": ["default", "x"]}
    turn("denied", NO)
    turn("left paused", None)
    with pytest.raises(FlowError):
        turn("fail")
    messages = said("one", "denied", "left paused", "fail", "two")
    assert turn("two") == {"messages": messages, "scratch": ["default", "x"]}
    assert graph.get_state(THREAD).values["messages"] == messages


def test_a_changed_flow_is_refused_unless_forced(call, ran):
    class Wider(Tally):
        extra: int = 5

    saver, nodes = InMemorySaver(), {name: ran.node(name) for name in "abc"}
    call(saved(line(**nodes, gated=["b", "c"]), saver), {}, THREAD)
    changed = saved(line(state=Wider, **nodes, gated=["b", "c"]), saver)
    with pytest.raises(ResumeError, match="field 'extra' was added"):
        call(changed, Command(resume=YES), THREAD)
    call(changed, Command(resume=YES), {"configurable": {"thread_id": "t", "flowc_force": True}})
    assert call(changed, Command(resume=YES), THREAD) == {"n": 0, "notes": [*"abc"], "extra": 5}


def test_a_run_whose_next_node_is_gone_does_not_pass_for_finished(call, ran):
    saver, nodes = InMemorySaver(), {name: ran.node(name) for name in "ab"}
    call(saved(line(**nodes, gated=["b"]), saver), {}, THREAD)
    with pytest.raises(ResumeError, match="no longer has"):
        call(saved(line(a=nodes["a"]), saver), Command(resume=YES), THREAD)
    with pytest.raises(ResumeError, match="has changed"):
        call(saved(line(**nodes), saver), Command(resume=YES), THREAD)
    assert call(saved(line(**nodes), saver), {}, THREAD)["notes"] == ["a", "b"]
