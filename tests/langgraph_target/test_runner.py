"""The runner on each of LangGraph's checkpointers. What all targets share is in tests/parity."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support.langgraph_flows import Notes, Tally, fork, line
from support.postgres import fresh_database

from flowc import END, UNBOUNDED, Approve, Flow, FlowError, ResumeError, StoreError, compile_flow
from flowc.runners.base import KEPT_IN_MEMORY
from flowc_langgraph import target

TESTS = Path(__file__).parents[1]


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    return tmp_path / "runs.db" if request.param == "sqlite" else fresh_database()


def on_langgraph(flow, store=None, **options):
    return compile_flow(flow, "langgraph", store=store, **options)


def thread(result):
    return {"configurable": {"thread_id": result.run_id}}


def approvals(result):
    return {request.id: Approve() for request in result.pending}


def test_one_runner_serves_several_event_loops(store):
    ran = Notes()
    runner = on_langgraph(fork(a=ran.node("a"), b=ran.node("b", 1), gated=["a"]), store)
    paused = runner.run_sync({"n": 2**100})
    shown = runner.engine.get_state(thread(paused))
    assert (shown.next, shown.values["n"], len(shown.interrupts)) == (("_pause",), 2**100, 1)
    with pytest.raises(FlowError):
        runner.resume_sync(paused.run_id, approvals(paused))
    asyncio.run(runner.close())
    assert runner.resume_sync(paused.run_id).state == Tally(n=2**100, notes=["a", "b"])
    assert ran == {"a": 1, "b": 2}
    assert next(runner.engine.get_state_history(thread(paused))).next == ()


def test_a_runner_that_is_never_closed_lets_the_process_end(store):
    script = (
        "import sys, flowc; from support.shapes import gates;"
        "runner = flowc.compile_flow(gates, 'langgraph', store=sys.argv[1]);"
        "print(runner.run_sync().status)"
    )
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", script, str(store)]
    done = subprocess.run(command, cwd=TESTS, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("paused\n", "")


async def test_deleting_runs_deletes_their_threads(store):
    async with on_langgraph(line(a=Notes().node("a")), store) as runner:
        gone, kept = await runner.run(), await runner.run()
        await target.delete_runs(runner.store, [("line", gone.run_id)])
        assert (await runner.engine.aget_state(thread(gone))).values == {}
        assert (await runner.get(kept.run_id)).state.notes == ["a"]


async def test_old_runs_leave_memory():
    runner = on_langgraph(line(a=Notes().node("a")))
    results = [await runner.run() for _ in range(KEPT_IN_MEMORY + 1)]
    assert runner.engine.get_state(thread(results[0])).values == {}
    assert runner.engine.get_state(thread(results[1])).values["notes"] == ["a"]


async def test_a_forced_resume_needs_none_of_the_old_helper_nodes(store):
    ran = Notes()
    a, b = ran.node("a"), ran.node("b", failures=1)
    async with on_langgraph(line(a=a, b=b, gated=["b"]), store) as before:
        paused = await before.run()
    async with on_langgraph(line(a=a, b=b, c=ran.node("c")), store) as after:
        with pytest.raises(ResumeError, match="node 'c' was added"):
            await after.resume(paused.run_id)
        with pytest.raises(FlowError):
            await after.resume(paused.run_id, force=True)
        assert (await after.resume(paused.run_id)).state.notes == [*"abc"]
        assert (await after.get(paused.run_id)).visits == {"a": 1, "b": 1, "c": 1}


async def test_a_run_that_fails_before_its_first_node_can_be_resumed(store):
    flow = line(a=Notes().node("a"))
    async with on_langgraph(flow, store, max_steps=0) as runner:
        with pytest.raises(FlowError, match="step_limit"):
            await runner.run({"n": 3}, run_id="r")
    async with on_langgraph(flow, store) as runner:
        assert (await runner.resume("r")).state == Tally(n=3, notes=["a"])
        assert (await runner.get("r")).state == Tally(n=3, notes=["a"])


async def test_a_run_whose_last_step_was_not_stored_is_not_done(tmp_path):
    ran, path = Notes(), tmp_path / "runs.db"

    def sql(statement):
        with closing(sqlite3.connect(path)) as connection:
            connection.execute(statement)

    def last(state):
        if not ran["b"]:
            sql("ALTER TABLE writes RENAME TO hidden")
        ran["b"] += 1
        return {"notes": "b"}

    async with on_langgraph(line(a=ran.node("a"), b=last), path) as runner:
        with pytest.raises(StoreError, match=r"runs\.db"):
            await runner.run(run_id="r")
        sql("ALTER TABLE hidden RENAME TO writes")
        assert (await runner.get("r")).status == "crashed"
        assert (await runner.resume("r")).state.notes == ["a", "b"]
    assert ran == {"a": 1, "b": 2}


async def test_the_runner_reconnects_after_the_database_drops_it():
    import psycopg

    url = fresh_database()
    async with on_langgraph(line(a=Notes().node("a"), gated=["a"]), url) as runner:
        paused = await runner.run()
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(
                "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
                "WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )
        assert (await runner.resume(paused.run_id, approvals(paused))).state.notes == ["a"]


def growing(steps):
    async def append(state):
        return {"n": state.n + 1, "notes": f"{state.n:0>1000}"}

    flow = Flow("grow", Tally)
    flow.node("append", append)
    flow.route(
        "append", lambda s: END if s.n == steps else "append", ["append", END], max_loops=UNBOUNDED
    )
    return flow


async def test_storage_grows_with_the_changes(tmp_path):
    async with on_langgraph(growing(200), tmp_path / "runs.db") as runner:
        result = await runner.run({"notes": ["x" * 100_000]})
        assert (await runner.get(result.run_id)).state == result.state
    assert (tmp_path / "runs.db").stat().st_size < 1_500_000  # whole states would take 40 MB


async def test_a_run_outlasts_the_snapshots_of_its_log():
    runner = on_langgraph(growing(25), max_steps=20)
    runner.engine.channels["flowc:log"].snapshot_frequency = 3
    with pytest.raises(FlowError):
        await runner.run(run_id="r")
    assert (await runner.get("r")).state.notes == [f"{n:0>1000}" for n in range(20)]
    native = runner.module.build(runner.engine.checkpointer)
    output = await native.ainvoke(None, {"configurable": {"thread_id": "r"}})
    assert output["notes"] == [f"{n:0>1000}" for n in range(25)]


async def test_a_node_can_run_another_flow_on_langgraph():
    ran = Notes()
    inner = on_langgraph(line(x=ran.node("x"), gated=["x"]))
    bare = on_langgraph(line(y=ran.node("y"))).module.graph

    async def outer(state):
        paused = await inner.run()
        done = await inner.resume(paused.run_id, approvals(paused))
        return {"notes": done.state.notes + (await bare.ainvoke({}))["notes"]}

    assert (await on_langgraph(line(outer=outer)).run()).state.notes == ["x", "y"]
