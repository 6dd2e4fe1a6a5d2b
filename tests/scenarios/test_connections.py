"""A connection that a node uses by itself would be repeated on each target, so it is refused."""

import asyncio
import socket
import ssl
import subprocess
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx2
import pytest
from pydantic import BaseModel
from support import program

from flowc import END, Approve, Executor, Flow, Map, SubFlow, Tool
from flowc_parity import Scenario, check


@contextmanager
def serving(tls=None):
    """A loopback server that keeps connections alive. It notes each request's client port."""
    ports = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            ports.append(self.client_address[1])
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"localhost:{server.server_port}"
        url = f"http{'s' * bool(tls)}://{address}"
        try:
            yield SimpleNamespace(port=server.server_port, address=address, url=url, ports=ports)
        finally:
            server.shutdown()


@pytest.fixture
def server():
    with serving() as server:
        yield server


class State(BaseModel):
    items: list[int] = [1, 2]
    out: list[None] = []


def flow_of(action, name="f", **options):
    flow = Flow(name, State)
    flow.node("work", action, **options)
    flow.edge("work", END)
    return flow


def routed(choose):
    flow = Flow("f", State)
    flow.node("work", lambda s: None)
    flow.route("work", lambda s: choose() or END, [END])
    return flow


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url):
        pass


async def get_async(url):
    async with httpx2.AsyncClient(trust_env=False) as client:
        await client.get(url)


def quietly(url, after=0.0):
    time.sleep(after)
    with suppress(Exception):
        get(url)


def in_a_pool(url):
    with ThreadPoolExecutor() as pool:
        pool.submit(get, url).result()


def awaiting(work):
    async def node(state, ctx):
        await work(ctx)

    return flow_of(node)


async def leave_a_task(url, tasks=set()):  # noqa: B006
    async def later():
        await asyncio.sleep(0.05)
        quietly(url)

    tasks.add(asyncio.create_task(later()))


def sub_flow(action, output=lambda s: {}):
    return SubFlow(flow_of(action, "inner"), input=lambda s: {}, output=output)


def as_a_tool(url):
    inner = SubFlow(flow_of(lambda s: get(url), "inner")).as_tool()
    return awaiting(lambda ctx: ctx.call(inner))


#: A flow that connects to the URL, and the path that the finding must name.
HIDDEN = {
    "sync node": (lambda url: flow_of(lambda s: get(url), retries=2), "work"),
    "async node": (lambda url: awaiting(lambda ctx: get_async(url)), "work"),
    "caught": (lambda url: flow_of(lambda s: quietly(url)), "work"),
    "route": (lambda url: routed(lambda: get(url)), "work"),
    "map worker": (lambda url: flow_of(Map("items", lambda n: get(url), into="out")), "work"),
    "thread pool": (lambda url: flow_of(lambda s: in_a_pool(url)), "work"),
    "own event loop": (lambda url: flow_of(lambda s: asyncio.run(get_async(url))), "work"),
    "thread left running": (
        lambda url: flow_of(lambda s: threading.Thread(target=quietly, args=(url, 0.05)).start()),
        "work",
    ),
    "task left running": (lambda url: awaiting(lambda ctx: leave_a_task(url)), "work"),
    "sub-flow": (lambda url: flow_of(sub_flow(lambda s: get(url))), "work/work"),
    "after a sub-flow": (
        lambda url: flow_of(sub_flow(lambda s: None, lambda s: get(url))),
        "work",
    ),
    "sub-flow as a tool": (as_a_tool, "work/work"),
}


async def refusal(flow, **keys):
    verdict = await check(Scenario(flow=flow, live="*", **keys), ["langgraph"])
    assert [result.outcome for result in verdict.results] == ["failed", "skipped"]
    (finding,) = verdict.findings
    assert finding.kind == "connection", finding
    return finding


@pytest.mark.parametrize("way", HIDDEN)
async def test_a_hidden_connection_is_refused(server, way):
    build, node = HIDDEN[way]
    finding = await refusal(build(server.url))
    assert (finding.node, f"to {server.address} " in finding.message) == (node, True)
    assert server.ports == []


@pytest.fixture(params=["http", "https"])
def either_server(request, tmp_path):
    tls, pem, key = None, tmp_path / "cert.pem", tmp_path / "key.pem"
    if request.param == "https":
        options = "req -x509 -newkey ed25519 -nodes -subj /CN=localhost".split()  # noqa: SIM905
        command = [program("openssl"), *options, "-keyout", key, "-out", pem]
        subprocess.run(command, check=True, capture_output=True)
        (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem, key)
    with serving(tls) as server:
        server.verify = ssl.create_default_context(cafile=pem if tls else None)
        yield server


@asynccontextmanager
async def pooled(kind, server):
    """A flow whose node uses a connection that is open already."""
    options = {"verify": server.verify, "trust_env": False}
    if kind == "sync":
        with httpx2.Client(**options) as client:
            client.get(server.url)
            yield flow_of(lambda s: client.get(server.url) and None)
    else:
        async with httpx2.AsyncClient(**options) as client:
            await client.get(server.url)
            yield awaiting(lambda ctx: client.get(server.url))


@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_a_pooled_connection_is_refused_unless_it_is_allowed(either_server, kind):
    server = either_server
    async with pooled(kind, server) as flow:
        assert (await check(Scenario(flow=flow, allow=server.address), ["adk"])).passed
        assert server.ports == server.ports[:1] * 3  # so each target did use it again
        assert f":{server.port} " in (await refusal(flow, allow="localhost:1")).message
    assert len(server.ports) == 3


async def test_a_unix_socket(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def connect(state):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect("./db.sock")

    with socket.create_server("db.sock", family=socket.AF_UNIX):
        assert "--allow ./db.sock" in (await refusal(flow_of(connect))).advice
        assert (await check(Scenario(flow=flow_of(connect), allow="./db.sock"), ["adk"])).passed


async def test_what_runs_once_may_connect(server):
    inner = SubFlow(flow_of(lambda s: get(server.url), "inner")).as_tool()

    async def nested(ctx):
        await ctx.call(inner)

    with ThreadPoolExecutor(1) as pool:

        async def work(ctx):
            pool.submit(int).result()  # which starts the thread that the tool then uses
            await ctx.call(Tool(lambda: pool.submit(get, server.url).result(), name="a"))
            await ctx.call(Tool(lambda: get_async(server.url), name="b", confirm=True))
            await ctx.call(Tool(nested))
            await ctx.once("c", lambda: get(server.url))

        port = Executor(approval=lambda request: get(server.url) or Approve())
        scenario = Scenario(flow=awaiting(work), live="*", executor=port)
        assert (await check(scenario, ["langgraph", "adk"], restart=True)).findings == []
    assert len(server.ports) == 5


async def test_no_call_is_made_once_a_node_has_caught_a_refusal(server):
    paid = []

    async def work(ctx):
        quietly(server.url)
        await ctx.call(Tool(lambda: paid.append(1), name="pay"))

    await refusal(awaiting(work))
    assert paid == []


async def test_the_rest_of_the_program_is_left_alone(server):
    before, inside, done = dict(vars(socket.socket)), asyncio.Event(), asyncio.Event()
    flow = awaiting(lambda ctx: inside.set() or done.wait())
    checking = asyncio.create_task(check(Scenario(flow=flow), ["langgraph"]))
    await inside.wait()
    await get_async(server.url)
    done.set()
    assert (await checking).passed
    assert dict(vars(socket.socket)) == before


def test_the_command_names_the_node_the_address_and_the_fix(project, server):
    fetch = f"__import__('httpx2').get({server.url!r}, trust_env=False)"
    project.edit("shop.py", "def tax(order):", f"def tax(order):\n    {fetch}")
    ran = project.flowc("parity", "shop.py", "--target", "adk", "--target", "langgraph")
    assert (ran.code, server.ports, ran.out.count("not run")) == (1, [], 2)
    assert f"At node 'tax': The node connects to {server.address} by itself" in ran.out
    assert "Move it into a tool" in ran.out

    assert project.parity("shop.py", "--allow", server.url).code == 0
    file = project.scenarios("""
        - {name: a, allow: LocalHost, live: quote, expect: {pending: send}}
    """)
    assert (project.parity(file).code, len(server.ports)) == (0, 4)
    wrong = project.parity("shop.py", "--allow", "localhost:http")
    assert (wrong.code, "Give HOST, HOST:PORT" in wrong.err) == (2, True)
