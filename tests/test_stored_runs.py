"""Runs that a release stored open, whole, in every later one."""

import shutil
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest
from support import archived, archived_agents

from flowc import compile_flow
from flowc.stores.tables import FORMAT

ARCHIVE = Path(__file__).parent / "stored_runs"
LOG = ["a", "B", "charged 4.50", "thanked"]
LINES = [archived.Line(sku=sku, price=Decimal("1.50")) for sku in "ab"]


@pytest.fixture(params=range(1, FORMAT + 1), ids="format-{}".format)
def folder(request):
    return ARCHIVE / f"format-{request.param}"


@pytest.fixture(params=archived.TARGETS)
def restore(request, tmp_path, monkeypatch):
    """Gives a runner of a flow, on a copy of the store in a folder."""
    target, file = request.param, tmp_path / "runs.db"

    def restore(folder, flow):
        if (folder / "payloads").exists():
            payloads = shutil.copytree(folder / "payloads", tmp_path / "payloads")
            monkeypatch.setenv("FLOWC_PAYLOADS", str(payloads))
        with closing(sqlite3.connect(file)) as database:
            database.executescript((folder / f"{target}.sql").read_text(encoding="utf-8"))
        return compile_flow(flow, target, store=file)

    if target == "temporal":  # a new server, as if the old one's retention had run out
        request.getfixturevalue("temporal")
    archived.calls.clear()
    archived_agents.calls.clear()
    return restore


def check_finished(result):
    assert result.state == archived.Order(**archived.INPUT, lines=LINES, log=LOG)
    assert result.state.placed.tzinfo is archived.PLACED.tzinfo
    assert (result.status, result.steps, len(result.ledger)) == ("done", 4, 6)
    assert result.visits == {"price": 2, "start": 1, "pack": 1, "pay": 1, "thank": 1}


async def test_a_finished_run_opens_and_its_thread_goes_on(restore, folder):
    async with restore(folder, archived.flow) as runner:
        check_finished(await runner.get("done"))
        assert (await runner.run(archived.INPUT, thread="t")).state.log == LOG


async def test_a_paused_run_resumes_and_repeats_nothing(restore, folder):
    async with restore(folder, archived.flow) as runner:
        paused = await runner.get("paused")
        assert [(r.kind, r.path) for r in paused.pending] == [
            ("input", "pack[1]/label"),
            ("tool", "pay"),
        ]
        check_finished(await runner.resume("paused", archived.replies(paused)))
    assert archived.calls == ["charge 4.50"]


@pytest.mark.parametrize(("id", "wording"), [("same", "Settle it."), ("reworded", "Be kind.")])
async def test_a_paused_agent_resumes_even_under_a_new_prompt(restore, folder, id, wording):
    async with restore(folder / "agents", archived_agents.flow(wording)) as runner:
        result = await runner.resume(id, archived.replies(await runner.get(id)))
    assert result.state == archived_agents.Claim(reply=wording, tickets=["T1", "T2", "B"])
    assert archived_agents.calls == ["refund 450", "model"]


@pytest.mark.parametrize("restore", ["local"], indirect=True)
async def test_only_a_write_closes_a_store_to_older_releases(restore, tmp_path):
    def marked():
        with closing(sqlite3.connect(tmp_path / "runs.db")) as database:
            return max(database.execute("SELECT * FROM flowc_format"))[0]

    async with restore(ARCHIVE / "format-1", archived.flow) as runner:
        paused = await runner.get("paused")
        assert marked() == 1
        await runner.resume("paused", archived.replies(paused))
        assert marked() == FORMAT
