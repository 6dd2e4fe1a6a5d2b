"""A forked child, as under gunicorn or multiprocessing, has pools and connections of its own."""

import os
import subprocess
import sys

import pytest
from support.postgres import postgres_url  # noqa: F401

from flowc.stores import open_store

# The parent has used the runner before each fork, and goes on using it afterwards.
PROGRAM = """
import multiprocessing, sys
from pydantic import BaseModel
from flowc import END, Call, Flow, compile_flow

class State(BaseModel):
    n: int

def double(n: int) -> int:
    return 2 * n

flow = Flow("flow", State)
flow.node("double", Call(double, args=lambda s: {"n": s.n}, into="n"))
flow.edge("double", END)
runner = compile_flow(flow, sys.argv[1], store=sys.argv[2])

def run(n):
    assert runner.run_sync({"n": n}, run_id=f"r{n}").state.n == 2 * n

run(0)
children = [multiprocessing.get_context("fork").Process(target=run, args=[n]) for n in (1, 2)]
for child in children:
    child.start()
run(3)
for child in children:
    child.join(60)
    child.kill()
run(4)
print(*(child.exitcode for child in children))
"""


pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")


def forking(target, store, program=PROGRAM):
    """The children's exit codes, and all errors."""
    command = [sys.executable, "-W", "ignore", "-c", program, target, str(store)]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout.split(), ended.stderr


def stored_runs(store):
    opened = open_store(store)
    try:
        return [opened.info(f"r{n}").status for n in range(5)]
    finally:
        opened.close()


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.parametrize("target", ["local", "langgraph", "adk"])
def test_parent_and_children_all_store_their_runs(target, kind, tmp_path, request):
    store = request.getfixturevalue("postgres_url") if kind == "postgres" else tmp_path / "runs.db"
    assert forking(target, store) == (["0", "0"], "")
    assert stored_runs(store) == ["done"] * 5


def test_temporal_works_only_in_a_child_whose_parent_had_not_used_it(temporal, tmp_path):
    assert forking("temporal", tmp_path / "1", PROGRAM.replace("run(0)", "")) == (["0", "0"], "")
    codes, errors = forking("temporal", tmp_path / "2")
    assert (codes, errors.count("Fork before the first run")) == (["1", "1"], 2)
