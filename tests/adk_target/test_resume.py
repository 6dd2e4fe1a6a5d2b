"""Pauses, crashes and changed flows, on ADK's own `Runner`."""

import asyncio
from contextlib import aclosing

import pytest
from google.adk.sessions import InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from pydantic import BaseModel
from support.adk_flows import NO, YES, Bodies, Chat, Log, agent, fields_in, staged, stepped, text

from flowc import END, Flow, FlowError, ResumeError, compile_flow
from flowc.engine import LogGap
from flowc.state.sealing import users_sealer
from flowc_adk.runtime import forcing_workflow
from flowc_adk.runtime.history import History
from flowc_adk.runtime.requests import responding

A, B = "flow:a:1:gate", "flow:b:1:gate"


@pytest.fixture
async def chat(ran, service):
    """Paused at the gates of `a` and `b`, which `c` waits beside."""
    wide = {name: ran(name) for name in "abc"}
    flow = staged({"first": ran("first")}, wide, {"last": ran("last")}, gated=["a", "b", "last"])
    chat = Chat(agent(flow), service)
    assert await chat.send({}) is None
    return chat


async def test_a_pause_shows_its_requests_and_the_state(chat, ran):
    assert chat.events[-1].long_running_tool_ids == chat.asked.keys() == {A, B}
    request = chat.asked[A]["payload"]
    assert (request["id"], request["kind"], request["tool"]) == (A, "node", "node:flow.a")
    assert (await chat.state(), ran) == ({"n": 0, "notes": ["first"]}, {"first": 1})


async def test_answers_may_come_one_at_a_time(chat, ran):
    await chat.answer({B: YES | {"edit": {"n": 7}}})
    assert (list(chat.asked), ran) == ([A], {"first": 1})
    await chat.answer({A: YES})
    output = await chat.answer(dict.fromkeys(chat.asked, YES))
    assert output == {"n": 7, "notes": ["first", "a", "b", "c", "last"]}
    assert set(ran.values()) == {1}


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ({}, "A reply is"),
        ({"approve": "yes"}, "A reply is"),
        ({"result": "no"}, "A reply is"),
        ({"value": True}, "asks for approval"),
        (YES | {"edit": {"n": "many"}}, "Invalid edit"),
    ],
)
async def test_after_an_invalid_answer_none_counts_and_the_run_asks_again(chat, ran, reply, why):
    await chat.answer({A: reply, B: YES})
    assert (chat.asked.keys(), ran) == ({f"{A}~2", f"{B}~2"}, {"first": 1})
    assert why in chat.asked[f"{A}~2"]["message"]
    await chat.answer({A: YES, f"{B}~2": YES})  # either id will do
    assert list(chat.asked) == ["flow:last:1:gate"]


async def test_a_second_answer_is_refused_and_spoils_nothing(chat, ran):
    await chat.answer({A: YES})
    await chat.refused(chat.answer({A: NO}), ResumeError, "already been answered")
    await chat.answer({B: YES})
    await chat.refused(chat.answer({A: NO}), ResumeError, "already answered")
    assert (await chat.answer({"flow:last:1:gate": YES}))["notes"][-1] == "last"
    await chat.refused(chat.answer({"flow:last:1:gate": YES}), ResumeError)
    await chat.recover()
    assert set(ran.values()) == {1}


async def test_a_denial_ends_the_run_with_no_edit(chat, ran):
    await chat.answer({B: YES | {"edit": {"n": 7}}})
    assert await chat.answer({A: NO}) is None
    last = chat.events[-1]
    assert (last.error_code, last.error_message) == (
        "ApprovalDenied",
        "Node 'a' was denied: not today",
    )
    await chat.refused(chat.answer({A: YES}), ResumeError, "denied")
    assert ((await chat.state())["n"], ran) == (0, {"first": 1})


async def test_neither_silence_nor_text_approves(chat, ran):
    assert await chat.recover() is None
    await chat.send({})
    assert ([id.partition("@")[0] for id in chat.asked], ran) == ([A, B], {"first": 2})


async def test_of_two_answers_at_once_one_wins(ran):
    class Slow(InMemorySessionService):
        async def get_session(self, **where):
            session = await super().get_session(**where)
            await asyncio.sleep(0)
            return session

    chat = Chat(agent(staged({"a": ran("a")}, gated=["a"])), Slow())
    await chat.send({})
    other = Chat(chat.workflow, chat.service)
    both = await asyncio.gather(
        *(c.answer({A: YES}) for c in (chat, other)), return_exceptions=True
    )
    assert (sorted(type(each).__name__ for each in both), ran) == (
        ["ResumeError", "dict"],
        {"a": 1},
    )


@pytest.mark.parametrize(
    ("hint", "reply", "value"),
    [
        (str, {"value": "123"}, "123"),
        (str, {"result": "123"}, "123"),
        (int, {"result": "123"}, 123),
        (list[int], {"result": [1]}, [1]),
        (list[int], {"result": '{"value": [1]}'}, [1]),
    ],
)
async def test_a_question_takes_a_wrapped_or_a_typed_answer(ran, hint, reply, value):
    async def ask(state, ctx):
        await ctx.once("call", lambda: ran.update(["call"]))
        return {"notes": repr(await ctx.ask("Which?", hint, ["é"]))}

    chat = Chat(agent(staged({"first": ran("first")}, {"ask": ask, "b": ran("b")})))
    await chat.send({})
    ((id, shown),) = chat.asked.items()
    assert shown["message"] == 'Which?\n\n["é"]'
    assert (await chat.answer({id: reply}))["notes"] == ["first", repr(value), "b"]
    assert ran == {"first": 1, "call": 1, "b": 1}


def looping(ran):
    async def ask(state, ctx):
        await ctx.ask("Again?")
        return {"n": state.n + 1}

    flow = Flow("flow", Log)
    flow.node("first", ran("first"))
    flow.node("a", ran("a"), pause=True)
    flow.node("ask", ask)
    flow.node("last", ran("last"))
    flow.edge("first", ["a", "ask"])
    flow.edge(["a", "ask"], "last")
    flow.route("last", lambda state: "first", ["first", END], max_loops=1, on_exhausted=END)
    return flow


async def finish(chat):
    """Answers what the session waits for, until the run ends."""
    await chat.recover()
    while (session := await chat.session()).events[-1].output is None:
        asked = next(event for event in reversed(session.events) if event.long_running_tool_ids)
        ids = asked.long_running_tool_ids
        await chat.answer({id: YES if id.endswith("gate") else {"value": "y"} for id in ids})
    return session


@pytest.mark.parametrize("make", [looping, lambda ran: stepped(ran, gated=["a"])])
async def test_a_run_recovers_from_a_crash_after_any_event(ran, make):
    whole = Chat(agent(make(ran)))
    await whole.send({})
    undisturbed, runs = await finish(whole), Bodies(ran)
    for count in range(1, len(undisturbed.events)):
        chat, kept = Chat(whole.workflow), undisturbed.events[:count]
        session = await chat.service.create_session(app_name="app", **chat.where)
        for event in kept:
            await chat.service.append_event(session, event)
        past = History(kept).log(users_sealer()).progress
        finished = Bodies(past.visits)
        for name in past.pending:
            finished[name] += any(
                "value" in e for e in past.journal.get(f"flow:{name}", {}).values()
            )
        ran.clear()
        assert fields_in((await finish(chat)).state) == fields_in(undisturbed.state)
        assert +ran == runs - finished


async def test_a_client_that_leaves_stops_the_run_and_keeps_what_had_finished(ran, service):
    stopped = asyncio.Event()

    async def slow(state, ctx):
        await ctx.once("call", lambda: ran.update(["call"]))
        ran.update(["slow"])
        try:
            ctx.progress("asleep")
            await asyncio.sleep(60 if ran["slow"] == 1 else 0)
        finally:
            stopped.set()

    chat = Chat(
        agent(staged({"first": ran("first")}, {"fast": ran("fast"), "slow": slow})), service
    )
    async with aclosing(chat.stream(text({}))) as events:
        async for event in events:
            if "asleep" in str(event.custom_metadata):
                break
    assert stopped.is_set()
    assert (await chat.recover())["notes"] == ["first", "fast"]
    assert ran == {"first": 1, "fast": 1, "call": 1, "slow": 2}


async def test_an_aborted_run_can_be_recovered(ran, service):
    signal = asyncio.Event()

    async def slow(state):
        if not signal.is_set():
            signal.set()
            await asyncio.sleep(60)

    chat = Chat(
        agent(staged({"first": ran("first")}, {"slow": slow}, {"last": ran("last")})), service
    )
    assert await chat.turn(text({}), abort_signal=signal) is None
    assert ((await chat.recover())["notes"], ran["first"]) == (["first", "last"], 1)


async def test_finished_work_does_not_wait_behind_siblings_events(tmp_path):
    appended, finished_at, crowd = [], [], asyncio.Event()

    class Watched(SqliteSessionService):
        async def append_event(self, session, event):
            appended.append(str(event.custom_metadata))
            if event.node_name.startswith("quick"):
                crowd.set()
            return await super().append_event(session, event)

    async def quick(state):
        pass

    async def late(state):
        await crowd.wait()
        finished_at.append(len(appended))

    wide = {f"quick{i}": quick for i in range(20)} | {"late": late}
    await Chat(agent(staged({"first": quick}, wide)), Watched(str(tmp_path / "s.db"))).send({})
    assert "flow:late" in "".join(appended[finished_at[0] :][:2])


class Wider(Log):
    extra: str = "new"


async def test_a_changed_flow_is_refused_unless_forced(chat, ran):
    wide = {name: ran(name) for name in "abc"}
    stages = {"renamed": ran("renamed")}, wide, {"added": ran("added")}, {"last": ran("last")}
    module = compile_flow(staged(*stages, gated=["a", "b", "last"], state=Wider), "adk").module
    chat.workflow = module.root_agent
    await chat.refused(
        chat.answer({A: YES, B: YES}), ResumeError, r"field 'extra' was added.*forcing_workflow"
    )
    assert ran == {"first": 1}
    chat.workflow = forcing_workflow(module.FLOW)
    await chat.answer({A: YES, B: YES})
    chat.workflow = module.root_agent
    await chat.refused(chat.answer({"flow:last:1:gate": YES}), ResumeError, "ADK graph")
    chat.workflow = forcing_workflow(module.FLOW)
    output = await chat.answer({"flow:last:1:gate": YES})
    assert output == {"n": 0, "notes": ["first", "a", "b", "c", "added", "last"], "extra": "new"}


async def test_a_run_that_no_longer_fits_cannot_be_forced(chat, ran):
    class Other(BaseModel):
        needed: str

    chat.workflow = forcing_workflow(staged({"a": ran("a")}, state=Other).validate())
    await chat.refused(chat.answer({A: YES, B: YES}), ResumeError, "cannot go on")


async def test_an_approval_stands_after_a_failure(ran, service):
    chat = Chat(agent(staged({"a": ran("a", fails=1)}, gated=["a"])), service)
    await chat.send({})
    with pytest.raises(FlowError):
        await chat.answer({A: YES})
    assert (await chat.recover())["notes"] == ["a"]


async def test_a_session_that_has_lost_an_event_is_refused(ran):
    chat = Chat(agent(staged(*({name: ran(name)} for name in "xya"), gated=["a"])))
    await chat.send({})
    del chat.service.sessions["app"]["u"]["s"].events[2]
    with pytest.raises(LogGap, match="lacks 1 of its"):
        await chat.answer({A: YES})


async def test_a_client_that_leaves_as_a_tool_returns_loses_no_result(ran, service):
    returned = asyncio.Event()

    async def pay():
        ran.update(["pay"])
        returned.set()

    async def paying(state, ctx):
        await ctx.call(pay)
        return {"notes": "paid"}

    chat = Chat(agent(staged({"paying": paying})), service)
    turn = asyncio.create_task(chat.send({}))
    await returned.wait()
    turn.cancel()
    await asyncio.wait([turn])
    assert ((await chat.recover())["notes"], ran) == (["paid"], {"pay": 1})


@pytest.mark.parametrize("make", [looping, lambda ran: stepped(ran, gated=["a"])])
async def test_a_client_may_leave_after_any_event(ran, service, make):
    whole = Chat(agent(make(ran)), service)
    await whole.send({})
    (gate,) = (id for id in whole.asked if id.endswith("gate"))
    first_turn = len(whole.events)
    await whole.answer({gate: YES})
    both_turns, undisturbed, runs = first_turn + len(whole.events), await finish(whole), Bodies(ran)
    for count in range(both_turns):
        ran.clear()
        chat, parts = Chat(whole.workflow, service, session=str(count)), [text({})]
        if count >= first_turn:
            await chat.send({})
            parts = responding({gate: YES})
        async with aclosing(chat.stream(*parts)) as events:
            for _ in range(count + 1 if count < first_turn else count - first_turn + 1):
                await anext(events, None)
        assert fields_in((await finish(chat)).state) == fields_in(undisturbed.state)
        assert ran == runs
