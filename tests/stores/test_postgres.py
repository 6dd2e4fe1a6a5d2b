"""Each target on a PostgreSQL server that is shared, limited, restarted or cut off."""

import asyncio
import multiprocessing
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import patch

import psycopg
import pytest
from pydantic import BaseModel
from support.postgres import fresh_database, query, server

from flowc import END, Approve, Call, Flow, FlowError, FlowRunner, StoreError, compile_flow
from flowc.stores import open_store, postgres
from flowc.stores.base import RunInfo, thread_claim
from flowc.stores.sql import key_hash
from flowc.targets import find_target

from .relay import Relay

OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
CLIENTS = f"{OTHERS} AND backend_type = 'client backend'"
on_each_target = pytest.mark.parametrize("target", ["local", "langgraph", "adk"])


class State(BaseModel):
    text: str = ""


class Chain:
    """Nodes a, b and c, which count their visits. `during` is awaited in b."""

    def __init__(self, during=None, pause=False):
        self.ran, self.flow = Counter(), Flow("chain", State)
        for name, following in zip("abc", ["b", "c", END], strict=True):
            work = self._node(name, during if name == "b" else None)
            self.flow.node(name, work, pause=pause and name == "c")
            self.flow.edge(name, following)

    def _node(self, name, during):
        async def visit(state):
            self.ran[name] += 1
            if during:
                await during()
            return {"text": f"{state.text}<{name}>"}

        return visit

    def on(self, target, store):
        if target == "local":
            return FlowRunner(self.flow, store=store)
        return compile_flow(self.flow, target, store=store)


@pytest.fixture
def url():
    return fresh_database()


@pytest.fixture
def relay(url):
    with closing(Relay(url)) as relay:
        yield relay


def drop_connections(url):
    query(url, f"SELECT pg_terminate_backend(pid, 60000) {CLIENTS}")


def restart_server(url):
    """It is back only after the store has found it away."""
    server().stop()
    (starting := threading.Timer(0.3, server().start)).start()
    return starting


def heading(run_id, thread=None):
    return RunInfo(run_id, "f", "local", thread, "digest", 1.5, 2.5)


@on_each_target
async def test_200_runs_at_once_share_a_few_connections(target, url):
    everyone, counts = asyncio.Barrier(200), []

    async def meet():
        if await everyone.wait() == 0:
            counts.extend(query(url, f"SELECT count(*) {CLIENTS}")[0])

    async with Chain(meet).on(target, url) as runner:
        results = await asyncio.gather(*(runner.run() for _ in range(200)))
    assert {result.state.text for result in results} == {"<a><b><c>"}
    assert counts[0] <= (5 if target == "adk" else 1)


@on_each_target
def test_runners_and_loops_share_a_stores_connections_until_it_closes(target, relay):
    store = open_store(relay.url)
    first, second = Chain().on(target, store), Chain().on(target, store)
    ways = [first.run_sync, lambda: asyncio.run(first.run()), lambda: asyncio.run(second.run())]
    with ThreadPoolExecutor(12) as pool:
        assert {result.status for result in pool.map(lambda way: way(), ways * 4)} == {"done"}
    assert len(relay.links) <= 5
    for _ in range(2):
        assert first.run_sync().status == "done"
        asyncio.run(first.close())
        assert all(ended.wait(60) for ended in relay.endings)


@on_each_target
@pytest.mark.parametrize("fault", [drop_connections, restart_server])
async def test_a_run_outlasts_its_connections_in_a_node_and_at_rest(target, fault, url):
    pending = []

    async def strike():
        pending.append(fault(url))

    chain = Chain(strike, pause=True)
    async with chain.on(target, url) as runner:
        paused = await runner.run(run_id="r")
        for starting in filter(None, pending):
            starting.join()
        await strike()
        done = await runner.resume("r", {paused.pending[0].id: Approve()})
        assert (await runner.get("r")).state == done.state == State(text="<a><b><c>")
    for starting in filter(None, pending):
        starting.join()
    assert chain.ran == {"a": 1, "b": 1, "c": 1}


@on_each_target
async def test_a_commit_whose_answer_is_lost_is_stored_once(target, relay):
    chain = Chain()
    async with chain.on(target, relay.url) as runner:
        await runner.run(run_id="whole")
        for run_id, written in {"begun": b"begun", "stepped": b"<a><b>"}.items():
            relay.lose_answer_after = b"INSERT INTO flowc_runs" if run_id == "begun" else written
            if run_id == "begun":
                await runner.close()  # or the statement would be prepared, and not sent again
            await runner.run(run_id=run_id)
            assert relay.lose_answer_after is None
            assert (await runner.get(run_id)).state.text == "<a><b><c>"
            assert len(runner.store.records(run_id)) == len(runner.store.records("whole"))
    assert chain.ran == {"a": 3, "b": 3, "c": 3}


@on_each_target
@pytest.mark.parametrize("rival_has_ended", [True, False])
async def test_a_run_that_was_taken_over_goes_no_further_here(target, rival_has_ended, url, relay):
    forking, started, stopped = (
        multiprocessing.get_context("fork"),
        asyncio.Event(),
        asyncio.Event(),
    )
    may_take, has_taken, may_end = (forking.Event() for _ in range(3))

    async def linger():
        has_taken.set()
        assert await asyncio.to_thread(may_end.wait, 60)

    def take_over():
        runner = (theirs := Chain(linger)).on(target, url)
        assert may_take.wait(60)
        runner.store.claim("r", wait=60)()
        runner.resume_sync("r")
        assert theirs.ran == {"b": 1, "c": 1}

    async def lose_the_run():
        if not started.is_set():  # the bystander
            started.set()
            return await stopped.wait()
        relay.is_down = True
        relay.cut(relay.links[:1])  # an engine's own connections stay
        may_take.set()
        assert has_taken.wait(60)
        if rival_has_ended:
            may_end.set()
            rival.join()
        relay.is_down = False

    async with (ours := Chain(lose_the_run)).on(target, relay.url) as runner:
        (rival := forking.Process(target=take_over, daemon=True)).start()
        await runner.start(run_id="bystander")
        await started.wait()
        with pytest.raises(StoreError, match="another process took over"):
            await runner.run(run_id="r")
        assert ours.ran["c"] == 0
        may_end.set()
        stopped.set()
        rival.join()
        assert rival.exitcode == 0
        for run_id in ("r", "bystander"):
            result = await runner.wait(run_id)
            assert (result.status, result.steps, result.state.text) == ("done", 3, "<a><b><c>")


@on_each_target
async def test_after_too_long_an_outage_the_run_can_be_resumed(target, relay, monkeypatch):
    monkeypatch.setattr(postgres, "RECONNECT_WAIT", 0.2)

    async def go_down():
        if chain.ran["b"] == 1:
            relay.is_down = True
            relay.cut()

    async with (chain := Chain(go_down)).on(target, relay.url) as runner:
        with pytest.raises(StoreError):
            await runner.run(run_id="r")
        relay.is_down = False
        assert (await runner.get("r")).status == "crashed"
        assert (await runner.resume("r")).state.text == "<a><b><c>"
    assert chain.ran == {"a": 1, "b": 2, "c": 1}


@pytest.mark.parametrize("target", ["langgraph", "adk"])
async def test_an_engine_cannot_write_to_a_run_whose_claim_is_gone(target, url, relay, monkeypatch):
    monkeypatch.setattr(postgres, "_RETAKE_WAIT", 0.05)
    run_id = " r "  # ADK's session has another id
    async with Chain().on(target, relay.url) as runner, Chain().on(target, url) as other:
        await runner.run(run_id=run_id)
        release = runner.store.claim(run_id)
        relay.cut(relay.links[:1])  # an engine's own connections stay
        release_other = other.store.claim(run_id, wait=60)
        with pytest.raises(StoreError, match="took over"):
            await find_target(target).delete_runs(runner.store, [("chain", run_id)])
        release(), release_other()
        assert (await other.get(run_id)).state.text == "<a><b><c>"


async def test_a_late_tool_is_not_repeated_after_its_connection_drops(url):
    calls, go = [], threading.Event()

    def pay() -> str:
        calls.append(go.wait(60))
        return "paid"

    def runner(timeout):
        flow = Flow("late", State)
        flow.node("pay", Call(pay, into="text"), timeout=timeout)
        flow.edge("pay", END)
        return FlowRunner(flow, store=url)

    async with runner(0.5) as first, runner(60) as second:
        with pytest.raises(FlowError, match="did not finish"):
            await first.run(run_id="r")
        drop_connections(url)
        # As in another process, only the store can say what has become of the thread.
        with patch("flowc.kernel.late._threads", {}):
            resumed = asyncio.create_task(second.resume("r"))
            await asyncio.sleep(postgres.PostgresStore.time_to_retake + 1)
            go.set()
            assert ((await resumed).state.text, calls) == ("paid", [True])


def test_claims_are_taken_back_unless_they_were_used(url):
    store, other, on_thread = open_store(url), open_store(url), thread_claim("f", "t")
    store.claim("kept"), store.claim(on_thread)
    drop_connections(url)
    other.create(heading("theirs", "t"), {}, None)
    with pytest.raises(StoreError, match="took over"):
        store.create(heading("ours", "t"), {}, None)
    assert other.claim("kept") is None and other.info("ours") is None


def test_losing_a_claim_on_the_whole_store_stops_all_writes(url, monkeypatch):
    monkeypatch.setattr(postgres, "_RETAKE_WAIT", 0.05)
    store, other = open_store(url), open_store(url)
    release = store.claim("\ntasks")
    drop_connections(url)
    assert other.claim("\ntasks")
    with pytest.raises(StoreError, match="took over"):
        store.create(heading("r"), {}, None)
    release()
    assert store.create(heading("r"), {}, None)


def test_nobody_gets_a_claim_while_a_fenced_write_is_under_way(url, relay):
    store, other = open_store(relay.url), open_store(url)
    store.claim("r")
    fence = store.fenced(lambda fence, _: fence, "r")
    with psycopg.connect(url) as writer:
        assert writer.execute(fence).fetchone() == (True,)
        query(url, f"SELECT pg_terminate_backend(pid, 60000) {CLIENTS} AND state = 'idle'")
        assert other.claim("r") is None
    assert other.claim("r", wait=60) and query(url, fence) == [(False,)]


def test_an_idle_timeout_does_not_end_a_claim(url):
    query(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET idle_session_timeout = '1h'")
    assert open_store(url).read("SHOW idle_session_timeout") == [("0",)]


@on_each_target
async def test_stores_in_two_schemas_do_not_block_each_other(target, url):
    query(url, "CREATE SCHEMA a; CREATE SCHEMA b")
    chain = Chain(asyncio.Barrier(2).wait)
    one, two = (chain.on(target, f"{url}?options=-csearch_path%3D{name}") for name in "ab")
    async with one, two:
        results = await asyncio.gather(*(r.run(run_id="r", thread="t") for r in (one, two)))
    assert [result.status for result in results] == ["done", "done"]


def test_a_schema_that_is_missing_is_named_as_the_cause(url):
    with pytest.raises(StoreError, match="CREATE SCHEMA"):
        open_store(f"{url}?options=-csearch_path%3Dabsent").info("r")


def test_one_store_has_one_set_of_claims_whatever_the_search_path(url):
    query(url, "CREATE SCHEMA a")
    store = open_store(url)
    assert store.claim("r")
    assert open_store(f"{url}?options=-csearch_path%3Da,public").claim("r") is None


def test_this_release_and_that_of_format_1_keep_each_other_out(url):
    store, number = open_store(url), int.from_bytes(key_hash("r")[:8], signed=True)
    with psycopg.connect(url, autocommit=True) as older:
        claim = f"SELECT pg_try_advisory_lock({number})"
        release = store.claim("r")
        assert older.execute(claim).fetchone() == (False,)
        release()
        assert older.execute(claim).fetchone() == (True,)
        assert store.claim("r") is None
    assert open_store(url).claim("r", wait=60)


@on_each_target
async def test_a_database_without_an_encoding(target):
    url = fresh_database("ENCODING 'SQL_ASCII' TEMPLATE template0")
    async with Chain(pause=True).on(target, url) as runner:
        paused = await runner.run({"text": "plain"}, run_id="é")
        done = await runner.resume("é", {paused.pending[0].id: Approve()})
    assert done.state.text == "plain<a><b><c>"
