"""Secrets are sealed in a store, and a key that is missing or wrong loses nothing."""

import asyncio
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel, SecretStr
from support import canvases as c
from support.databases import sql, table_names
from support.postgres import fresh_database
from support.serving import until

from flowc import END, Answer, Flow, FlowRunner
from flowc.cli import execute
from flowc.errors import MissingKey
from flowc.serve import Bounds, TaskService
from flowc.state.sealing import KEY_VARIABLE, users_sealer
from flowc.stores import open_store

SECRET = "hunter2-hunter2"
PIN = "vault:enter:1:ask-4e4203f595c1-1"


class State(BaseModel):
    key: SecretStr = SecretStr(f"{SECRET}-default")
    found: list[SecretStr] = []


def look_up(key: SecretStr) -> SecretStr:
    return SecretStr(f"{key.get_secret_value()}-result")


async def enter(state, ctx):
    looked_up = await ctx.call(look_up, key=state.key)
    return {"found": [looked_up, await ctx.ask("PIN?", SecretStr)]}


flow = Flow("vault", State)
flow.node("enter", enter)
flow.edge("enter", END)


@pytest.fixture(autouse=True)
def key_file(tmp_path, monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
    return tmp_path / "home/flowc/secret.key"


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    return str(tmp_path / "runs.db") if request.param == "sqlite" else fresh_database()


def contents(store):
    return {name: sorted(sql(store, f"SELECT * FROM {name}")) for name in table_names(store)}


def tables_with_the_secret(store):
    return [name for name, rows in contents(store).items() if SECRET in str(rows)]


async def begin(store, run_id="r"):
    async with FlowRunner(flow, store=store) as runner:
        await runner.run({"key": SECRET}, run_id=run_id)


async def finish(store, run_id="r"):
    async with FlowRunner(flow, store=store) as runner:
        await runner.resume(run_id, {PIN: Answer(f"{SECRET}-pin")})
        found = (await runner.get(run_id)).state.found
    assert [each.get_secret_value() for each in found] == [f"{SECRET}-result", f"{SECRET}-pin"]


def race(sealer, *arguments):
    """What two threads in each of three processes seal, all beginning at once."""
    script = f"""
import sys
from concurrent.futures import ThreadPoolExecutor
from flowc.state.sealing import users_sealer
from flowc.stores import open_store
print(flush=True)
sys.stdin.read()
print(*ThreadPoolExecutor(2).map({sealer}.seal, "ab"))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen([sys.executable, "-c", script, *arguments], **pipes) for _ in "123"]
    for racer in racers:
        racer.stdout.readline()
    with ThreadPoolExecutor(3) as pool:
        return " ".join(pool.map(lambda racer: racer.communicate("")[0], racers)).split()


@pytest.mark.parametrize("key", [None, "a key, \N{SNOWMAN}"])
async def test_no_secret_is_legible(store, key, key_file, monkeypatch):
    if key:
        monkeypatch.setenv(KEY_VARIABLE, key)
    await begin(store)
    assert tables_with_the_secret(store) == []
    await finish(store)
    assert tables_with_the_secret(store) == []
    assert len(contents(store)["flowc_key"]) == (0 if key else 1) and not key_file.exists()


async def test_no_secret_is_legible_in_the_task_tables(store):
    canvas = c.canvas(c.start(["api_key"], api_key="string"), c.end(token=c.ref("s.api_key")))
    canvas["note"] = SECRET
    async with TaskService([flow], store=store) as service:
        paused = await service.wait(await service.run("vault", {"key": SECRET}))
        echo = await service.wait(await service.run_canvas(canvas, {"api_key": SECRET}))
    assert tables_with_the_secret(store) == []
    async with TaskService([flow], store=store) as service:
        assert (await service.report(echo.id)).result == {"token": SECRET}
        await service.resume(paused.id, {PIN: Answer(SECRET)})
        assert (await service.wait(paused.id)).status == "succeeded"
    assert tables_with_the_secret(store) == []


async def test_a_task_waits_for_its_key(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv(KEY_VARIABLE, "right")
    store, stuck = tmp_path / "runs.db", Flow("stuck", State)
    stuck.node("wait", lambda state: asyncio.Event().wait())
    stuck.edge("wait", END)
    async with TaskService([stuck, flow], store=store, bounds=Bounds(running=1)) as service:
        await service.run("stuck")
        queued = await service.run("vault", {"key": SECRET})
    monkeypatch.setenv(KEY_VARIABLE, "wrong")
    async with TaskService([flow], store=store) as service:
        await until(lambda: f"{queued} is held up: This run holds sealed secrets" in caplog.text)
        monkeypatch.setenv(KEY_VARIABLE, "right")
        assert (await service.wait(queued)).paused


@pytest.mark.parametrize("is_format_1", [False, True])
def test_those_who_first_seal_at_once_agree_on_the_stores_key(store, is_format_1):
    if is_format_1:
        open_store(store).runs()
        sql(store, "DROP TABLE flowc_key")
        sql(store, "UPDATE flowc_format SET version = 1")
    sealed = race("open_store(sys.argv[1]).sealer", store)
    assert "".join(map(open_store(store).sealer.unseal, sealed)) == "ababab"


async def test_a_store_of_format_1_gains_its_key_table_only_when_it_is_written(store):
    open_store(store).runs()
    sql(store, "DROP TABLE flowc_key")
    sql(store, "UPDATE flowc_format SET version = 1")
    before, reader = contents(store), open_store(store)
    with pytest.raises(MissingKey):
        reader.sealer.unseal("sealed:é")
    assert contents(store) == before
    await begin(store)
    assert tables_with_the_secret(store) == [] and reader.records("r")
    await finish(store)


async def test_a_store_that_is_replaced_gets_a_key_again(tmp_path):
    store = open_store(path := tmp_path / "runs.db")
    await begin(store)
    path.unlink()
    await begin(store)
    await finish(path)


@pytest.mark.parametrize(("key", "why"), [("", "is not set"), ("other", "is another key")])
async def test_a_missing_or_wrong_key_loses_nothing(store, key, why, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "right")
    await begin(store)
    before = contents(store)
    monkeypatch.setenv(KEY_VARIABLE, key)
    async with FlowRunner(flow, store=store) as runner:
        for attempt in (runner.get("r"), runner.resume("r", {PIN: Answer("1")})):
            with pytest.raises(MissingKey, match=f"{KEY_VARIABLE} {why}"):
                await attempt
    assert contents(store) == before
    monkeypatch.setenv(KEY_VARIABLE, "right")
    await finish(store)


async def test_keys_can_be_rotated(store, monkeypatch):
    await begin(store, "under the store's")
    monkeypatch.setenv(KEY_VARIABLE, "old")
    await begin(store, "under the old")
    monkeypatch.setenv(KEY_VARIABLE, " new, old,\n")
    await begin(store, "under the new")
    await finish(store, "under the old")
    monkeypatch.setenv(KEY_VARIABLE, "new")
    await finish(store, "under the new")
    await finish(store, "under the store's")


def test_the_command_line_without_the_key(store, monkeypatch, capfd):
    def flowc(*arguments, key):
        monkeypatch.setenv(KEY_VARIABLE, key)
        code = execute([*arguments, "--store", store])
        said = "".join(capfd.readouterr())
        assert SECRET not in said and "Traceback" not in said
        return code, said

    monkeypatch.setattr(sys, "path", list(sys.path))
    run = ("run", f"{__file__}:flow", "--input", f'{{"key": "{SECRET}"}}')
    resume, answer = ("resume", run[1]), ("--answer", f'{PIN}="pin"')
    for run_id in ("r", "pruned"):
        assert flowc(*run, "--run-id", run_id, key="right")[0] == 3
    assert flowc(*run, "--run-id", "t", "--thread", "t", key="right")[0] == 3
    assert flowc(*resume, "t", *answer, key="right")[0] == 0
    before = contents(store)
    for key in ("", "wrong"):
        for command in ((*resume, "r", *answer), ("runs", "show", "r"), (*run, "--thread", "t")):
            code, said = flowc(*command, key=key)
            assert code == 1 and f"sealed secrets, and {KEY_VARIABLE}" in said
        assert flowc("runs", "list", key=key)[1].count("paused") == 2
    assert contents(store) == before
    assert flowc("runs", "cancel", "r", key="wrong")[0] == 0
    assert flowc("runs", "prune", "pruned", "--all", key="wrong")[0] == 0
    assert [run.run_id for run in open_store(store).runs()] == ["t", "r"]
    assert flowc(*resume, "r", key="right")[0] == 3
    assert flowc(*resume, "r", *answer, key="right")[0] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="The file's place is set in Linux's way.")
class TestTheUsersKeyFile:
    def test_racing_processes_agree_on_one_private_file(self, key_file):
        sealed = race("users_sealer()")
        assert "".join(map(users_sealer().unseal, sealed)) == "ababab"
        assert os.listdir(key_file.parent) == [key_file.name]
        modes = [stat.S_IMODE(path.stat().st_mode) for path in (key_file, key_file.parent)]
        assert modes == [0o600, 0o700]

    def test_its_key_can_be_given_elsewhere_or_saved_by_an_editor(self, key_file, monkeypatch):
        sealed, key = users_sealer().seal("a"), key_file.read_text()
        key_file.write_text(key, encoding="utf-8-sig", newline="\r\n")
        assert users_sealer().unseal(sealed) == "a"
        key_file.unlink()
        with pytest.raises(MissingKey, match=str(key_file)):
            users_sealer().unseal(sealed)
        monkeypatch.setenv(KEY_VARIABLE, key)
        assert users_sealer().unseal(sealed) == "a" and not key_file.exists()

    def test_a_home_that_cannot_be_written(self, tmp_path, monkeypatch):
        (tmp_path / "home").touch()  # unlike a folder's mode, this also stops root
        with pytest.raises(MissingKey, match=f"cannot keep a key.*Set {KEY_VARIABLE}"):
            users_sealer().seal("a")
        assert users_sealer().seal_secrets("{}") == "{}"
        monkeypatch.setenv(KEY_VARIABLE, "key")
        assert users_sealer().unseal(users_sealer().seal("a")) == "a"

    @pytest.mark.parametrize("text", ["", " \n"])
    def test_an_empty_file_is_no_key(self, key_file, text):
        key_file.parent.mkdir(parents=True)
        key_file.write_text(text)
        with pytest.raises(MissingKey, match="is empty"):
            users_sealer().seal("a")
        assert key_file.read_text() == text
