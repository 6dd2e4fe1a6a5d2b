"""A message or a resume that arrives while a run is running."""

import asyncio
from contextlib import aclosing

import pytest
from google.adk import Event
from google.adk.events import EventActions
from google.adk.sessions import DatabaseSessionService, InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from support.adk_flows import NO, YES, Chat, agent, staged, text
from support.postgres import fresh_database
from support.serving import until

from flowc import FlowError, ResumeError, ThreadBusy
from flowc_adk.runtime import claims, invocation

GATE = "flow:pay:1:gate"
both_exports = pytest.mark.parametrize("seals", [True, False], ids=["app", "root_agent"])


class Bank:
    """A payment stays under way until the test lets it finish."""

    def __init__(self):
        self.paid, self.is_down = 0, False
        self.reached, self.may_finish = asyncio.Event(), asyncio.Event()

    async def pay(self):
        if self.is_down:
            raise ValueError("the bank is down")
        self.paid += 1
        if self.paid == 1:
            self.reached.set()
            await self.may_finish.wait()

    def chats(self, service, seals, **options):
        async def pay(state, ctx):
            await ctx.call(self.pay)
            return {"notes": "paid"}

        workflow = agent(staged({"pay": pay}, **options))
        self.chat = Chat(workflow, service, seals=seals)
        return self.chat, Chat(workflow, service, seals=seals)

    async def during(self, turn):
        task = asyncio.create_task(turn)
        await self.reached.wait()
        await until(lambda: any(event.get_function_calls() for event in self.chat.events))
        return task

    async def notes_of(self, task):
        self.may_finish.set()
        return (await task)["notes"]


@pytest.fixture
def bank(monkeypatch):
    # So that a run which waits for the bank stores nothing just as a message arrives.
    monkeypatch.setattr(invocation, "_GATHER", 600)
    return Bank()


@both_exports
@pytest.mark.parametrize("fails_first", [True, False])
async def test_a_running_run_cannot_be_resumed(bank, service, seals, fails_first):
    one, two = bank.chats(service, seals)
    if fails_first:
        bank.is_down = True
        with pytest.raises(FlowError):
            await one.send({})
        bank.is_down = False
    first = await bank.during(one.recover() if fails_first else one.send({}))
    with pytest.raises(ResumeError, match="already running"):
        await two.recover()
    assert (await bank.notes_of(first), bank.paid) == (["paid"], 1)


@both_exports
@pytest.mark.parametrize("again", [YES, NO])
async def test_a_second_answer_leaves_the_running_run_whole(bank, service, seals, again):
    one, two = bank.chats(service, seals, gated=["pay"])
    await one.send({})
    first = await bank.during(one.answer({GATE: YES}))
    with pytest.raises(ResumeError, match="already running"):
        await two.answer({GATE: again})
    assert await bank.notes_of(first) == ["paid"]
    await two.recover()
    assert (bank.paid, (await two.state())["notes"]) == (1, ["paid"])


async def test_of_many_answers_at_once_the_app_stores_one(bank, service):
    one, _ = bank.chats(service, True, gated=["pay"])
    await one.send({})
    bank.may_finish.set()
    turns = [Chat(one.workflow, service, seals=True).answer({GATE: YES}) for _ in range(4)]
    ends = await asyncio.gather(*turns, return_exceptions=True)
    assert ([end["notes"] for end in ends if isinstance(end, dict)], bank.paid) == ([["paid"]], 1)


@both_exports
async def test_a_thread_is_busy_while_its_run_runs(bank, service, seals):
    one, two = bank.chats(service, seals, gated=["pay"], remember=["notes"])
    await one.send({})
    first = await bank.during(one.approve())
    with pytest.raises(ThreadBusy, match="Another run is running"):
        await two.send({"n": 7})
    assert await bank.notes_of(first) == ["paid"]
    await two.send({})
    assert await two.approve() == {"n": 0, "notes": ["paid", "paid"]}


@both_exports
async def test_unrelated_runs_overlap_only_in_memory(bank, service, seals):
    one, two = bank.chats(service, seals)
    first = await bank.during(one.send({}))
    if isinstance(service, InMemorySessionService):
        assert (await two.send({}))["notes"] == ["paid"]
    else:
        with pytest.raises(ThreadBusy):
            await two.send({})
    assert await bank.notes_of(first) == ["paid"]


async def test_services_share_a_claim_only_if_they_share_the_database(bank, tmp_path):
    one, same, other = (SqliteSessionService(str(tmp_path / name)) for name in "aab")
    chat, _ = bank.chats(one, True)
    first = await bank.during(chat.send({}))
    with pytest.raises(ResumeError):
        await Chat(chat.workflow, same, seals=True).recover()
    assert await Chat(chat.workflow, other, seals=True).send({})
    assert await bank.notes_of(first) == ["paid"]


async def test_a_bare_agent_on_postgresql_outlives_a_second_answer(bank):
    url = "postgresql+psycopg://" + fresh_database().partition("://")[2]
    async with DatabaseSessionService(url) as service:
        await test_a_second_answer_leaves_the_running_run_whole(bank, service, False, YES)


async def test_a_run_outlives_a_change_to_the_sessions_state(bank, service, monkeypatch):
    monkeypatch.setattr(claims, "_QUIET", 0)
    chat, _ = bank.chats(service, True)
    first = await bank.during(chat.send({}))
    patch = Event(author="user", actions=EventActions(state_delta={"theme": "dark"}))
    await service.append_event(await chat.session(), patch)
    assert await bank.notes_of(first) == ["paid"]
    assert (await chat.state())["theme"] == "dark"


@both_exports
async def test_a_request_can_be_answered_as_soon_as_it_is_seen(bank, service, seals):
    one, two = bank.chats(service, seals, gated=["pay"])
    bank.may_finish.set()
    async with aclosing(one.stream(text({}))) as events:
        while not (await anext(events)).long_running_tool_ids:
            pass
        assert (await two.answer({GATE: YES}))["notes"] == ["paid"]


async def test_a_resume_that_read_the_session_before_another_finished_runs_nothing(ran):
    class Late(InMemorySessionService):
        meanwhile = None

        async def get_session(self, **where):
            session = await super().get_session(**where)
            meanwhile, self.meanwhile = self.meanwhile, None
            if meanwhile:
                await meanwhile
            return session

    chat = Chat(agent(staged({"a": ran("a", fails=1)})), Late())
    with pytest.raises(FlowError):
        await chat.send({})
    id = chat.events[0].invocation_id
    chat.service.meanwhile = chat.recover()
    with pytest.raises(ResumeError, match="just moved"):
        await chat.turn(invocation_id=id)
    assert ran == {"a": 2}


async def test_a_run_that_stalls_between_nodes_gives_way_and_runs_no_more(ran, monkeypatch):
    monkeypatch.setattr(claims, "_ABANDONED_AFTER", 0)
    stages = {"first": ran("first")}, {"a": ran("a"), "b": ran("b")}, {"last": ran("last")}
    chat = Chat(agent(staged(*stages)))
    async with aclosing(chat.stream(text({}))) as events:
        while not (await anext(events)).node_name.startswith("_join"):
            pass
        assert (await chat.recover())["notes"] == ["first", "a", "b", "last"]
        with pytest.raises(ResumeError, match="taken over"):
            async for _ in events:
                pass
    assert set(ran.values()) == {1}


async def test_a_resume_that_leaves_the_run_paused_holds_nobody_up(ran, monkeypatch):
    monkeypatch.setattr(claims, "_ABANDONED_AFTER", 3600)
    chat = Chat(agent(staged({"pay": ran("pay")}, gated=["pay"])))
    await chat.send({})
    await chat.recover()
    assert (await chat.answer({GATE: YES}))["notes"] == ["pay"]
