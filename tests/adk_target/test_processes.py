"""The generated project in processes of its own: killed, and under ADK's own commands."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support import program
from support.adk_flows import legible
from support.adk_servers import serving

from flowc.compiler import generate, write_project
from flowc.loading import load_flow

FLOW = """
import asyncio, os
from typing import Annotated
from pydantic import BaseModel
from flowc import END, Flow, Merge

class Parcel(BaseModel):
    to: str
    notes: Annotated[list[str], Merge.append] = []

def effect(name):
    with open(os.environ["EFFECTS"], "a") as effects:
        effects.write(name + " ")
    return {"notes": name}

async def weigh(state, ctx):
    noted = await ctx.once("weigh", lambda: effect("weigh"))
    ctx.token("weighing")
    await asyncio.sleep(float(os.environ.get("HANG", 0)))
    return noted

flow = Flow("parcel", Parcel)
flow.node("pack", lambda state: effect("pack"))
flow.node("label", lambda state: effect("label"))
flow.node("weigh", weigh)
flow.join("post", lambda state: effect("post"), pause=True)
flow.edge("pack", ["label", "weigh"])
flow.edge(["label", "weigh"], "post")
flow.edge("post", END)
"""
GATE, NOTES = "parcel:post:1:gate", ["pack", "label", "weigh", "post"]

GUARDED = """
from pydantic import BaseModel, SecretStr
from flowc import END, Call, Executor, Flow, tool

class Login(BaseModel):
    user: str
    password: SecretStr | None = None
    lengths: list[int] = []
    paid: str = ""

@tool
def pay(user: str) -> str:
    return "PAID"

async def check(state, ctx):
    code = state.password and await ctx.ask("Code?", SecretStr)
    return {"lengths": [len(each.get_secret_value()) for each in (state.password, code) if each]}

executor = Executor(before_tool=[lambda call: "BLOCKED"])
flow = Flow("login", Login)
flow.node("check", check)
flow.node("pay", Call(pay, into="paid"))
flow.edge("check", "pay")
flow.edge("pay", END)
"""
guarded = pytest.mark.parametrize("project", [GUARDED], ids=["guarded"], indirect=True)

DRIVE = """
import asyncio, json, os, signal, sys
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from support.adk_flows import YES, Chat, text
from parcel_agent.agent import root_agent

async def main(chat):
    if "HANG" in os.environ:
        seen = ""
        async for event in chat.stream(text("Oslo")):
            seen += "" if event.partial else str(event.custom_metadata)
            if "weigh-once" in seen and "parcel:label" in seen:
                os.kill(os.getpid(), signal.SIGKILL)
    await chat.recover()
    print(json.dumps(await chat.answer(dict.fromkeys(chat.asked, YES))))

asyncio.run(main(Chat(root_agent, SqliteSessionService("sessions.db"))))
"""


@pytest.fixture
def project(tmp_path, monkeypatch, request):
    """The folder of agents. The home folder is empty, so ADK finds no settings or sign-in."""
    (source := tmp_path / "parcel_flow.py").write_text(getattr(request, "param", FLOW))
    graph, origin = load_flow(str(source))
    write_project(generate(graph, "adk", origin, tmp_path / "out"), tmp_path / "out")
    monkeypatch.setenv("EFFECTS", str(tmp_path / "effects"))
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path / "out"


def effects(project):
    return sorted((project.parent / "effects").read_text().split())


def test_a_killed_run_repeats_nothing_that_had_finished(project, request):
    def drive(**env):
        paths = [str(request.path.parents[1]), *sys.path]
        env = os.environ | env | {"PYTHONPATH": os.pathsep.join(paths)}
        command = [sys.executable, "-c", DRIVE]
        return subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)

    assert drive(HANG="200").returncode == -signal.SIGKILL
    resumed = drive()
    assert resumed.returncode == 0, resumed.stderr
    assert json.loads(resumed.stdout) == {"to": "Oslo", "notes": NOTES}
    assert effects(project) == sorted(NOTES)


def test_adk_api_server_loads_runs_and_resumes_a_gate(project):
    with serving(project) as client:
        assert client.get("/list-apps").json() == ["parcel_agent"]
        sessions = "/apps/parcel_agent/users/u/sessions"
        session = client.post(sessions, json={}).json()["id"]

        def post(route, part):
            where = {"appName": "parcel_agent", "userId": "u", "sessionId": session}
            message = {"role": "user", "parts": [part]}
            return client.post(route, json=where | {"newMessage": message}).raise_for_status()

        def answer(reply):
            response = {"id": GATE, "name": "adk_request_input", "response": reply}
            return post("/run", {"functionResponse": response}).json()[-1]

        lines = post("/run_sse", {"text": "Oslo"}).text.splitlines()
        events = [json.loads(line.removeprefix("data: ")) for line in lines if line]
        assert [e["content"]["parts"][0]["text"] for e in events if e.get("partial")] == [
            "weighing"
        ]
        assert events[-1]["longRunningToolIds"] == [GATE]
        assert client.get(f"{sessions}/{session}").json()["state"]["notes"] == NOTES[:-1]

        assert answer({"approve": "maybe"})["longRunningToolIds"] == [f"{GATE}~2"]
        assert answer({"approve": True})["output"] == {"to": "Oslo", "notes": NOTES}
    assert effects(project) == sorted(NOTES)


@guarded
def test_adk_run_has_the_flows_guard(project):
    command = [program("adk"), "run", str(project / "login_agent")]
    done = subprocess.run(command, input="ann\nexit\n", capture_output=True, text=True)
    assert '"paid": "BLOCKED"' in done.stdout, done.stdout + done.stderr


@guarded
def test_no_client_of_adk_api_server_can_read_a_secret(project, monkeypatch):
    password, code, file = "hunter2-hunter2", "code-493817", project.parent / "sessions.db"
    session, seen = "/apps/login_agent/users/u/sessions/s", []

    def send(key, part):
        """The last event, from a server of its own. It keeps all else that a client can read."""
        monkeypatch.setenv("FLOWC_SECRET_KEY", key)
        with serving(project, "--session_service_uri", f"sqlite:///{file}") as client:
            if not seen:
                client.post(session).raise_for_status()
            where = {"appName": "login_agent", "userId": "u", "sessionId": "s"}
            message = where | {"newMessage": {"parts": [part]}}
            # After an error, the server drops the connection.
            sent = client.post("/run", json=message, headers={"Connection": "close"})
            stored = client.get(session).raise_for_status()
        seen.extend([sent.text, stored.text, (project.parent / "log").read_text()])
        return stored.json()["events"][-1]

    fields = json.dumps({"user": "ann", "password": password})
    pause = send("the key", {"text": fields, "partMetadata": {"flowc": "fields"}})
    (id,) = pause["longRunningToolIds"]
    reply = {
        "functionResponse": {"id": id, "name": "adk_request_input", "response": {"value": code}}
    }
    assert "FLOWC_SECRET_KEY is another key" in send("a wrong key", reply)["errorMessage"]
    assert send("the key", reply)["output"]["lengths"] == [len(password), len(code)]
    seen += [each.read_text("latin-1") for each in project.parent.glob("sessions.db*")]
    everything = legible(" ".join(seen))
    assert "Code?" in seen[-1] and password not in everything and code not in everything
