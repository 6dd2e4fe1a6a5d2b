import os

import pytest


def ids(quick, *options):
    return [run["run_id"] for run in quick("runs", "list", "--json", *options).json["runs"]]


def test_an_empty_folder_has_no_runs_and_stays_empty(flowc, quick):
    assert "no runs" in quick("runs").err
    assert "no store at typo.db" in quick("runs", "--store", "typo.db").err
    assert "Deleted 0" in quick("runs", "prune").out
    assert "no run 'r'" in quick("runs", "cancel", "r", code=2).err
    assert os.listdir(flowc.folder) == ["flows.py"]


def test_list_filters_and_limits(quick):
    quick("run", "flows.py:simple", "--run-id", "a")
    quick("run", "flows.py:gated", "--run-id", "b", code=3)
    quick("run", "flows.py:chat", "--run-id", "c", "--thread", "t")
    assert ids(quick) == ["c", "b", "a"]
    assert ids(quick, "--limit", "2") == ["c", "b"]
    assert ids(quick, "--flow", "simple") == ["a"]
    assert ids(quick, "--status", "paused") == ["b"]
    assert ids(quick, "--thread", "t") == ["c"]
    assert quick("runs").out.splitlines()[2].split()[:4] == ["b", "gated", "local", "paused"]
    assert "Did you mean 'paused'" in quick("runs", "list", "--status", "pause", code=2).err


def test_the_store_may_come_before_the_sub_command(quick):
    quick("run", "flows.py:simple", "--run-id", "a", "--store", "other.db")
    assert "Deleted 1" in quick("runs", "--store", "other.db", "prune").out


def test_show_needs_no_flow(flowc, quick):
    quick("run", "flows.py:payouts", "--run-id", "r", "--input", '{"key": "hunter22"}', code=3)
    first, second = (r["id"] for r in quick("runs", "show", "r", "--json").json["pending"])
    quick("resume", "flows.py:payouts", "r", "--approve", first, code=3)
    (flowc.folder / "flows.py").unlink()
    shown = quick("runs", "show", "r").out
    assert f"Pending: {second}" in shown and '"amount": 2' in shown
    assert "resumed" in shown and "1 call, costing 0.25." in shown
    data = quick("runs", "show", "r", "--json")
    assert [(entry["call_id"], entry["outcome"]) for entry in data.json["ledger"]] == [
        (first, "ok")
    ]
    assert "hunter22" not in shown + data.out


def test_show_gives_the_error_without_secrets_or_control_characters(quick):
    quick("run", "flows.py:failing", "--run-id", "r", "--input", '{"key": "hunter22"}', code=1)
    assert "leak: node: ValueError: bad key ********** \\u001b" in quick("runs", "show", "r").out


def test_cancel_frees_a_thread(quick):
    quick("run", "flows.py:gated", "--run-id", "r", "--thread", "t", code=3)
    assert "unfinished run" in quick("run", "flows.py:gated", "--thread", "t", code=2).err
    quick("runs", "cancel", "r")
    assert quick("runs", "show", "r", "--json").json["pending"] == []
    quick("run", "flows.py:gated", "--thread", "t", code=3)


def test_a_finished_run_cannot_be_canceled(quick):
    quick("run", "flows.py:simple", "--run-id", "r")
    assert "already done" in quick("runs", "cancel", "r", code=2).err


def test_prune_keeps_unfinished_runs_and_what_threads_remember(flowc, quick):
    quick("run", "flows.py:simple", "--run-id", "done")
    quick("run", "flows.py:gated", "--run-id", "paused", code=3)
    quick("run", "flows.py:failing", "--run-id", "failed", code=1)
    for run_id in ("old", "last"):
        quick("run", "flows.py:chat", "--run-id", run_id, "--thread", "t")
    assert "Deleted 0" in quick("runs", "prune", "--older-than", "1h").out
    assert quick("runs", "prune", "--dry-run").out.startswith("old\ndone\nWould delete 2 runs.")
    assert "Kept 1" in quick("runs", "prune", "paused").out
    assert "Deleted 2 runs" in quick("runs", "prune").out
    assert ids(quick) == ["last", "failed", "paused"]
    assert quick("run", "flows.py:chat", "--thread", "t").json["log"] == ["hi"] * 3
    quick("runs", "prune", "--all", "--flow", "chat")
    assert ids(quick) == ["failed", "paused"]
    assert os.listdir(flowc.folder / ".flowc/runs.db.claims") == []


def test_prune_frees_the_disk(flowc, quick):
    def size():
        return sum(file.stat().st_size for file in flowc.folder.glob(".flowc/runs.db*"))

    flowc.write("big.json", '{"log": ["' + "x" * 2_000_000 + '"]}')
    quick("run", "flows.py:simple", "--input", "big.json")
    assert size() > 2_000_000
    quick("runs", "prune")
    assert size() < 200_000


@pytest.mark.parametrize("age", ["30", "soon", "", "-1d"])
def test_an_unclear_age_is_refused(quick, age):
    assert "a number and a unit" in quick("runs", "prune", f"--older-than={age}", code=2).err
