"""FLOWC_TEST_TASKS=1000 gives the long form."""

import asyncio
import os

import httpx2
import pytest
from support import canvases as c
from support.serving import client_of, command, submission

from flowc.stores import open_store

TASKS, CLIENTS = int(os.environ.get("FLOWC_TEST_TASKS", 100)), 50
DOUBLING = c.code("c", "function main({params}) { return {n: params.n * 2} }", n=c.ref("s.n"))
EACH = c.loop(
    "l", "s.items", c.node("v", "variable", {"i": c.ref("l_locals.item")}), i=c.ref("v.i")
)
CANVAS = c.canvas(c.start(), DOUBLING, EACH, c.end(n=c.ref("c.n"), items=c.ref("l.i")))


async def test_every_accepted_task_finishes_after_a_kill(tmp_path):
    accepted, waiting = {}, list(range(TASKS))

    async def submit(client, process, kill_at):
        while waiting:
            n = waiting.pop()
            try:  # each canvas differs a little, so that each must have been stored
                body = submission(CANVAS | {"version": n % 10}, n=n, items=[n, -n])
                got = await client.post("/api/task/run", json=body)
            except httpx2.TransportError:
                assert kill_at
                return waiting.append(n)
            accepted[n] = got.json()["taskID"]
            if len(accepted) == kill_at:
                process.kill()

    async def check(client, n):
        got = (await client.get(f"/tasks/{accepted[n]}/result?wait=50")).json()
        assert got["result"] == {"n": 2 * n, "items": [n, -n]}, got
        report = (await client.get(f"/api/task/report?taskID={accepted[n]}")).json()["reports"]
        assert {id: [s["outputs"] for s in node["snapshots"]] for id, node in report.items()} == {
            "s": [{"n": n, "items": [n, -n]}], "c": [{"n": 2 * n}], "l": [{"i": [n, -n]}],
            "v": [{"i": n}, {"i": -n}], "e": [got["result"]],
        }  # fmt: skip

    for kill_at in (TASKS // 2, None):
        with command(tmp_path) as process:
            async with client_of(process.url) as client:
                await asyncio.gather(*(submit(client, process, kill_at) for _ in range(CLIENTS)))
                for n in () if kill_at else list(accepted):
                    await check(client, n)
        if kill_at:
            store = open_store(tmp_path / ".flowc" / "runs.db")
            ((unfinished,),) = store.read("SELECT count(*) FROM flowc_tasks WHERE ended IS NULL")
            store.close()
            print(f"{len(accepted)} accepted and {unfinished} unfinished at the kill")
            assert unfinished
    assert len(accepted) == TASKS


@pytest.mark.parametrize("target", ["local", "langgraph", "adk"])
async def test_a_killed_python_flow_goes_on_with_its_report_whole(tmp_path, target):
    latch, args = tmp_path / "go", ("support.served_flows:order", "--target", target)
    with command(tmp_path, *args) as process:
        async with client_of(process.url) as client:
            inputs = {"item": "tea", "wait_for": str(latch)}
            id = (await client.post("/flows/order/run", json=inputs)).json()["id"]
            while len((await client.get(f"/tasks/{id}")).json()["executions"]) < 2:
                await asyncio.sleep(0.01)
    latch.touch()
    with command(tmp_path, *args) as process:
        async with client_of(process.url) as client:
            got = (await client.get(f"/tasks/{id}/result?wait=50")).json()
            executions = (await client.get(f"/tasks/{id}")).json()["executions"]
    assert (got["result"]["receipt"], got["result"]["notes"]) == ("tea for 3", ["checked"])
    assert [(each["node"], each["outputs"]) for each in executions] == [
        ("check", {"notes": ["checked"]}), ("price", {"total": 3}),
        ("pay", {"receipt": "tea for 3"}),
    ]  # fmt: skip
