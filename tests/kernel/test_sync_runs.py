"""`run_sync` and `resume_sync` keep one event loop for each runner."""

import asyncio
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest
from pydantic import BaseModel
from support.flows import chain

from flowc import Approve, FlowRunner, compile_flow


class State(BaseModel):
    n: int = 0


class KeptAlive(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture
def client():
    with ThreadingHTTPServer(("127.0.0.1", 0), KeptAlive) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield httpx2.AsyncClient(base_url=f"http://127.0.0.1:{server.server_port}", trust_env=False)
        server.shutdown()


async def fetch(state, ctx):
    return {"n": (await ctx.deps.get("/")).status_code}


@pytest.mark.parametrize("target", ["local", "langgraph", "adk", "temporal"])
def test_an_async_client_in_deps_serves_every_call(client, target, request):
    if target == "temporal":
        request.getfixturevalue("temporal")
    runner = compile_flow(chain(State, fetch, fetch, pause=True), target, deps=client)
    for _ in range(2):
        result = runner.run_sync()
        while result.pending:
            result = runner.resume_sync(result.run_id, {result.pending[0].id: Approve()})
        assert result.state.n == 200


def test_so_it_does_under_langgraphs_own_invoke(client):
    graph = compile_flow(chain(State, fetch), "langgraph").module.build(deps=client)
    assert [graph.invoke({})["n"] for _ in range(3)] == [200] * 3


def test_threads_share_the_loop_and_their_runs_overlap():
    loops, everyone = set(), asyncio.Barrier(4)

    async def meet(state):
        loops.add(asyncio.get_running_loop())
        await asyncio.wait_for(everyone.wait(), 60)

    runner = FlowRunner(chain(State, meet))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: runner.run_sync({"n": n}).state.n, range(4)))
    assert (results, len(loops)) == ([0, 1, 2, 3], 1)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_node_may_call_its_own_runner(is_async):
    def count_down(state):
        return {"n": state.n and runner.run_sync({"n": state.n - 1}).state.n + 10}

    async def count_down_on_the_loop(state):
        return count_down(state)

    runner = FlowRunner(chain(State, count_down_on_the_loop if is_async else count_down))
    assert runner.run_sync({"n": 2}).state.n == 20


def test_ctrl_c_cancels_the_run_and_leaves_the_runner_usable():
    entered = []

    async def work(state):
        entered.append(asyncio.get_running_loop())
        if len(entered) == 1:
            os.kill(os.getpid(), signal.SIGINT)
            await asyncio.Event().wait()

    runner = FlowRunner(chain(State, work))
    with pytest.raises(KeyboardInterrupt):
        runner.run_sync(run_id="r")
    assert asyncio.run(runner.get("r")).status == "canceled"
    assert runner.resume_sync("r").status == "done"
    assert entered[0] is entered[1]
