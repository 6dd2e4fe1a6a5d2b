"""The generated project as it is deployed, which is what the native client drives."""

import asyncio
import signal
import sys
import uuid
from dataclasses import replace

import pytest

from flowc import Approve, FlowError, ResumeError
from flowc.compiler import generate, native_client, write_project
from flowc.engine import ClientMisled, Inexpressible, Probe, UsageError
from flowc.loading import load_flow

FLOW = """
import asyncio
from contextlib import asynccontextmanager
from pydantic import BaseModel
from flowc import END, Executor, Flow, tool

seen = []

class Bill(BaseModel):
    amount: int
    said: str = ""

@tool
def pay(amount: int) -> str:
    return f"paid {amount}"

def guard(call):
    if call.args["amount"] > 100:
        raise ValueError("too much")

@asynccontextmanager
async def opened():
    seen.append("opened")
    try:
        yield "us"
    finally:
        seen.append("closed")

def deps():
    return opened()

executor = Executor(before_tool=guard)

async def settle(bill, ctx):
    if bill.amount == 0:
        seen.append("hanging")
        await asyncio.Event().wait()
    return {"said": f"{await ctx.call(pay, amount=bill.amount)} for {ctx.deps}"}

flow = Flow("bills", Bill)
flow.node("check", lambda bill: None)
flow.node("settle", settle, pause=True)
flow.edge("check", "settle")
flow.edge("settle", END)
"""


class Project:
    def __init__(self, folder):
        self.out, name = folder / "out", f"bills_{uuid.uuid4().hex}"
        (folder / f"{name}.py").write_text(FLOW)
        self.flow, origin = load_flow(str(folder / f"{name}.py"))
        write_project(generate(self.flow, "temporal", origin, self.out), self.out)
        self.seen, self.clients = sys.modules[name].seen, []

    def edit(self, file, old, new):
        text = (self.out / file).read_text()
        assert old in text
        (self.out / file).write_text(text.replace(old, new))

    def client(self, probe=None, store=None):
        self.clients.append(native_client(self.flow, "temporal", probe or Probe(), self.out, store))
        return self.clients[-1]


@pytest.fixture
async def project(tmp_path):
    yield (made := Project(tmp_path))
    for client in made.clients:
        await client.close()


async def approved(client, amount):
    paused = await client.run({"amount": amount})
    return await client.resume(paused.run_id, {paused.pending[0].id: Approve()})


async def test_the_worker_has_the_flow_s_executor_and_deps(project):
    on_sigterm, client = signal.getsignal(signal.SIGTERM), project.client()
    assert (await approved(client, 5)).state.said == "paid 5 for us"
    assert signal.getsignal(signal.SIGTERM) is on_sigterm
    await client.close()
    assert project.seen == ["opened", "closed"]
    with pytest.raises(FlowError, match="too much"):
        await approved(project.client(), 500)


async def test_options_given_to_the_activities_win(project):
    project.edit("worker.py", "Activities()", 'Activities(deps="them", max_steps=2)')
    assert (await approved(project.client(), 5)).state.said == "paid 5 for them"
    assert project.seen == []
    project.edit("worker.py", "max_steps=2", "max_steps=1")
    with pytest.raises(FlowError, match="has taken 1 supersteps"):
        await project.client().run({"amount": 5})


async def test_a_cancel_stops_the_node_and_reaches_the_listeners(project):
    events = []
    client = project.client(Probe(lambda options: replace(options, listeners=[events.append])))
    paused = await client.run({"amount": 0}, run_id="r1")
    resuming = asyncio.create_task(client.resume("r1", {paused.pending[0].id: Approve()}))
    while "hanging" not in project.seen:
        await asyncio.sleep(0.01)
    assert (await client.cancel("r1")).status == (await resuming).status == "canceled"
    assert [event.type for event in events] == [
        *("run.started", "node.started", "node.finished", "step.merged", "run.paused"),
        *("run.started", "node.started", "node.canceled", "run.canceled"),
    ]


async def test_another_client_of_the_same_store_resumes_once(project, tmp_path):
    first, second = (project.client(store=tmp_path / "runs.db") for _ in range(2))
    answers = {(await first.run({"amount": 5}, run_id="r1")).pending[0].id: Approve()}
    await first.close()
    assert (await second.resume("r1", answers)).status == "done"
    with pytest.raises(ResumeError, match="already answered"):
        await second.resume("r1", answers)
    with pytest.raises(Inexpressible, match="no threads"):
        await second.run({"amount": 5}, thread="t")


BREAKS = {
    "no worker": ("worker.py", '"__main__"', '"__other__"', ClientMisled, "starts no worker"),
    "a typo": ("worker.py", "Activities()", "Activitis()", NameError, "Activitis"),
    "another queue": ("worker.py", "(TASK_QUEUE,", '(TASK_QUEUE + "x",', UsageError, "No worker"),
    "no export": ("workflow.py", "class Workflow(", "class Other(", ImportError, "Workflow"),
    "no activity": ("workflow.py", "def visit_check", "def check", ClientMisled, "not registered"),
    "wrong node": ("workflow.py", 'visit("check"', 'visit("settle"', ClientMisled, "has failed"),
    "no input": ("workflow.py", "begin(input, log)", "begin({}, log)", UsageError, "amount"),
    "no loop": ("workflow.py", "while ready", "if ready", ClientMisled, "has returned"),
    "a crash": ("workflow.py", "run_superstep(ready)", "run_all(ready)", ClientMisled, "run_all"),
    "no result": ("workflow.py", "return await self.result()", "pass", ClientMisled, "returned"),
    "no wiring": ("workflow.py", "    wiring = WIRING\n", "", AssertionError, "for None"),
}


@pytest.mark.parametrize("name", BREAKS)
async def test_a_broken_line_that_only_deployments_run_fails(project, name, monkeypatch):
    monkeypatch.setattr("flowc_temporal.client.workers.WORKER_WAIT", 2)
    *edit, error, says = BREAKS[name]
    project.edit(*edit)
    with pytest.raises(error, match=says):
        assert (await approved(project.client(), 5)).state.said == "paid 5 for us"
