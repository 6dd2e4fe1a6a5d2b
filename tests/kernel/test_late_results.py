"""A sync tool that outlives its run's process, or its caller, is not called again by another."""

import subprocess
import sys
import time

import pytest

PROGRAM = """
import sys, time
from pathlib import Path
from pydantic import BaseModel
from flowc import END, Call, Flow, FlowError, compile_flow

class State(BaseModel):
    n: int = 0

def pay() -> int:
    with open("payments", "a") as payments:
        print("paid", file=payments)
    while not Path("go").exists():
        time.sleep(0.01)
    return 7

target, action = sys.argv[1:]
flow = Flow("flow", State)
flow.node("pay", Call(pay, into="n"), timeout=0.5 if action == "run" else 60)
flow.edge("pay", END)
runner = compile_flow(flow, target, store="runs.db")
try:
    result = runner.run_sync(run_id=run) if action == "run" else runner.resume_sync(run)
    print(result.state.n, *(entry.outcome for entry in result.ledger))
except FlowError as error:
    print(error.kind, flush=True)
"""


@pytest.fixture(params=["local", "langgraph", "adk", "temporal"])
def start(request, tmp_path):
    if request.param == "temporal":
        request.getfixturevalue("temporal")
    processes, program = [], f"run = {tmp_path.name!r}{PROGRAM}"

    def start(action):
        command = [sys.executable, "-c", program, request.param, action]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen(command, cwd=tmp_path, text=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def test_a_process_stores_the_result_before_it_exits(start, tmp_path):
    first = start("run")
    assert first.stdout.readline() == "timeout\n"
    time.sleep(0.3)  # by now it has nothing left to do but wait for the thread
    (tmp_path / "go").touch()
    assert first.communicate() == ("", "")
    assert start("resume").communicate() == ("7 ok\n", "")
    assert (tmp_path / "payments").read_text() == "paid\n"


def test_another_process_waits_for_the_thread(start, tmp_path):
    assert start("run").stdout.readline() == "timeout\n"
    second = start("resume")
    assert "which another process runs" in second.stderr.readline()
    (tmp_path / "go").touch()
    assert second.communicate()[0] == "7 ok\n"
    assert (tmp_path / "payments").read_text() == "paid\n"
