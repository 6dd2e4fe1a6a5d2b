"""Runs that the first release's generated agent stored go on under today's."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from support import archived_adk
from support.adk_flows import YES, Chat, agent, recent

from flowc import ResumeError
from flowc.engine import LogGap

DUMP = Path(__file__).parents[1] / "stored_runs/format-1/native/adk/sessions.sql"
PLAIN, WITH_PIN = "3 to ann", "3 to ann, pin 8765-4321"


@pytest.fixture
def stored(tmp_path):
    """Gives a session, whose `events` are the stored ones of its last invocation."""
    with closing(sqlite3.connect(file := tmp_path / "sessions.db")) as database:
        database.executescript(DUMP.read_text(encoding="utf-8"))
    archived_adk.calls.clear()

    async def stored(session, flow=archived_adk.thread):
        chat = Chat(agent(flow), SqliteSessionService(str(file)), seals=True, session=session)
        events = (await chat.session()).events
        chat.events = [e for e in events if e.invocation_id == events[-1].invocation_id]
        return chat

    return stored


@pytest.mark.parametrize(("session", "paid"), [("first", [PLAIN]), ("second", [PLAIN, WITH_PIN])])
async def test_a_paused_run_resumes_under_the_id_that_it_showed(stored, session, paid):
    chat = await stored(session)
    (id,) = chat.asked
    await chat.answer({id: {"approve": "maybe"}})
    assert list(chat.asked) == [f"{id}~2"]
    assert (await chat.answer({id: YES}))["paid"] == paid
    assert archived_adk.calls == ["pay ann"]

    await chat.send("ann")
    late = Chat(chat.workflow, chat.service, session=session)
    await late.refused(late.answer({id: YES}), ResumeError)
    assert (await chat.approve())["paid"] == [*paid, PLAIN]


async def test_a_thread_goes_on_from_before_its_failed_run(stored):
    chat = await stored("failed")
    await chat.send("bo")
    assert (await chat.approve())["paid"] == [PLAIN, "2 to bo"]


@pytest.mark.parametrize("session", ["second", "failed"])
async def test_events_that_are_left_out_are_missed_without_a_marker(stored, session):
    chat = await stored(session)
    with pytest.raises(LogGap):
        await chat.send("bo", run_config=recent(0))
    with pytest.raises(LogGap):
        await chat.turn(
            invocation_id=(await chat.session()).events[0].invocation_id, run_config=recent(0)
        )
    assert archived_adk.calls == []


async def test_an_id_that_two_runs_wait_under_approves_neither(stored):
    chat = await stored("twice", archived_adk.single)
    (shared,) = chat.asked
    await chat.approve()
    ((own, shown),) = chat.asked.items()
    assert own.startswith(f"{shared}@") and "Another run" in shown["message"]
    await chat.refused(chat.answer({shared: YES}), ResumeError, "ids end in")
    assert archived_adk.calls == []
    assert (await chat.answer({own: YES}))["paid"] == [WITH_PIN]
