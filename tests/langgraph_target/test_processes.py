"""The generated project in processes of its own: killed, and under `langgraph dev`."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter

import pytest
from support.langgraph_server import dev_server

from flowc.compiler import generate, write_project
from flowc.kernel.drafts import IN_DOUBT
from flowc.loading import load_flow

FLOW = """
import asyncio, os, signal
from typing import Annotated
from pydantic import BaseModel, SecretStr
from flowc import END, Flow, Map, Merge

class Order(BaseModel):
    key: SecretStr | None = None
    notes: Annotated[list[str], Merge.append] = []

def did(name):
    with open(os.environ["DIARY"], "a") as diary:
        print(name, file=diary)
    return name

async def slow(state, ctx):
    await ctx.once("call", lambda: did("call"))
    ctx.token("working")
    if os.environ.get("CRASH"):
        await asyncio.sleep(1)  # far over the 100 ms that are promised, for a loaded machine
        os.kill(os.getpid(), signal.SIGKILL)
    return {"notes": "slow"}

flow = Flow("order", Order)
flow.node("start", lambda state: {"notes": did("start"), "key": "hunter2-" * 2})
flow.node("fast", lambda state: {"notes": did("fast")})
flow.node("items", Map(lambda state: ["i", "j"], did, into="notes"))
flow.node("dawdle", slow)  # first by name, so that under `invoke` its thread turns the loop
flow.join("ship", lambda state: {"notes": did("ship")}, pause=lambda state: state.key)
flow.edge("start", BRANCHES)
flow.edge(BRANCHES, "ship")
flow.edge("ship", END)
""".replace("BRANCHES", '["dawdle", "fast", "items"]')
NOTES = ["start", "slow", "fast", "i", "j", "ship"]
ONCE_EACH = dict.fromkeys(["start", "fast", "i", "j", "call", "ship"], 1)

DRIVE = """
import asyncio, json, sys
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command
from graph import build

thread = {"configurable": {"thread_id": "t"}}
inputs = [{}] if sys.argv[2] == "begin" else [None, Command(resume={"approve": True})]

async def ainvoke():
    async with AsyncSqliteSaver.from_conn_string("runs.db") as saver:
        return [await build(saver).ainvoke(input, thread) for input in inputs]

def invoke():
    with SqliteSaver.from_conn_string("runs.db") as saver:
        return [build(saver).invoke(input, thread) for input in inputs]

outputs = invoke() if sys.argv[1] == "invoke" else asyncio.run(ainvoke())
print(json.dumps(outputs[-1]["notes"]))
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("DIARY", str(tmp_path / "diary"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "orders.py").write_text(FLOW, encoding="utf-8")
    graph, origin = load_flow("orders.py", tmp_path)
    write_project(generate(graph, "langgraph", origin, tmp_path / "out"), tmp_path / "out")
    return tmp_path / "out"


def done(project):
    return Counter((project.parent / "diary").read_text().split())


@pytest.mark.parametrize("how", ["invoke", "ainvoke"])
def test_a_killed_run_repeats_nothing_that_had_finished(project, how):
    def drive(stage, **env):
        command = [sys.executable, "-c", DRIVE, how, stage]
        return subprocess.run(command, cwd=project, env=os.environ | env, capture_output=True)

    assert drive("begin", CRASH="1").returncode == -signal.SIGKILL
    resumed = drive("resume")
    assert json.loads(resumed.stdout) == NOTES, resumed.stderr
    assert done(project) == ONCE_EACH


CHAT = """
import os, signal, sys
from typing import Annotated
from langgraph.checkpoint.sqlite import SqliteSaver
from pydantic import BaseModel
from flowc import END, Agent, Flow, Merge, Message, ScriptedModel, ToolRequest, compile_flow

class Chat(BaseModel):
    messages: Annotated[list[Message], Merge.append] = []

async def find():
    return "found"

async def refund():
    os.kill(os.getpid(), signal.SIGKILL)

def script(request):
    last = request.messages[-1]["content"]
    return {"go": ToolRequest("find"), "found": ToolRequest("refund")}.get(last, "ok")

flow = Flow("chat", Chat, remember=["messages"])
flow.node("agent", Agent(ScriptedModel(script), history="messages", tools=[find, refund]))
flow.edge("agent", END)
with SqliteSaver.from_conn_string("chat.db") as saver:
    graph = compile_flow(flow, "langgraph").module.build(saver)
    output = graph.invoke({"messages": sys.argv[1]}, {"configurable": {"thread_id": "t"}})
    print(*(message["content"] for message in output["messages"]), sep="|")
"""


def test_a_new_message_keeps_a_turn_that_was_killed_in_a_call(tmp_path):
    def say(text):
        command = [sys.executable, "-c", CHAT, text]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert say("go").returncode == -signal.SIGKILL
    after = say("next")
    assert after.stdout.strip().split("|") == ["go", "", "found", "", IN_DOUBT, "next", "ok"], after


def test_langgraph_dev_loads_runs_and_resumes_a_gate(project, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(project.parent / "no key yet"))
    with dev_server(project) as client:
        (assistant,) = client.post("/assistants/search", json={}).json()
        about = f"/assistants/{assistant['assistant_id']}"
        nodes = {node["id"] for node in client.get(f"{about}/graph").json()["nodes"]}
        assert {"start", "fast", "items", "dawdle", "ship"} < nodes
        schemas = client.get(f"{about}/schemas").json()
        for kind in ("input", "output", "state"):
            assert schemas[f"{kind}_schema"]["properties"].keys() == {"key", "notes"}

        thread = f"/threads/{client.post('/threads', json={}).json()['thread_id']}"

        def run(mode, **body):
            return client.post(f"{thread}/runs/{mode}", json={"assistant_id": "order", **body})

        modes = ["values", "updates", "custom", "debug", "events"]
        streamed = run("stream", input={}, stream_mode=modes).text
        assert '"working"' in streamed
        assert "order:ship:1:gate" in streamed
        paused = client.get(f"{thread}/state")
        assert paused.json()["values"]["notes"] == NOTES[:-1]
        assert "hunter2" not in streamed + paused.text

        assert "A reply is" in run("wait", command={"resume": "yes"}).text
        reply = {"order:ship:1:gate": {"approve": True}}
        finished = run("wait", command={"resume": reply}).json()
        assert (finished.keys(), finished["notes"]) == ({"key", "notes"}, NOTES)

        assert "hunter2" not in client.post(f"{thread}/history", json={"limit": 99}).text
        first = min(client.get(f"{thread}/runs").json(), key=lambda each: each["created_at"])
        assert client.delete(f"{thread}/runs/{first['run_id']}").is_success
        assert client.get(f"{thread}/state").json()["values"]["notes"] == NOTES
    assert done(project) == ONCE_EACH
