"""A full, locked, damaged or newer store gives a clear error, and earlier runs stay whole."""

import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import psycopg
import pytest
from pydantic import BaseModel
from support.postgres import PASSWORD, postgres_url  # noqa: F401

from flowc import END, Approve, Flow, FlowRunner, StoreError, UsageError
from flowc.stores import open_store, postgres, sqlite


class State(BaseModel):
    size: int = 10
    text: str = ""


def make_flow(write=lambda state: {"text": "x" * state.size}):
    flow = Flow("writer", State)
    flow.node("write", write)
    flow.node("send", lambda state: None, pause=True)
    flow.edge("write", "send")
    flow.edge("send", END)
    return flow


async def begin(store, run_id):
    async with FlowRunner(make_flow(), store=store) as runner:
        return await runner.run(run_id=run_id)


async def finish(store, run_id="earlier"):
    async with FlowRunner(make_flow(), store=store) as runner:
        return (await runner.resume(run_id, {"writer:send:1:gate": Approve()})).state.text


@pytest.fixture
async def path(tmp_path):
    await begin(tmp_path / "runs.db", "earlier")
    return tmp_path / "runs.db"


def change(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


async def test_a_disk_that_takes_no_more(path):
    script = f"""
import resource, runpy
from flowc import FlowRunner
flow = runpy.run_path({__file__!r}, run_name={__name__!r})["make_flow"]()
resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
FlowRunner(flow, store={str(path)!r}).run_sync({{"size": 1_000_000}}, run_id="big")
"""
    script = f"import sys; sys.path[:] = {sys.path!r}" + script
    failed = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert "StoreError" in failed.stderr and "disk is not full" in failed.stderr
    assert await finish(path) == "x" * 10
    assert len((await FlowRunner(make_flow(), store=path).resume("big")).state.text) == 1_000_000


async def test_a_locked_store(path, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_TIMEOUT", 0.05)
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        for attempt in (begin(path, "new"), finish(path)):
            with pytest.raises(StoreError, match="locked by another program"):
                await attempt
    assert await finish(path) == "x" * 10


async def test_records_that_could_not_be_stored_do_not_land_later(path, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_TIMEOUT", 0.05)
    with closing(sqlite3.connect(path)) as other:

        async def lock_the_store(state):
            other.execute("BEGIN IMMEDIATE")
            return {"text": "lost"}

        first = FlowRunner(make_flow(lock_the_store), store=path)
        with pytest.raises(StoreError, match="locked"):
            await first.run(run_id="r")
    await first.close()
    assert (await FlowRunner(make_flow(), store=path).get("r")).steps == 0


async def test_a_store_from_a_newer_version(path):
    change(path, "UPDATE flowc_format SET version = 99")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="format 99, from a newer flowc"):
        await begin(path, "new")
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"not a database" * 99,
        lambda data: data[:5000],
        lambda data: data[:4096] + b"\xff" * 40_000,
    ],
)
async def test_a_damaged_file_is_not_changed(path, damage):
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(StoreError, match="is damaged"):
        await begin(path, "new")
    assert path.read_bytes() == damaged


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE flowc_log SET records = replace(records, 'xxx', 'xyx') WHERE run_id = 'r'",
        "UPDATE flowc_log SET records = CAST(x'ff' AS TEXT) WHERE run_id = 'r'",
        "DELETE FROM flowc_log WHERE run_id = 'r' AND records LIKE '%xxx%'",
        "UPDATE flowc_runs SET pending = '[' WHERE run_id = 'r'",
    ],
)
async def test_one_damaged_run_leaves_the_others_whole(path, statement):
    await begin(path, "r")
    change(path, statement)
    with pytest.raises(StoreError, match="is damaged"):
        await finish(path, "r")
    assert await finish(path) == "x" * 10


async def test_a_folder_is_not_a_store(tmp_path):
    with pytest.raises(StoreError, match="it is a folder"):
        await begin(tmp_path, "r")


async def test_postgres_locked_and_newer(postgres_url, monkeypatch):  # noqa: F811
    monkeypatch.setattr(postgres, "BUSY_TIMEOUT", 0.05)
    await begin(postgres_url, "earlier")
    with psycopg.connect(postgres_url) as other:
        other.execute("LOCK TABLE flowc_runs")
        with pytest.raises(StoreError, match="locked by another program"):
            await finish(postgres_url)
        other.rollback()
        assert await finish(postgres_url) == "x" * 10
        other.execute("UPDATE flowc_format SET version = 99")
    with pytest.raises(StoreError, match="newer flowc"):
        await begin(postgres_url, "new")


def test_a_password_is_never_shown(postgres_url):  # noqa: F811
    bare = postgres_url.replace(f":{PASSWORD}", "")
    urls = [
        postgres_url.replace(PASSWORD, p) for p in ("hunter2", "a@hunter2", "hunter2/a", "%hunter2")
    ]
    for url in [*urls, f"{bare}?password=hunter2"]:
        with pytest.raises((StoreError, UsageError)) as raised:
            open_store(url).runs()
        assert "hunter2" not in str(raised.value) and raised.value.__cause__ is None


async def test_a_node_never_sees_a_result_that_the_store_refused(path, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_TIMEOUT", 0.05)
    seen = []

    async def lock_the_store() -> int:
        other.execute("BEGIN IMMEDIATE")
        return 7

    async def write(state, ctx):
        with suppress(Exception):
            seen.append(await ctx.call(lock_the_store))
        seen.append("went on")

    with closing(sqlite3.connect(path)) as other, pytest.raises(StoreError, match="lock"):
        await FlowRunner(make_flow(write), store=path).run()
    assert seen == []
