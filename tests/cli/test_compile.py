import os

import pytest

COMPILE = ["compile", "flows.py:gated", "--target", "langgraph", "--out", "out"]


@pytest.mark.parametrize("target", ["langgraph", "adk", "temporal"])
def test_check_follows_the_flow(flowc, quick, target):
    command = ["compile", "flows.py:gated", "--target", target, "--out", "out"]
    assert "is missing" in quick(*command, "--check", code=1).out
    assert not (flowc.folder / "out").exists()
    assert "Wrote" in quick(*command).out
    quick(*command, "--check")
    flowc.write("flows.py", flowc.read("flows.py").replace("send=add,", "send=add, more=add,"))
    stale = quick(*command, "--check", code=1)
    assert "is stale" in stale.out and "more" in stale.err
    assert "had been edited" not in quick(*command).err
    quick(*command, "--check")


@pytest.mark.parametrize("name", ["graph.py", "langgraph.json"])
def test_the_users_own_file_is_never_replaced(flowc, quick, name):
    flowc.write(f"out/{name}", "mine")
    assert name in quick(*COMPILE, code=2).err
    assert os.listdir(flowc.folder / "out") == [name] and flowc.read(f"out/{name}") == "mine"


def test_edits_to_a_generated_file_are_kept_in_a_copy(flowc, quick):
    quick(*COMPILE)
    for edit in ("one", "two"):
        flowc.write("out/graph.py", edit)
        assert "had been edited" in quick(*COMPILE).err
    quick(*COMPILE, "--check")
    assert (flowc.read("out/graph.py.edited"), flowc.read("out/graph.py.edited1")) == ("one", "two")


def test_a_checkout_with_windows_line_endings_is_up_to_date(flowc, quick):
    quick(*COMPILE)
    flowc.write("out/graph.py", flowc.read("out/graph.py").replace("\n", "\r\n"))
    quick(*COMPILE, "--check")


def test_bad_targets_and_folders(quick):
    flow = ["compile", "flows.py:gated"]
    assert "Did you mean 'adk'" in quick(*flow, "-t", "akd", "-o", "out", code=2).err
    assert "no code to generate" in quick(*flow, "-t", "local", "-o", "out", code=2).err
    assert "is a file" in quick(*flow, "-t", "adk", "-o", "flows.py", code=2).err
