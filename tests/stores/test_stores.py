"""What every store must do."""

import asyncio
import dataclasses
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.postgres import fresh_database

from flowc import UsageError
from flowc.stores import open_store
from flowc.stores.base import RunInfo

SHAPE = {"node a": "start"}


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    return str(tmp_path / "a b/runs.db") if request.param == "sqlite" else fresh_database()


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, tmp_path):
    place = {
        "memory": lambda: None,
        "sqlite": lambda: tmp_path / "a.db",
        "postgres": fresh_database,
    }
    store = open_store(place[request.param]())
    yield store
    store.close()


def heading(run_id, flow="f", thread=None, status="running"):
    return RunInfo(run_id, flow, "local", thread, "digest", 1.5, 2.5, status)


def test_headings(store):
    a, b, c = heading("a'%s?"), heading("b", "g", "t"), heading("c", "f", "t", "done")
    assert all(store.create(info, SHAPE, None) for info in (a, b, c))
    assert not store.create(heading("b"), SHAPE, None)
    store.update(a := dataclasses.replace(a, status="paused", pending=[{"id": "é\0"}]))
    assert store.info(a.run_id) == a and store.shape("digest") == SHAPE
    assert store.info("x") is None and store.info("\0\udc80") is None
    assert store.runs() == [c, b, a] and store.runs(limit=1) == [c]
    assert store.runs(flow="f", thread="t") == [c] and store.runs(statuses=["paused"]) == [a]
    store.delete("b", "c")
    store.compact()
    assert store.runs() == [a] and store.runs(thread="t") == []


def test_a_claim_is_exclusive_among_threads(store):
    with ThreadPoolExecutor(8) as pool:
        (release,) = filter(None, pool.map(store.claim, ["r"] * 8))
    store.create(info := heading("r"), SHAPE, None)
    assert store.status(info) == "running"
    release()
    assert store.status(info) == "crashed"


async def test_a_cancelled_caller_still_gets_its_claim_to_release(tmp_path):
    store, entered, go = open_store(tmp_path / "a.db"), threading.Event(), threading.Event()

    def slow_claim():
        release = store.claim("r")
        entered.set()
        go.wait()
        return release

    async def hold():
        release = await store.claiming(slow_claim)
        try:
            await asyncio.Event().wait()
        finally:
            release()

    task = asyncio.create_task(hold())
    await asyncio.to_thread(entered.wait)
    task.cancel()
    await asyncio.sleep(0)
    go.set()
    await asyncio.wait([task])
    assert task.cancelled() and task.cancelling() == 1
    store.claim("r")()


def test_records_keep_their_order_and_outlive_the_connection(location):
    store, records = open_store(location), [{"n": n, "text": "é\0%s?"} for n in range(50)]
    store.create(heading("r"), SHAPE, records[0])
    for record in records[1:]:
        store.append("r", record)
        if record["n"] % 7 == 0:
            store.flush()
    store.close()
    assert open_store(location).records("r") == store.records("r") == records


def test_many_openers_of_a_new_store_and_claimants_of_one_key(location):
    holders = []

    def work(number):
        store = open_store(location)
        store.create(heading(f"r{number}"), SHAPE, None)
        for _ in range(25):
            release = store.claim("key", wait=60)
            holders.append(number)
            store.info("r0")
            assert holders == [number]
            holders.pop()
            release()
        store.close()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert len(open_store(location).runs()) == 6


def test_a_dead_process_frees_its_claim_though_its_child_lives(location):
    script = (
        "import os, sys; from flowc.stores import open_store\n"
        "release = open_store(sys.argv[1]).claim('r')\n"
        "os.fork() or print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, location], **pipes) as holder:
        holder.stdout.readline()
        store = open_store(location)
        assert store.claim("r") is None
        holder.kill()
        store.claim("r", wait=60)()


@pytest.mark.parametrize("location", ["", 5, "sqlite:///a.db", "mysql://me:secret@host/db"])
def test_what_is_not_a_store_is_refused(location):
    with pytest.raises(UsageError, match="SQLite file") as raised:
        open_store(location)
    assert "secret" not in str(raised.value)
