import json
import os

import pytest
from pydantic import SecretStr
from support import canvases as c
from support.served_flows import asking
from support.serving import client_of, command, served, submission

from flowc import ScriptedModel, tool
from flowc.canvas import Settings
from flowc.errors import UsageError
from flowc.serve import Access
from flowc.state.codec import Codec

ECHO = c.canvas(c.start(), c.end(x=c.ref("s.x")))
KEY = "sk-0123456789abcdef"


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "", "192.0.2.1", "flows.example"])
def test_any_address_but_loopback_needs_a_token(address):
    with pytest.raises(UsageError, match="needs a token"):
        Access().check_address(address)
    Access(token="t").check_address(address)


def test_which_hosts_and_origins_are_allowed():
    local, open_ = (
        Access(),
        Access(token=KEY, names=["Flows.example"], origins=["https://e.example/"]),
    )
    for host in ("localhost", "LOCALHOST:4000", "127.0.0.2:1", "[::1]:4000"):
        assert local.allows_host(host)
    for host in ("", "a.example", "localhost.a.example", "a.example@localhost", "[", "192.0.2.1"):
        assert not local.allows_host(host)
    hosts = ("flows.example:80", "192.0.2.1", "a.example")
    assert [open_.allows_host(host) for host in hosts] == [True, True, False]
    for origin in ("http://localhost:3000", "https://flows.example", "https://e.example"):
        assert open_.allows_origin(origin, "flows.example")
    for origin in ("null", "", "http://e.example", "http://127.0.0.1.a.example", "ftp://localhost"):
        assert not open_.allows_origin(origin, "flows.example")
    for bad in ({"token": ""}, {"token": "a b"}, {"origins": ["*"]}, {"names": ["flows.example"]}):
        with pytest.raises(UsageError):
            Access(**bad)
    assert KEY not in repr(open_)


async def test_foreign_pages_are_refused_and_a_local_editor_works():
    async with served() as client:
        for headers in ({"origin": "https://a.example"}, {"origin": "null"}, {"host": "a.example"}):
            refused = await client.post(
                "/flowgram/tasks/run", json=submission(ECHO), headers=headers
            )
            assert (refused.status_code, refused.json()["code"]) == (403, "FLOWGRAM_ACCESS_DENIED")
            assert "access-control-allow-origin" not in refused.headers
        assert await client.service.tasks() == []
        editor = {"origin": "http://localhost:3000"}
        asked = editor | {"access-control-request-headers": "content-type"}
        before = await client.options("/api/task/cancel", headers=asked)
        assert "PUT" in before.headers["access-control-allow-methods"]
        assert before.headers["access-control-allow-headers"] == "content-type"
        for body, status in ((submission(ECHO), 200), ({}, 400)):
            got = await client.post("/api/task/run", json=body, headers=editor)
            assert got.status_code == status
            assert got.headers["access-control-allow-origin"] == editor["origin"]


async def test_every_route_with_data_needs_the_token():
    async with served(asking, access=Access(token=KEY)) as client:
        right = {"authorization": f"Bearer {KEY}"}
        routes = (await client.get("/openapi.json", headers=right)).json()["paths"]
        for path, methods in (routes | {"/openapi.json": ["get"]}).items():
            for wrong in (b"", b"Bearer", b"Bearer \xe9", f"Bearer {KEY}x", f"Basic {KEY}"):
                got = await client.request(*methods, path, headers={"authorization": wrong})
                assert got.status_code == 401
        assert "default-src 'none'" in (await client.get("/")).headers["content-security-policy"]


async def test_a_submitted_canvas_reaches_loopback_only_if_the_operator_allows(tmp_path):
    with c.remote() as allowed, c.remote() as other:
        with command(tmp_path, "--allow-host", allowed.host, FLOWC_TOKEN=KEY) as process:
            async with client_of(process.url, headers={"authorization": f"Bearer {KEY}"}) as client:
                for remote, status in ((allowed, "succeeded"), (other, "failed")):
                    body = submission(c.canvas(c.start(), c.http(remote.url), c.end()))
                    id = (await client.post("/api/task/run", json=body)).json()["taskID"]
                    got = await client.get(f"/tasks/{id}/result?wait=50")
                    assert got.json()["status"] == status
                async with client.stream("GET", "/events"):  # which must not hold the server up
                    process.terminate()
                    assert process.wait(60) == 0
            assert process.stderr.read() == ""
        assert (len(allowed.requests), other.requests) == (1, [])
    assert os.listdir(tmp_path) == [".flowc"]


async def everything_about(client, canvas, **inputs):
    heard = []
    client.service.feed.listeners.append(heard.append)
    id = (await client.post("/api/task/run", json=submission(canvas, **inputs))).json()["taskID"]
    task = await client.service.wait(id)
    paths = (f"/api/task/report?taskID={id}", f"/flowgram/tasks/{id}/report", "/tasks")
    paths += tuple(f"/tasks/{id}{more}" for more in ("", "/events", "/drawing"))
    return task, f"{heard} {[(await client.get(path)).raise_for_status().text for path in paths]}"


@pytest.mark.parametrize("status", [200, 401])
async def test_keys_are_in_no_report_event_or_log(status, caplog):
    def answer(request):
        echo = request.headers["authorization"]
        if "completions" not in request.path:
            return 200, {}, echo
        refusal = (401, {}, json.dumps({"error": {"message": f"Incorrect key: {echo}"}}))
        return c.completion(echo) if status == 200 else refusal

    with c.remote(answer) as remote:
        fetch = c.http(remote.url, headersValues={"Authorization": c.template("Bearer {{s.k}}")})
        values = {"modelName": "m", "apiHost": remote.url, "apiKey": f"{KEY}-own"[::-1]}
        values = {name: c.const(value) for name, value in values.items()}
        llm = c.node("m", "llm", values | {"prompt": c.template("Use {{s.k}}")})
        canvas = c.canvas(c.start(), fetch, llm, c.end(k=c.ref("s.k"), said=c.ref("m.result")))
        async with served(settings=Settings(allowed_hosts=[remote.host])) as client:
            task, shown = await everything_about(client, canvas, k=KEY)
    assert task.status == ("succeeded" if status == 200 else "failed")
    assert status != 200 or task.result["k"] == KEY
    assert KEY not in shown + caplog.text
    assert KEY[::-1] not in shown + caplog.text


@pytest.mark.parametrize("kind", ["tool", "own type", "llm"])
async def test_a_key_in_any_nodes_error_is_masked(kind):
    def fail(given):
        raise ValueError(f"cannot use {given}")

    @tool
    def use(text: str) -> str:
        fail(text)

    key = {"apiKey": c.const(KEY)}
    values = {
        "tool": {"toolName": c.const("use"), "text": c.template("with {{v.apiKey}}")},
        "own type": key,
        "llm": {"modelName": c.const("m"), "prompt": c.template("with {{v.apiKey}}")},
    }
    model = ScriptedModel(lambda request: fail(request.messages))
    canvas = c.canvas(
        c.start(), c.node("v", "variable", key), c.node("n", kind, values[kind]), c.end()
    )
    async with served(
        settings=Settings(tools=[use], nodes={"own type": fail}, model=model)
    ) as client:
        task, shown = await everything_about(client, canvas)
    assert "cannot use" in task.error["message"]
    assert KEY not in shown


async def test_what_looks_like_a_stored_object_stays_data():
    tagged = Codec().encode(SecretStr("text"))
    async with served(asking) as client:
        task, _ = await everything_about(client, ECHO, x=tagged)
        assert task.result == {"x": tagged}
        task = await client.service.wait(await client.service.run("asking", {"item": "tea"}))
        answers = {task.pending[0]["id"]: {"value": Codec().encode(2**70)}}
        refused = await client.post(f"/tasks/{task.id}/resume", json={"answers": answers})
        assert "got dict" in refused.json()["message"]
