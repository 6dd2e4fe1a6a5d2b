"""Bundles of two examples, built as the engines' own Dockerfiles say, with the source deleted.

A folder stands for the image, and a new virtual environment in it for the image's Python.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import httpx2
import pytest
from support import free_port, program
from support.temporal import pending_of

ROOT = Path(__file__).parents[2]
GUARD = """
from flowc import Executor

def small_refunds_only(call):
    if call.name == "refund" and call.args["amount"] > 20:
        return "Blocked by the guard."

executor = Executor(before_tool=[small_refunds_only])
"""
EXAMPLES = {"support_agent": ["--executor", "guard.py:executor"], "draft_review": []}
#: Keeps the build context that `adk deploy docker` gives it, and starts nothing.
DOCKER = '#!/bin/sh\nif [ "$1" = build ]; then cp -R "$4" "$KEEP_CONTEXT_IN"; fi\n'


class Image:
    def __init__(self, folder):
        self.folder, self.uv, venv = folder, program("uv"), folder / "venv"
        folder.mkdir()
        unset = ("PYTHON", "OPENAI_", "FLOWC_")
        self.env = {name: text for name, text in os.environ.items() if not name.startswith(unset)}
        self.env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin{os.pathsep}{os.defpath}"}
        self.run(self.uv, "venv", venv, "--python", sys.executable)

    def run(self, *command, cwd=".", **env):
        how = {"cwd": self.folder / cwd, "env": self.env | env, "text": True}
        done = subprocess.run(command, capture_output=True, **how)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def install(self, *arguments, cwd="."):
        self.run(self.uv, "pip", "install", *arguments, cwd=cwd)

    def has_its_own_flowc(self):
        found = self.run("python", "-c", "import flowc; print(flowc.__file__)")
        return Path(found).is_relative_to(self.folder / "venv")

    @contextmanager
    def serving(self, command, cwd, health):
        port, log = free_port(), self.folder / "server.log"
        command = [*command, "--host", "127.0.0.1", "--port", str(port), "--no-reload"]
        how = {"cwd": self.folder / cwd, "env": self.env, "start_new_session": True}
        with log.open("w") as output:
            server = subprocess.Popen(command, stdout=output, stderr=output, **how)
        try:
            url = f"http://127.0.0.1:{port}"
            with httpx2.Client(base_url=url, timeout=120, trust_env=False) as client:
                while server.poll() is None:
                    with suppress(httpx2.TransportError):
                        if client.get(health).is_success:
                            break
                    time.sleep(0.2)
                assert server.poll() is None, log.read_text()
                yield client
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


@pytest.fixture
def image(tmp_path):
    return Image(tmp_path / "image")


@pytest.fixture
def bundle(flowc, quick):
    def make(example, target):
        shutil.copy(ROOT / f"examples/{example}.py", flowc.folder)
        flowc.write("guard.py", GUARD)
        options = ["--target", target, "--out", example, "--bundle", *EXAMPLES[example]]
        quick("compile", f"{example}.py", *options)
        return flowc.folder / example

    return make


def check_example(example, start):
    """`start(input)` gives a function that answers the run's request, or else its final state."""
    if example == "support_agent":
        assert start({"message": "Refund order A100"})["reply"] == "Blocked by the guard."
        answer = start({"message": "Refund order A101"})
        assert answer({"approve": True})["reply"] == "Refunded 18.00 for the teapot."
    else:
        state = start({"brief": "We move"})({"value": "Be warmer"})({"value": "ok"})
        assert (state["accepted"], state["feedback"]) == (True, ["Be warmer"])


@pytest.mark.timeout(900)
def test_langgraph_bundles_install_and_run_in_a_clean_image(flowc, bundle, image):
    folders = {}
    for example in EXAMPLES:
        context = bundle(example, "langgraph")
        subprocess.run([program("langgraph"), "dockerfile", "Dockerfile"], cwd=context, check=True)
        dockerfile = (context / "Dockerfile").read_text()
        ((source, folder),) = re.findall(r"^ADD (\S+) /(\S+)", dockerfile, re.MULTILINE)
        shutil.copytree(context / source, image.folder / folder)
        assert "-c /api/constraints.txt -e .)" in dockerfile and f"WORKDIR /{folder}" in dockerfile
        folders[example] = folder
    shutil.rmtree(flowc.folder)

    # The base image has the server, and constraints that keep it working.
    constraints = ["-c", ROOT / "constraints.txt"]
    image.install("langgraph-cli[inmem]", *constraints)
    for example, folder in folders.items():
        image.install(*constraints, "-e", ".", cwd=folder)
        assert image.has_its_own_flowc()
        with image.serving(["langgraph", "dev", "--no-browser"], folder, "/ok") as client:
            check_example(example, langgraph_starter(client, example))


def langgraph_starter(client, assistant):
    def send(thread, **body):
        body["assistant_id"] = assistant
        state = client.post(f"/threads/{thread}/runs/wait", json=body).raise_for_status().json()
        if "__interrupt__" not in state:
            return state
        (request,) = state["__interrupt__"][0]["value"]["requests"]
        return lambda reply: send(thread, command={"resume": {request["id"]: reply}})

    return lambda input: send(client.post("/threads", json={}).json()["thread_id"], input=input)


@pytest.mark.timeout(900)
def test_adk_bundles_install_and_run_in_a_clean_image(flowc, bundle, image, tmp_path):
    flowc.write("bin/docker", DOCKER)
    (flowc.folder / "bin/docker").chmod(0o755)
    installs = []
    for example in EXAMPLES:
        agent, context = bundle(example, "adk") / f"{example}_agent", tmp_path / example
        path = f"{flowc.folder}/bin{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"PATH": path, "KEEP_CONTEXT_IN": str(context), "HOME": str(tmp_path)}
        deploy = [program("adk"), "deploy", "docker", agent]
        subprocess.run(deploy, env=env, stdin=subprocess.DEVNULL, check=True)
        dockerfile = (context / "Dockerfile").read_text()
        ((source, folder),) = re.findall(r'^COPY \S+ "(.+)" "/(.+)"', dockerfile, re.MULTILINE)
        shutil.copytree(context / source, image.folder / folder)
        shutil.rmtree(context)
        (line,) = re.findall(r"^RUN (\[.*requirements.txt.*)", dockerfile, re.MULTILINE)
        installs.append([re.sub("^/", f"{image.folder}/", part) for part in json.loads(line)])
        assert "\nWORKDIR /app\n" in dockerfile
    shutil.rmtree(flowc.folder)

    image.install("pip", "-c", ROOT / "constraints.txt")
    namesakes = image.folder / "namesakes"
    namesakes.mkdir()
    for number in (version("flowc"), "99"):  # as if an index had them; installing one would fail
        (namesakes / f"flowc-{number}-py3-none-any.whl").touch()
    for command in installs:
        # uv is quicker. The Dockerfile's own pip then has to find flowc, with no index to help.
        image.install(*command[2:], cwd="app")
        image.run(image.uv, "pip", "uninstall", "flowc")
        image.run(*command, cwd="app", PIP_NO_INDEX="1", PIP_FIND_LINKS=str(namesakes))
    assert image.has_its_own_flowc()
    assert f"google-adk=={version('google-adk')}" in image.run(image.uv, "pip", "freeze")
    with image.serving(["adk", "api_server", "agents"], "app", "/health") as client:
        for example in EXAMPLES:
            check_example(example, adk_starter(client, f"{example}_agent"))


def adk_starter(client, app):
    def send(session, part):
        where = {"appName": app, "userId": "u", "sessionId": session}
        body = where | {"newMessage": {"role": "user", "parts": [part]}}
        last = client.post("/run", json=body).raise_for_status().json()[-1]
        if not last.get("longRunningToolIds"):
            return last["output"]
        call = {"id": last["longRunningToolIds"][0], "name": "adk_request_input"}
        return lambda reply: send(session, {"functionResponse": call | {"response": reply}})

    def start(input):
        session = client.post(f"/apps/{app}/users/u/sessions", json={}).json()["id"]
        return send(session, {"text": json.dumps(input), "partMetadata": {"flowc": "fields"}})

    return start


@pytest.mark.timeout(900)
async def test_a_temporal_bundle_installs_and_works_in_a_clean_image(
    flowc, bundle, image, temporal
):
    from temporalio.client import Client

    shutil.copytree(bundle("support_agent", "temporal"), image.folder / "app")
    shutil.rmtree(flowc.folder)
    image.install("-r", "app/requirements.txt")
    assert image.has_its_own_flowc()
    script = "import workflow; print(workflow.TASK_QUEUE)"
    queue = image.run("python", "-c", script, cwd="app").strip()
    worker = subprocess.Popen(
        ["python", "app/worker.py"], cwd=image.folder, env=image.env | temporal.env
    )
    try:
        client = await Client.connect(temporal.env["TEMPORAL_ADDRESS"])
        input = {"message": "Refund order A101"}
        run = await client.start_workflow(
            "support_agent", input, id=str(image.folder), task_queue=queue
        )
        pending = await pending_of(run)
        await run.execute_update("resume", {pending[0]["id"]: {"approve": True}})
        assert (await run.result())["state"]["reply"] == "Refunded 18.00 for the teapot."
    finally:
        worker.kill()
        worker.wait()
