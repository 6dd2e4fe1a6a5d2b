"""MCP tools, against a real server process."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from pydantic import SecretStr, create_model
from support.chat import runner_of

from flowc import (
    Agent,
    Approve,
    Call,
    Executor,
    FlowError,
    MCPServer,
    MCPToolError,
    ResumeError,
    ScriptedModel,
    TimedOut,
    ToolRequest,
    UsageError,
)

COMMAND = [sys.executable, str(Path(__file__).with_name("shop_server.py"))]


@pytest.fixture(scope="module")
def shop():
    server = MCPServer(COMMAND, confirm=["refund", "pay"], env={"SHOP_KEY": SecretStr("given")})
    yield server
    server.close()


async def call(server, tool, /, **arguments):
    return await Executor().run_spec(server.tool(tool), arguments)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


async def test_a_tool_in_a_call_node(shop):
    node = Call(shop.tool("add"), args={"a": 1, "b": 2}, into="score")
    assert (await runner_of(node).run()).state.score == 3


async def test_calls_at_once_share_one_process(shop):
    found = await asyncio.gather(*(call(shop, "about") for _ in range(20)))
    assert found == [{"pid": found[0]["pid"], "SHOP_KEY": "given"}] * 20


async def test_an_object_goes_and_comes_back_whole(shop):
    data = create_model("Data", result=(SecretStr, ...))(result="hidden")
    assert await call(shop, "echo", data=data) == {"result": "hidden"}


@dataclass
class Login:
    key: SecretStr
    more: frozenset[SecretStr]


async def test_secrets_in_any_container_reach_the_server(shop):
    login = Login(SecretStr("one"), frozenset([SecretStr("two")]))
    assert await call(shop, "echo", data=login) == {"key": "one", "more": ["two"]}


async def test_an_approval_shows_the_servers_defaults_and_checks_edits(shop):
    runner = runner_of(Call(shop.tool("pay"), args={"order": "A"}, into="answer"))
    result = await runner.run()
    (request,) = result.pending
    assert request.payload == {"order": "A", "amount": 500}
    for edit, why in [({"amount": "lots"}, "integer"), ({"amuont": 5}, "Did you mean 'amount'")]:
        with pytest.raises(ResumeError, match=why):
            await runner.resume(result.run_id, {request.id: Approve(edit=edit)})
    result = await runner.resume(result.run_id, {request.id: Approve(edit={"amount": 5})})
    assert result.state.answer == "5 for A"


async def test_a_canceled_call_that_finishes_is_not_made_again(shop, tmp_path):
    runner = runner_of(Call(shop.tool("ship"), args={"order": str(tmp_path / "A")}, into="answer"))
    async for event in runner.stream():
        if event.type == "progress":
            assert event.data == "Signed in with **********"
            await runner.cancel(event.run_id)
    (tmp_path / "A").touch()
    result = await runner.resume(event.run_id)
    assert (result.state.answer, [entry.outcome for entry in result.ledger]) == ("shipped", ["ok"])
    assert await call(shop, "shipments") == [f"{result.run_id}:{result.ledger[0].call_id}"]


async def test_a_call_that_timed_out_is_not_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr("flowc.mcp.session.LINGER", 0)
    async with MCPServer(COMMAND) as server:
        await server.describe()
        server.timeout = 0.5
        ship, first, second = server.tool("ship"), tmp_path / "A", tmp_path / "B"
        runner, never = (
            runner_of(Call(ship, args={"order": str(order)}, into="answer"))
            for order in (first, second)
        )
        for each in (runner, never):
            with pytest.raises(FlowError) as caught:
                await each.run(run_id="r")
            assert isinstance(caught.value.__cause__, TimedOut)
        first.touch()
        ship.timeout = server.timeout = 60
        assert (await runner.resume("r")).state.answer == "shipped"
        assert len(await call(server, "shipments")) == 2
    with pytest.raises(FlowError, match=r"(?s)connection ended before its result came.*rerun"):
        await never.resume("r")


async def test_a_result_that_breaks_its_own_schema_is_still_the_result():
    async with MCPServer([sys.executable, "-c", MISTYPED]) as server:
        assert await call(server, "count") == {"n": "many"}


MISTYPED = """
import json, sys
schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
results = {
    "initialize": {"capabilities": {"tools": {}}, "protocolVersion": "2025-06-18",
                   "serverInfo": {"name": "mistyped", "version": "1"}},
    "tools/list": {"tools": [{"name": "count", "inputSchema": schema, "outputSchema": schema}]},
    "tools/call": {"content": [], "structuredContent": {"n": "many"}},
}
for message in map(json.loads, sys.stdin):
    if "id" in message:
        result, error = results.get(message["method"]), {"code": -32601, "message": "Unknown"}
        reply = {"result": result} if result else {"error": error}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
"""


async def test_errors_name_their_cause(shop):
    with pytest.raises(MCPToolError, match="Out of stock"):
        await call(shop, "fail")
    with pytest.raises(UsageError, match="Did you mean 'add'"):
        await call(shop, "ad")


def test_an_agent_keeps_its_session_across_a_pause_and_event_loops(shop):
    first, second = (ToolRequest("refund", {"order": order}) for order in "AB")
    model = ScriptedModel([[first, ToolRequest("fail")], second, "Done"])
    runner = runner_of(Agent(model, "Go", tools=[shop], into="answer"))
    result = runner.run_sync()
    for _ in range(2):
        result = runner.resume_sync(result.run_id, {result.pending[0].id: Approve()})
    assert result.state.answer == "Done"
    one, failed, two = (m["content"] for m in model.requests[2].messages if m["role"] == "tool")
    assert (one, two) == ('["A"]', '["A", "B"]') and "Out of stock" in failed


async def test_an_agent_is_shown_a_single_tools_schema(shop):
    model = ScriptedModel([ToolRequest("add", {"a": 2, "b": 2}), "Four"])
    await runner_of(Agent(model, "Go", tools=[shop.tool("add")], into="answer")).run()
    [shown] = model.requests[0].tools
    assert shown["description"] == "Adds two numbers."
    assert shown["parameters"]["required"] == ["a", "b"]
    assert model.requests[1].messages[-1]["content"] == "4"


async def test_progress_streams_and_a_canceled_call_leaves_the_session_whole(shop):
    runner = runner_of(Call(shop.tool("hang")))
    async for event in runner.stream():
        if event.type == "progress":
            assert (event.data, event.path) == ("Halfway", "ask")
            await runner.cancel(event.run_id)
    assert event.type == "run.canceled"
    assert await call(shop, "add", a=1, b=1) == 2


async def test_a_dead_server_is_started_again_and_close_ends_it(monkeypatch):
    async with MCPServer(COMMAND) as server:
        with pytest.raises(MCPToolError, match="failed in 'die'"):
            await call(server, "die")
        pid = (await call(server, "about"))["pid"]
        os.kill(pid, 9)  # between calls, as in a long pause
        monkeypatch.setattr("flowc.mcp.session.CHECK_AFTER", 0)
        pid = (await call(server, "about"))["pid"]
        assert is_running(pid)
    assert not is_running(pid)


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"], ids=["exit", "killed"])
def test_no_process_outlives_the_program(ending):
    code = (
        "import asyncio, os, flowc\n"
        f"server = flowc.MCPServer({COMMAND!r})\n"
        "about = asyncio.run(flowc.Executor().run_spec(server.tool('about')))\n"
        f"print(about['pid'], 'SHOP_PRIVATE' in about, flush=True)\n{ending}"
    )
    env = os.environ | {"SHOP_PRIVATE": "ours"}
    ended = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    pid, inherited = ended.stdout.split()
    assert (inherited, ended.stderr) == ("False", "")
    while is_running(pid):
        time.sleep(0.02)


@pytest.mark.parametrize(
    "command", [["no-such-mcp-server"], [sys.executable, "-c", "pass"], ""], ids=str
)
async def test_a_server_that_does_not_start(command):
    with pytest.raises(MCPToolError, match="did not connect"):
        await call(MCPServer(command), "add")


async def test_the_timeout_bounds_the_handshake_with_a_hung_server():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}/mcp"
        for hung in (address, [sys.executable, "-c", "import sys; sys.stdin.read()"]):
            with pytest.raises(MCPToolError, match=r"did not connect .*no answer in 0\.2 s"):
                await call(MCPServer(hung, timeout=0.2), "add")


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        number, port = listener.fileno(), listener.getsockname()[1]
        process = subprocess.Popen([*COMMAND, str(number)], pass_fds=[number])
    yield f"http://127.0.0.1:{port}/mcp"
    process.kill()
    process.wait()


async def test_over_http_with_headers_a_prefix_and_a_choice_of_tools(url):
    model = ScriptedModel([ToolRequest("shop_header", {"name": "x-team"}), "Blue"])
    options = {"headers": {"X-Team": "blue"}, "include": ["header"], "prefix": "shop_"}
    async with MCPServer(url, **options) as server:
        await runner_of(Agent(model, "Go", tools=[server], into="answer")).run()
    assert [tool["name"] for tool in model.requests[0].tools] == ["shop_header"]
    assert model.requests[1].messages[-1]["content"] == "blue"


async def test_a_misspelt_confirm_lets_nothing_run(url):
    with pytest.raises(UsageError, match="Did you mean 'refund'"):
        await call(MCPServer(url, confirm=["refunds"]), "refund", order="A")


def test_a_forked_child_starts_a_server_of_its_own():
    code = (
        "import asyncio, os, flowc\n"
        f"server = flowc.MCPServer({COMMAND!r})\n"
        "about = lambda: asyncio.run(flowc.Executor().run_spec(server.tool('about')))['pid']\n"
        "first = about()\n"
        "if os.fork():\n"
        "    os.wait()\n"
        "print(about() == first)"
    )
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ended.stdout.split() == ["False", "True"], ended.stderr
