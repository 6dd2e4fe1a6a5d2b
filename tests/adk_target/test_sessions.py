"""Several runs in one session: each answer reaches its own, and a log with a gap is refused."""

import asyncio
from itertools import combinations
from typing import Annotated

import pytest
from google.adk import Workflow
from google.adk.agents import RunConfig
from google.adk.apps.app import EventsCompactionConfig
from google.adk.apps.base_events_summarizer import BaseEventsSummarizer
from google.adk.events import Event, EventActions
from google.adk.events.event_actions import EventCompaction
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.workflow import START
from google.genai import types
from pydantic import BaseModel
from support.adk_flows import YES, Chat, agent, recent, staged

from flowc import FlowError, InputError, Merge, ResumeError
from flowc.engine import LogGap

GATE = "flow:pay:1:gate"
with_and_without_memory = pytest.mark.parametrize(
    "remember", [[], ["paid"]], ids=["plain", "thread"]
)


class Payment(BaseModel):
    who: str
    paid: Annotated[list[str], Merge.append] = []


@pytest.fixture
def calls():
    return []


@pytest.fixture
def payments(calls):
    def noting(name):
        async def node(state):
            calls.append(f"{name} {state.who}")
            if state.who == "nobody":
                raise ValueError
            return {"paid": state.who} if name == "pay" else None

        return {name: node}

    def payments(remember=()):
        stages = noting("check"), noting("a") | noting("b"), noting("pay"), noting("thank")
        return agent(staged(*stages, state=Payment, gated=["pay"], remember=remember))

    return payments


def payees(calls):
    return [call.removeprefix("pay ") for call in calls if call.startswith("pay ")]


async def pause(chat, who):
    """The request's id, and the invocation's."""
    await chat.send(who)
    ((id, shown),) = chat.asked.items()
    assert shown["payload"]["id"] == id
    return id, chat.events[0].invocation_id


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
async def test_each_paused_run_gets_its_own_answer(payments, calls, service, order):
    chat, names = Chat(payments(), service), ["ann", "bob", "cy"]
    ids = [(await pause(chat, who))[0] for who in names]
    assert ids[0] == GATE and len(set(ids)) == 3
    for n in order:
        assert (await chat.answer({ids[n]: YES}))["paid"] == [names[n]]
    assert payees(calls) == [names[n] for n in order]


@with_and_without_memory
async def test_a_repeated_approval_does_not_approve_the_next_run(payments, calls, remember):
    chat = Chat(payments(remember))
    for who in ("ann", "bob"):
        id, invocation = await pause(chat, who)
        await chat.approve()
    last, _ = await pause(chat, "cy")
    for stale, named in ((GATE, None), (id, None), (id, invocation)):
        await chat.refused(chat.answer({stale: YES}, invocation_id=named), ResumeError)
    assert payees(calls) == ["ann", "bob"]
    assert (await chat.answer({last: YES}))["paid"][-1] == "cy"


@with_and_without_memory
async def test_an_approval_of_a_rewound_run_reaches_no_other(payments, calls, service, remember):
    chat = Chat(payments(remember), service)
    id, invocation = await pause(chat, "ann")
    await chat.runner().rewind_async(**chat.where, rewind_before_invocation_id=invocation)
    await chat.refused(chat.send("bob", invocation_id=invocation), ResumeError, "rewound")
    later, _ = await pause(chat, "bob")
    with pytest.raises(ValueError, match="Function call not found"):
        await chat.answer({id: YES})
    assert payees(calls) == []
    assert (await chat.answer({later: YES}))["paid"] == ["bob"]


async def test_two_runs_that_begin_at_once_have_their_own_ids(payments):
    one = Chat(payments())
    await one.service.create_session(app_name="app", **one.where)
    two = Chat(one.workflow, one.service)
    await asyncio.gather(one.send("ann"), two.send("bob"))
    assert [(await chat.approve())["paid"] for chat in (one, two)] == [["ann"], ["bob"]]


async def test_a_flow_that_runs_twice_in_one_workflow_asks_under_two_ids(payments, calls):
    first, second = (payments().model_copy(update={"name": name}) for name in ("one", "two"))
    chat = Chat(Workflow(name="outer", edges=[(START, (first, second))]))
    await chat.send("ann")
    assert len(chat.asked) == 2
    await chat.answer({GATE: YES})
    assert payees(calls) == ["ann"]


def stored_events(chat):
    return chat.service.sessions["app"]["u"]["s"].events


async def without(chat, events):
    """A copy of the session that has lost these events, and has kept its state."""
    copy, session = Chat(chat.workflow), await chat.session()
    await copy.service.create_session(app_name="app", state=session.state, **chat.where)
    stored_events(copy).extend(event for event in session.events if event not in events)
    return copy


def stretches(events):
    return [events[start:end] for start, end in combinations(range(len(events) + 1), 2)]


@with_and_without_memory
@pytest.mark.parametrize("has_paid", [False, True], ids=["paused", "done"])
async def test_no_stretch_of_lost_events_repeats_a_call(payments, calls, remember, has_paid):
    chat = Chat(payments(remember))
    id, invocation = await pause(chat, "ann")
    if has_paid:
        await chat.approve()
    gaps = 0
    for lost in stretches(stored_events(chat)):
        damaged = await without(chat, lost)
        calls.clear()
        for go_on in (damaged.turn(invocation_id=invocation), damaged.answer({id: YES})):
            try:
                output = await go_on
                assert output in (None, {"who": "ann", "paid": ["ann"]})
            except LogGap as gap:
                gaps += 1
                assert "were deleted" in str(gap)
            except (ResumeError, ValueError) as refusal:
                assert "already" in str(refusal) or "Function call not found" in str(refusal)
        assert calls in ([], [] if has_paid else ["pay ann", "thank ann"])
    assert gaps


async def test_no_stretch_of_lost_events_makes_a_thread_forget(payments):
    chat = Chat(payments(["paid"]))
    await chat.send("ann")
    await chat.approve()
    with pytest.raises(FlowError):
        await chat.send("nobody")
    events = stored_events(chat)
    for lost in stretches(events):
        damaged = await without(chat, lost)
        try:
            await damaged.send("bob")
        except LogGap:
            assert lost[-1].invocation_id == events[-1].invocation_id
        else:
            assert (await damaged.state())["paid"] == ["ann"]


@with_and_without_memory
async def test_later_runs_need_nothing_of_an_earlier_one(payments, remember):
    chat = Chat(payments(remember))
    await chat.send("ann")
    await chat.approve()
    earlier = list(stored_events(chat))
    id, _ = await pause(chat, "bob")
    chat = await without(chat, earlier)
    assert (await chat.answer({id: YES}))["paid"] == (["ann", "bob"] if remember else ["bob"])


async def test_a_run_is_not_first_because_the_others_are_out_of_sight(payments):
    chat = Chat(payments())
    await chat.send("ann")
    await chat.send("bob", run_config=recent(0))
    assert GATE not in chat.asked


@pytest.mark.parametrize("trim", ["none", "two", "late"])
async def test_a_trimmed_session_is_refused_and_loses_nothing(payments, calls, service, trim):
    chat = Chat(payments(["paid"]), service)
    id, invocation = await pause(chat, "ann")
    late = RunConfig(get_session_config=GetSessionConfig(after_timestamp=chat.events[-1].timestamp))
    config = {"none": recent(0), "two": recent(2), "late": late}[trim]
    with pytest.raises(LogGap, match="num_recent_events"):
        await chat.turn(invocation_id=invocation, run_config=config)
    await chat.answer({id: YES})
    with pytest.raises(LogGap, match="num_recent_events"):
        await chat.send("bob", run_config=config)
    await chat.send("bob")
    assert (await chat.approve())["paid"] == payees(calls) == ["ann", "bob"]


async def test_a_window_that_holds_the_last_run_is_enough(payments, service):
    chat = Chat(payments(["paid"]), service)
    await chat.send("ann")
    await chat.approve()
    window = recent(len((await chat.session()).events))
    for who in ("bob", "cy"):
        await chat.send(who, run_config=window)
        output = await chat.answer(dict.fromkeys(chat.asked, YES), run_config=window)
    assert output["paid"] == ["ann", "bob", "cy"]


async def test_compaction_takes_nothing_away(payments, service):
    class Summarizer(BaseEventsSummarizer):
        async def maybe_summarize_events(self, *, events):
            summary = EventCompaction(
                start_timestamp=events[0].timestamp,
                end_timestamp=events[-1].timestamp,
                compacted_content=types.Content(role="model", parts=[types.Part(text="In short")]),
            )
            actions = EventActions(compaction=summary)
            return Event(author="user", invocation_id=Event.new_id(), actions=actions)

    config = EventsCompactionConfig(compaction_interval=1, overlap_size=0, summarizer=Summarizer())
    chat = Chat(payments(["paid"]), service, events_compaction_config=config)
    for who in ("ann", "bob"):
        await chat.send(who)
        output = await chat.approve()
    assert output["paid"] == ["ann", "bob"]
    assert any(event.actions.compaction for event in (await chat.session()).events)


@pytest.mark.parametrize("junk", ["junk", 5, [], [["a"], "b"], {"a": 1}])
async def test_a_client_that_overwrites_the_markers_does_not_break_the_session(ran, junk):
    chat = Chat(agent(staged({"pay": ran("pay")}, gated=["pay"], remember=["notes"])))
    markers = dict.fromkeys(["_flowc:flow", "_flowc:/shown", "_flowc:other"], junk)
    for count in (1, 2):
        await chat.send({}, state_delta=markers)
        output = await chat.answer(dict.fromkeys(chat.asked, YES), state_delta=markers)
        assert output["notes"] == ["pay"] * count


async def test_a_state_that_is_copied_to_another_session_is_refused_with_a_status(ran):
    one = Chat(agent(staged({"pay": ran("pay")}, remember=["notes"])))
    await one.send({})
    with pytest.raises(LogGap, match="start a new session") as refused:
        await Chat(one.workflow).send({}, state_delta=(await one.session()).state)
    assert refused.value.status_code == 409


async def test_a_function_call_in_a_message_is_refused_with_a_status(ran):
    chat = Chat(agent(staged({"pay": ran("pay")})), seals=True)
    with pytest.raises(InputError, match="function response") as refused:
        await chat.turn(types.Part.from_function_call(name="adk_request_input", args=YES))
    assert refused.value.status_code == 422
