import json
import subprocess
from pathlib import Path

import pytest
from support import canvases as c
from support import program
from support.npm import npm_install
from support.served_flows import gated, order
from support.serving import served, submission, until

from flowc import ModelReply, ScriptedModel, tool
from flowc.canvas import Settings
from flowc.serve import Bounds

ECHO = c.canvas(c.start(["x"], x="string"), c.end(x=c.ref("s.x")))
BROKEN = c.canvas(c.start(), c.code("c", "function main() { throw Error('no') }"), c.end())
CYCLE = c.canvas(c.start(), c.node("a", "variable"), c.end(), wiring="s>a a>a a>e")
BRANCHED = c.canvas(
    c.start(n="integer", items="array"),
    c.node("if", "condition", conditions=[c.rule("big", "s.n", "gt", 5)]),
    c.loop("l", "s.items", c.node("v", "variable", {"i": c.ref("l_locals.item")}), i=c.ref("v.i")),
    c.node("skipped", "variable"),
    c.end(all=c.ref("l.i")),
    wiring="s>if if:big>l if:else>skipped l>e skipped>e",
)
APPROVING = c.canvas(c.start(), c.node("t", "tool", {"toolName": c.const("wipe")}), c.end())
CHECK = Path(__file__).with_name("check_replies.mjs")
TRANSCRIPT = Path(__file__).parents[3] / "shared" / "flowgram" / "upstream-http-transcript.json"


@tool(confirm=True)
async def wipe() -> str:
    return "wiped"


@pytest.fixture
async def client():
    async with served(order, gated, settings=Settings(tools=[wipe])) as client:
        yield client


@pytest.fixture
def npm_folder():
    return npm_install("npm-1.0.9", "@flowgram.ai/runtime-interface@1.0.9", "zod@3.25.76")


async def run(client, canvas, **inputs):
    id = (await client.post("/api/task/run", json=submission(canvas, **inputs))).json()["taskID"]
    await client.service.wait(id)
    return id


async def ask(client, what, id):
    return await client.get(f"/api/task/{what}", params={"taskID": id})


async def test_replies_pass_flowgrams_own_schemas(client, npm_folder):
    replies = [("ServerInfo", await client.get("/info"))]
    for canvas, inputs in (
        (ECHO, {"x": "a"}), (BROKEN, {}), (BRANCHED, {"n": 9, "items": [1, 2]}), (APPROVING, {}),
    ):  # fmt: skip
        body = submission(canvas, **inputs)
        replies.append(("TaskValidate", await client.post("/api/task/validate", json=body)))
        replies.append(("TaskRun", started := await client.post("/api/task/run", json=body)))
        await client.service.wait(id := started.json()["taskID"])
        replies.append(("TaskReport", await ask(client, "report", id)))
        replies.append(("TaskCancel", await client.put("/api/task/cancel", json={"taskID": id})))
        replies.append(("TaskReport", await ask(client, "report", id)))
        replies.append(("TaskResult", await ask(client, "result", id)))
    replies.append(
        ("TaskValidate", await client.post("/api/task/validate", json=submission(CYCLE)))
    )
    pairs = [(name, response.json()) for name, response in replies]
    checked = subprocess.run(
        [program("node"), "--input-type=module", "--eval", CHECK.read_text()],
        input=json.dumps([*pairs, ("TaskRun", {"taskId": "the check must refuse this"})]),
        cwd=npm_folder,
        capture_output=True,
        check=True,
        text=True,
    )
    assert [name for name, _ in json.loads(checked.stdout)] == ["TaskRun"]


def timeless(value):
    """Without what differs from run to run."""
    if isinstance(value, dict):
        varying = ("id", "taskID", "startTime", "endTime", "timeCost", "timestamp")
        return {k: type(v) if k in varying else timeless(v) for k, v in value.items()}
    return list(map(timeless, value)) if isinstance(value, list) else value


@pytest.mark.skipif(not TRANSCRIPT.exists(), reason="the recorded exchanges are kept elsewhere")
async def test_recorded_exchanges_are_repeated(client):
    id = ""
    for recorded in json.loads(TRANSCRIPT.read_text())["exchanges"]:
        if recorded["note"] in ("success", "unknown task", "wrong method"):
            path = recorded["path"]
            if recorded["note"] == "success" and "=" in path:
                path = f"{path.partition('=')[0]}={id}"
            got = await client.request(recorded["method"], path, json=recorded.get("body"))
            if path.endswith("run"):
                await client.service.wait(id := got.json()["taskID"])
            texts = (got.text, recorded["response_text"])
            ours, theirs = (timeless(json.loads(text or '""')) for text in texts)
            assert (got.status_code, ours) == (recorded["status"], theirs)
    assert id


async def test_the_editors_report(client):
    report = (await ask(client, "report", await run(client, BRANCHED, n=9, items=[4, 5]))).json()
    nodes = report["reports"]
    assert (report["outputs"], list(nodes)) == ({"all": [4, 5]}, ["s", "if", "l", "v", "e"])
    assert nodes["if"]["snapshots"][0]["branch"] == "big"
    assert [each["outputs"] for each in nodes["v"]["snapshots"]] == [{"i": 4}, {"i": 5}]
    report = (await ask(client, "report", id := await run(client, BROKEN))).json()
    (message,) = report["messages"]["error"]
    assert (message["nodeID"], report["reports"]["c"]["status"]) == ("c", "failed")
    assert (await ask(client, "result", id)).json() == {}
    report = (await ask(client, "report", id := await run(client, APPROVING))).json()
    assert report["workflowStatus"]["status"] == report["reports"]["t"]["status"] == "processing"
    assert (await ask(client, "result", id)).text == (await ask(client, "report", "\0")).text == ""


async def test_a_loop_does_not_multiply_large_settings(client):
    each = c.loop("l", "s.items", c.node("v", "variable", note="a b " * 100_000))
    id = await run(client, c.canvas(c.start(), each, c.end()), items=[1, 2, 3, 4])
    snapshots = (await ask(client, "report", id)).json()["reports"]["v"]["snapshots"]
    assert ["note" in snapshot["data"] for snapshot in snapshots] == [True, False, False, False]


async def test_the_other_protocol_with_tokens_and_cost():
    model = ScriptedModel(
        [ModelReply("Hi", input_tokens=7, output_tokens=3)], prices=(50_000, 50_000)
    )
    llm = c.node("m", "llm", {"modelName": c.const("any"), "prompt": c.ref("s.x")})
    canvas = c.canvas(
        c.start(), llm, c.node("idle", "variable"), c.end(r=c.ref("m.result")), wiring="s>m m>e"
    )
    async with served(settings=Settings(model=model)) as client:
        body = {"schema": canvas, "inputs": {"x": "Hello"}}
        checked = await client.post("/flowgram/tasks/validate", json=body)
        assert checked.json() == {"valid": True, "errors": []}
        id = (await client.post("/flowgram/tasks/run", json=body)).json()["taskId"]
        await client.service.wait(id)
        report = (await client.get(f"/flowgram/tasks/{id}/report")).json()
        assert list(report) == ["taskId", "inputs", "outputs", "workflow", "nodes", "trace"]
        ended = {"status": "success", "terminated": True, "startTime": int, "endTime": int}
        assert timeless(report["workflow"]) == ended | {"error": None}
        values = {"error": None, "inputs": {"r": "Hi"}, "outputs": {"r": "Hi"}}
        assert timeless(report["nodes"]["e"]) == ended | values
        assert report["nodes"]["idle"]["status"] == "pending"
        trace = report["trace"]
        spent = {"promptTokens": 7, "completionTokens": 3, "totalTokens": 10, "totalCost": 0.5}
        assert trace["summary"]["metrics"] == trace["nodes"]["m"]["metrics"] == spent
        assert [event["type"] for event in trace["events"]] == [
            "TASK_STARTED", *["NODE_STARTED", "NODE_FINISHED"] * 3, "TASK_FINISHED",
        ]  # fmt: skip
        assert (await client.get(f"/flowgram/tasks/{id}/result")).json() == {
            "taskId": id, "status": "success", "terminated": True, "error": None,
            "result": {"r": "Hi"}, "trace": trace,
        }  # fmt: skip
        assert (await client.post(f"/flowgram/tasks/{id}/cancel")).json() == {"success": False}
        gone = await client.get("/flowgram/tasks/none/report")
        assert (gone.status_code, gone.json()["code"]) == (404, "FLOWGRAM_TASK_NOT_FOUND")
        assert list(gone.json()) == ["code", "message", "details", "timestamp"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (json.dumps(submission(CYCLE)), "cycle"),
        (json.dumps(submission(ECHO)), "x is required"),
        (json.dumps({"schema": "{"}), "not valid JSON"),
        (json.dumps({"schema": json.dumps(ECHO), "inputs": []}), "inputs"),
        ('{"schema": "{}",}', "a comma follows"),
        (b'{"schema": "\xff"}', "UTF-8"),
        ("[" * 200 + "]" * 200, "nested"),
        ("[" * 200_000, "nested"),
        ("[]", "body"),
    ],
    ids=range(9),
)
async def test_bad_requests_are_refused_in_each_protocols_form(client, body, cause):
    for base, code in (("/api/task", "BAD_REQUEST"), ("/flowgram/tasks", "FLOWGRAM_BAD_REQUEST")):
        refused = await client.post(f"{base}/run", content=body)
        assert (refused.status_code, refused.json()["code"]) == (400, code)
        assert cause in refused.json()["message"]
    assert (await client.get("/tasks")).json() == []


async def test_odd_values_give_valid_json(client):
    canvas = json.dumps(json.dumps(c.canvas(c.start(), c.end(x=c.ref("s.x")))))
    body = f'\ufeff{{"schema": {canvas}, "inputs": {{"x": ["\\ud800", {2**70}, {{"$": 1}}]}}}}'
    id = (await client.post("/api/task/run", content=body)).json()["taskID"]
    await client.service.wait(id)
    assert (await ask(client, "result", id)).json() == {"x": ["\ufffd", 2**70, {"$": 1}]}


async def test_a_full_server_and_a_large_body_are_refused(tmp_path):
    async def chunks():
        for _ in range(3):
            yield b" " * 1000

    async with served(order, bounds=Bounds(running=1, queued=0, body_bytes=2000)) as client:
        for body in (b" " * 2001, chunks()):
            assert (await client.post("/api/task/run", content=body)).status_code == 413
        held = {"item": "tea", "wait_for": str(tmp_path / "go")}
        assert (await client.post("/flows/order/run", json=held)).status_code == 202
        for path in ("/api/task/run", "/flowgram/tasks/run"):
            full = await client.post(path, json=submission(ECHO, x="a"))
            assert (full.status_code, full.headers["retry-after"]) == (429, "1")


async def test_a_python_flow_is_documented_followed_and_answered(client, tmp_path):
    route = (await client.get("/openapi.json")).json()["paths"]["/flows/gated/run"]["post"]
    assert route["requestBody"]["content"]["application/json"]["schema"]["required"] == ["item"]
    assert (await client.post("/flows/gatd/run", json={})).status_code == 404
    assert (await client.get("/tasks?limit=0")).json()["code"] == "BAD_REQUEST"
    inputs = {"item": "tea", "wait_for": str(tmp_path / "go")}
    id = (await client.post("/flows/gated/run", json=inputs)).json()["id"]
    task = await client.service.report(id)
    await until(lambda: len(task.executions) == 2)
    assert (await client.get(f"/tasks/{id}/result?wait=0.01")).json()["status"] == "processing"
    heard = []
    async with client.stream("GET", f"/tasks/{id}/events") as stream:
        async for line in stream.aiter_lines():
            if line.startswith("data: "):
                heard.append((event := json.loads(line[6:]))["type"])
                (tmp_path / "go").touch()
                if event["type"] == "TASK_PAUSED":
                    request, path = event["data"]["pending"][0]["id"], f"/tasks/{id}/resume"
                    for reply, status in (({"approve": 1}, 409), ({"approve": True}, 202)):
                        sent = await client.post(path, json={"answers": {request: reply}})
                        assert sent.status_code == status
    assert heard[:6] == [
        "REPORT", "NODE_FINISHED", "TASK_PAUSED", "TASK_STARTED", "NODE_STARTED", "CALL_STARTED",
    ]  # fmt: skip
    assert heard[-1] == "TASK_FINISHED"
    assert (await client.get(f"/tasks/{id}/result")).json()["result"]["receipt"] == "tea for 3"
    assert (await client.get(f"/tasks/{id}/events")).text.count("data: ") == 1
