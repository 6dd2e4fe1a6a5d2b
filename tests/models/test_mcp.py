"""MCP tools, against a real server process."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from pydantic import SecretStr, create_model
from support.chat import runner_of

from flowc import (
    Agent,
    Approve,
    Call,
    Executor,
    MCPServer,
    MCPToolError,
    ScriptedModel,
    ToolRequest,
    UsageError,
)

COMMAND = [sys.executable, str(Path(__file__).with_name("shop_server.py"))]


@pytest.fixture(scope="module")
def shop():
    server = MCPServer(COMMAND, confirm=["refund"], env={"SHOP_KEY": SecretStr("given")})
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
        monkeypatch.setattr("flowc.mcp.CHECK_AFTER", 0)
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
