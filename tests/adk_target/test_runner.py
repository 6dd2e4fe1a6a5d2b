"""What the ADK runner adds to the behaviour that the canonical cases check."""

import asyncio
import logging
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace

import pytest
from support.adk_flows import Log, staged
from support.postgres import fresh_database

from flowc import END, Answer, Approve, Deny, Executor, Flow, FlowError, StoreError, compile_flow
from flowc.engine import LogGap
from flowc.runners import base
from flowc_adk import target
from flowc_adk.client.sessions import Sessions

GATE = "flow:b:1:gate"


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        return fresh_database()
    return tmp_path / "runs.db" if request.param == "sqlite" else None


@pytest.fixture
def gated(ran):
    return staged({"a": ran("a")}, {"b": ran("b")}, gated=["b"])


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def test_one_runner_serves_several_event_loops_and_leaves_no_thread(gated, store):
    before = set(threading.enumerate())
    runner = compile_flow(gated, "adk", store=store)
    for run_id in (" spaced ", "spaced", "long" * 50):
        runner.run_sync(run_id=run_id)
    for run_id in (" spaced ", "spaced", "long" * 50):
        assert runner.resume_sync(run_id, {GATE: Approve()}).state.notes == ["a", "b"]
    for thread in set(threading.enumerate()) - before:
        if not (thread.daemon or thread.name.startswith(("flowc", "asyncio"))):
            thread.join(10)
            assert not thread.is_alive()


async def test_awkward_text_is_stored_exactly(store):
    note = "a\x00b \\u0000 \ud7ff"

    async def ask(state, ctx):
        raise ValueError(await ctx.ask(note, payload={note: note}))

    runner = compile_flow(staged({"a": lambda s: {"notes": note}}, {"b": ask}), "adk", store=store)
    paused = await runner.run()
    with pytest.raises(FlowError):
        await runner.resume(paused.run_id, {paused.pending[0].id: Answer(note)})
    failed = await runner.get(paused.run_id)
    assert (failed.state.notes, failed.error.message) == ([note], f"ValueError: {note}")


async def test_ordinary_stops_log_nothing(ran, gated, caplog):
    caplog.set_level(logging.WARNING)
    with pytest.raises(FlowError):
        await compile_flow(staged({"a": ran("x")}, {"b": ran("y", 1), "c": ran("z")}), "adk").run()
    runner = compile_flow(gated, "adk")
    assert (await runner.resume((await runner.run()).run_id, {GATE: Deny()})).status == "denied"
    started = asyncio.Event()

    async def hang(state):
        started.set()
        await asyncio.sleep(60)

    runner = compile_flow(staged({"a": ran("a")}, {"b": hang, "c": hang}), "adk")
    run_id = await runner.start()
    await started.wait()
    assert (await runner.cancel(run_id)).status == "canceled"
    assert caplog.records == []


async def test_a_resume_with_no_answer_reaches_a_new_approval_port(gated, tmp_path):
    paused = await compile_flow(gated, "adk", store=tmp_path / "runs.db").run()
    executor = Executor(approval=lambda request: Approve())
    runner = compile_flow(gated, "adk", store=tmp_path / "runs.db", executor=executor)
    assert (await runner.resume(paused.run_id)).status == "done"


async def test_a_forced_run_goes_on_through_later_pauses_and_changes(ran, gated, tmp_path, caplog):
    def runner(*later):
        stages = ({name: ran(name)} for name in ("new", "b", *later))
        flow = staged(*stages, gated=["b", "c", "d"])
        return compile_flow(flow, "adk", store=tmp_path / "runs.db")

    run_id = (await compile_flow(gated, "adk", store=tmp_path / "runs.db").run()).run_id
    await runner("c", "d").resume(run_id, {GATE: Approve()}, force=True)
    await runner("c", "d").resume(run_id, {"flow:c:1:gate": Approve()})
    result = await runner("d", "e").resume(run_id, {"flow:d:1:gate": Approve()}, force=True)
    assert (result.status, result.state.notes) == ("done", list("abcde"))
    assert caplog.records == []


async def test_a_run_that_crashed_as_it_was_ending_is_finished(ran, tmp_path):
    runner = compile_flow(staged({"a": ran("a")}), "adk", store=(path := tmp_path / "runs.db"))
    run_id = (await runner.run()).run_id
    runner.store.update(replace(runner.store.info(run_id), status="running"))
    assert (await runner.get(run_id)).status == "crashed"
    assert ((await runner.resume(run_id)).status, ran) == ("done", {"a": 1})
    assert sql(path, "SELECT id FROM sessions") == [(run_id,)]


async def test_a_run_whose_end_cannot_be_stored_is_not_done(ran, tmp_path):
    runner = compile_flow(staged({"a": ran("a")}), "adk", store=(path := tmp_path / "runs.db"))
    await runner.run()
    refusal = "WHEN NEW.event_data LIKE '%records%' BEGIN SELECT RAISE(FAIL, 'full'); END"
    sql(path, f"CREATE TRIGGER refuse BEFORE INSERT ON events {refusal}")
    with pytest.raises(StoreError, match="full"):
        await runner.run(run_id="second")
    assert (await runner.get("second")).status == "crashed"
    sql(path, "DROP TRIGGER refuse")
    assert (await runner.resume("second")).state.notes == ["a"]


@pytest.mark.parametrize("damage", ["'{'", """replace(event_data, 'begin', 'begun')"""])
async def test_a_damaged_session_leaves_the_others_whole(gated, tmp_path, damage):
    runner = compile_flow(gated, "adk", store=(path := tmp_path / "runs.db"))
    await runner.run(run_id="hurt")
    await runner.run(run_id="whole")
    sql(path, f"UPDATE events SET event_data = {damage} WHERE session_id = 'hurt'")
    with pytest.raises(StoreError, match="damaged"):
        await runner.resume("hurt", {GATE: Approve()})
    assert (await runner.resume("whole", {GATE: Approve()})).status == "done"


async def test_another_programs_events_table_is_left_alone(gated, tmp_path):
    sql(path := tmp_path / "app.db", "CREATE TABLE events (title TEXT)")
    with pytest.raises(StoreError, match="a file of its own"):
        await compile_flow(gated, "adk", store=path).run()


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
async def test_deleting_runs_deletes_their_sessions(gated, store):
    runner = compile_flow(gated, "adk", store=store)
    kept, gone = [(await runner.run()).run_id for _ in range(2)]
    await target.delete_runs(runner.store, [("flow", gone)])
    sessions = Sessions(runner.store)
    assert [bool(await sessions.events("flow", id)) for id in (kept, gone)] == [True, False]


async def test_old_runs_leave_memory(ran, monkeypatch):
    monkeypatch.setattr(base, "KEPT_IN_MEMORY", 1)
    runner = compile_flow(staged({"a": ran("a")}), "adk")
    old, new = [(await runner.run()).run_id for _ in range(2)]
    assert [await runner._load(id) is None for id in (old, new)] == [True, False]


async def test_storage_grows_with_the_changes(tmp_path):
    flow = Flow("flow", Log)
    flow.node("add", lambda state: {"notes": "x" * 1000})
    flow.route("add", lambda state: "add", ["add", END], max_loops=99, on_exhausted=END)
    await compile_flow(flow, "adk", store=(path := tmp_path / "runs.db")).run()
    ((stored,),) = sql(path, "SELECT sum(length(event_data)) FROM events")
    assert stored < 5 * 100_000  # whole states would take fifty times the notes


async def test_a_node_can_run_another_flow_on_adk(ran):
    inner = compile_flow(staged({"a": ran("inner")}), "adk")

    async def call(state):
        return {"notes": (await inner.run()).state.notes}

    assert (await compile_flow(staged({"a": call}), "adk").run()).state.notes == ["inner"]


@pytest.mark.parametrize(
    "loss",
    [
        "DELETE FROM events WHERE rowid = (SELECT max(rowid) FROM events)",
        "DELETE FROM events",
        "DELETE FROM sessions",
    ],
)
async def test_a_run_that_has_lost_its_last_events_is_not_run_again(gated, ran, tmp_path, loss):
    runner = compile_flow(gated, "adk", store=(path := tmp_path / "runs.db"))
    paused = await runner.run()
    sql(path, loss)
    with pytest.raises(LogGap, match="deleted"):
        await runner.resume(paused.run_id)
    assert ran == {"a": 1}
