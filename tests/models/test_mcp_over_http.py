"""MCP tools, against a scripted server that misbehaves as real ones do."""

import asyncio
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.chat import runner_of

from flowc import Agent, Executor, MCPServer, MCPToolError, ScriptedModel, ToolRequest

RESULTS = {
    "big": {"content": [{"type": "text", "text": "x" * 2**21}]},
    "shot": {"content": [{"type": "image", "mimeType": "image/png", "data": "AAAA"}]},
    "decline": {"content": [], "structuredContent": {"code": "DECLINED"}, "isError": True},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(405)

    def do_DELETE(self):
        self.reply(200)

    def do_POST(self):
        server = self.server
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method, session = message["method"], self.headers["mcp-session-id"]
        if method == "initialize":
            server.sessions.add(session := uuid.uuid4().hex)
            about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "x", "version": "1"}}
            return self.result(message, about | {"capabilities": {"tools": {}}}, session)
        if session not in server.sessions:
            return self.reply(404 if session else 400)
        if "id" not in message:
            return self.reply(202)
        if method == "tools/list":
            listed = [{"name": name, "inputSchema": {"type": "object"}} for name in server.tools]
            return self.result(message, {"tools": listed}, session)
        server.calls.append(name := message["params"]["name"])
        if name == "drop":
            return None
        if name == "slow":
            server.go.wait(60)
        echo = {"content": [], "structuredContent": message["params"].get("arguments")}
        return self.result(message, RESULTS.get(name, echo), session)

    def result(self, message, result, session):
        answer = json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result})
        self.reply(200, f"data: {answer}\n\n", {"mcp-session-id": session})

    def reply(self, status, body="", headers=()):
        self.send_response(status)
        standard = {"Content-Type": "text/event-stream", "Content-Length": len(body)}
        for name, value in (standard | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def remote():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as remote:
        remote.sessions, remote.calls, remote.go = set(), [], threading.Event()
        remote.tools = ["echo", "slow", "drop", *RESULTS]
        threading.Thread(target=remote.serve_forever, args=[0.01], daemon=True).start()
        yield remote
        remote.go.set()
        remote.shutdown()


@pytest.fixture
async def server(remote):
    async with MCPServer(f"http://127.0.0.1:{remote.server_port}/mcp") as server:
        yield server


async def call(server, name, /, **arguments):
    return await Executor().run_spec(server.tool(name), arguments)


async def test_a_dropped_request_leaves_other_calls_alone(server, remote, monkeypatch):
    monkeypatch.setattr("flowc.mcp.session.LINGER", 0)
    slow = asyncio.create_task(call(server, "slow", n=1))
    while not remote.calls:
        await asyncio.sleep(0.01)
    with pytest.raises(MCPToolError):
        await call(server, "drop")
    assert await call(server, "echo", n=2) == {"n": 2}
    remote.go.set()
    assert (await slow, remote.calls) == ({"n": 1}, ["slow", "drop", "echo"])


async def test_a_session_that_has_expired_is_opened_again(server, remote):
    await call(server, "echo", n=1)
    remote.sessions.clear()
    both = await asyncio.gather(call(server, "echo", n=2), call(server, "echo", n=3))
    assert (both, len(remote.calls), len(remote.sessions)) == ([{"n": 2}, {"n": 3}], 3, 1)


async def test_a_tool_that_the_server_has_gained(server, remote):
    await call(server, "echo", n=1)
    remote.tools.append("new")
    assert await call(server, "new", n=2) == {"n": 2}


async def test_large_results_any_argument_names_and_errors_as_data(server):
    assert len(await call(server, "big")) == 2**21
    assert await call(server, "echo", ctx=1, self=2, tool=3) == {"ctx": 1, "self": 2, "tool": 3}
    with pytest.raises(MCPToolError, match="DECLINED"):
        await call(server, "decline")


async def test_an_agent_gets_whole_schemas_and_images_as_images(server):
    model = ScriptedModel([[ToolRequest("shot"), ToolRequest("echo", {"ctx": 1})], "Done"])
    await runner_of(Agent(model, "Go", tools=[server], into="answer")).run()
    request = model.requests[1]
    assert request.tools[0]["parameters"] == {"type": "object", "properties": {}}
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    assert [message["content"] for message in request.messages[2:]] == [[picture], '{"ctx": 1}']
