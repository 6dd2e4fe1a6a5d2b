"""Runs that a release stored open, whole, in every later one."""

import shutil
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest
from support import archived

from flowc import compile_flow
from flowc.stores.sql import FORMAT

ARCHIVE = Path(__file__).parent / "stored_runs"
LOG = ["a", "B", "charged 4.50", "thanked"]
LINES = [archived.Line(sku=sku, price=Decimal("1.50")) for sku in "ab"]


@pytest.fixture(params=range(1, FORMAT + 1), ids="format-{}".format)
def folder(request):
    return ARCHIVE / f"format-{request.param}"


@pytest.fixture(params=archived.TARGETS)
def open_runner(request, folder, tmp_path, monkeypatch):
    target, file = request.param, tmp_path / "runs.db"
    if target == "temporal":  # a new server, as if the old one's retention had run out
        request.getfixturevalue("temporal")
        payloads = shutil.copytree(folder / "payloads", tmp_path / "payloads")
        monkeypatch.setenv("FLOWC_PAYLOADS", str(payloads))
    with closing(sqlite3.connect(file)) as database:
        database.executescript((folder / f"{target}.sql").read_text(encoding="utf-8"))
    archived.calls.clear()
    return lambda: compile_flow(archived.flow, target, store=file)


def check_finished(result):
    assert result.state == archived.Order(**archived.INPUT, lines=LINES, log=LOG)
    assert result.state.placed.tzinfo is archived.PLACED.tzinfo
    assert (result.status, result.steps, len(result.ledger)) == ("done", 4, 6)
    assert result.visits == {"price": 2, "start": 1, "pack": 1, "pay": 1, "thank": 1}


async def test_a_finished_run_opens_and_its_thread_goes_on(open_runner):
    async with open_runner() as runner:
        check_finished(await runner.get("done"))
        assert (await runner.run(archived.INPUT, thread="t")).state.log == LOG


async def test_a_paused_run_resumes_and_repeats_nothing(open_runner):
    async with open_runner() as runner:
        paused = await runner.get("paused")
        assert [(r.kind, r.path) for r in paused.pending] == [
            ("input", "pack[1]/label"),
            ("tool", "pay"),
        ]
        check_finished(await runner.resume("paused", archived.replies(paused)))
    assert archived.calls == ["charge 4.50"]
