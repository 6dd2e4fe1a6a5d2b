"""Workers in processes of their own, which are killed as the run goes on, as is the server."""

import asyncio
import json
import os
import subprocess
import sys
from collections import Counter

import pytest
from support import cluster_flows
from support.cluster_flows import marks
from support.temporal import TemporalServer, until, workers

from flowc import compile_flow

FILE = cluster_flows.__file__
SQUARES = [n * n for n in range(30)]
LOG = ["[10000, 10201, 12100] with the worker's deps", f"sum {sum(SQUARES)}"]


def started(folder):
    return Counter(name for name, _ in marks(folder))


async def held_at(folder, numbers):
    """Returns once these calls are in flight, and those before them have been heartbeated."""
    await until(lambda: all(f"square-{n}" in started(folder) for n in numbers))
    for _ in range(100):
        await asyncio.sleep(0.01)


async def test_a_killed_worker_and_a_restarted_server_cost_only_work_in_flight(
    tmp_path, monkeypatch
):
    for tens in (1, 2, 11):
        (tmp_path / f"hold-{tens}").touch()
    first, second = [*range(10, 18), 110], range(20, 28)
    with TemporalServer(tmp_path, durable=True) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        with workers(server, f"{FILE}:squares", 3) as processes:
            runner = compile_flow(cluster_flows.squares, "temporal", workers="outside")
            running = asyncio.create_task(runner.run({"folder": str(tmp_path)}))
            await held_at(tmp_path, first)
            places = dict(marks(tmp_path))
            victim = next(p for p in processes if p.pid == places["square-110"])
            victim.kill()
            lost = {f"square-{n}" for n in first if places[f"square-{n}"] == victim.pid}
            await until(lambda: all(started(tmp_path)[name] == 2 for name in lost))
            (tmp_path / "hold-1").unlink()
            (tmp_path / "hold-11").unlink()

            await held_at(tmp_path, second)
            assert {name for name, count in started(tmp_path).items() if count > 1} == lost
            server.kill()
            (tmp_path / "hold-2").unlink()
            await asyncio.to_thread(server.start)
            result = await running

    assert (result.state.squares, result.state.log) == (SQUARES, LOG)
    assert len(result.ledger) == 33
    repeated = {name for name, count in started(tmp_path).items() if count > 1}
    assert repeated <= lost | {f"square-{n}" for n in second}


async def test_a_worker_that_dies_while_its_items_are_being_cancelled(temporal, tmp_path):
    (tmp_path / "hold-item").touch()
    runner = compile_flow(cluster_flows.timed, "temporal", workers="outside")
    with workers(temporal, f"{FILE}:timed", 1):
        running = asyncio.create_task(runner.run({"folder": str(tmp_path), "items": [2, 3]}))
        await until(lambda: {"cancelled-2", "cancelled-3"} <= started(tmp_path).keys())
    (tmp_path / "hold-item").unlink()
    with workers(temporal, f"{FILE}:timed", 1):
        result = await running
    assert (result.state.squares, len(result.ledger)) == ([4, 9], 2)
    assert [started(tmp_path)[f"square-{n}"] for n in (2, 3)] == [1, 1]


async def test_tasks_items_and_sub_flow_nodes_spread_and_limits_hold(temporal, tmp_path):
    with workers(temporal, f"{FILE}:wide", 2) as processes:
        runner = compile_flow(cluster_flows.wide, "temporal", workers="outside")
        for attempt in range(10):  # Temporal picks the worker, and one may not be polling yet
            (folder := tmp_path / str(attempt)).mkdir()
            state = (await runner.run({"folder": str(folder)})).state
            assert set(started(folder).values()) == {1}
            assert state.results[-1].output == sum(range(12))
            assert sorted(state.log) == sorted(f"side-{n}" for n in range(12))
            assert (state.charged, len(state.refused)) == (["charged"] * 3, 9)
            assert sum(name.startswith("charge") for name in started(folder)) == 3
            used = [
                {pid for name, pid in marks(folder) if name.startswith(kind)}
                for kind in ("task", "side")
            ]
            if used == [{process.pid for process in processes}] * 2:
                return
    pytest.fail(f"The work went to {used}")


async def test_a_run_goes_on_when_its_command_is_killed_and_resume_joins_it(temporal, tmp_path):
    (tmp_path / "hold-1").touch()
    env = os.environ | {"FLOWC_TEMPORAL_WORKERS": "outside"}
    flowc, flow = [sys.executable, "-m", "flowc"], f"{FILE}:squares"
    input = json.dumps({"folder": str(tmp_path)})
    with workers(temporal, flow, 1) as [worker]:
        run = [*flowc, "run", flow, "--target=temporal", "--run-id=r1", "--input", input]
        with subprocess.Popen(run, cwd=tmp_path, env=env) as command:
            try:
                await held_at(tmp_path, range(10, 18))
            finally:
                command.kill()
        resume = [*flowc, "resume", flow, "r1", "--json"]
        with subprocess.Popen(resume, cwd=tmp_path, env=env, stdout=subprocess.PIPE) as command:
            (tmp_path / "hold-1").unlink()
            result = json.load(command.stdout)
        worker.terminate()
        assert worker.wait(60) == 0
    assert (result["status"], result["state"]["log"]) == ("done", LOG)
    assert set(started(tmp_path).values()) == {1}


async def test_the_generated_worker_serves_a_plain_client(temporal, tmp_path):
    compile = ["compile", f"{FILE}:squares", "--target=temporal", f"--out={tmp_path / 'out'}"]
    subprocess.run([sys.executable, "-m", "flowc", *compile], check=True)
    runner = compile_flow(cluster_flows.squares, "temporal")
    with subprocess.Popen([sys.executable, tmp_path / "out/worker.py"], cwd="/") as worker:
        try:
            result = await (await runner.client()).execute_workflow(
                "squares", {"folder": str(tmp_path)}, id="a1", task_queue=runner.module.TASK_QUEUE
            )
        finally:
            worker.terminate()
    assert (result["run_id"], result["state"]["squares"], worker.returncode) == ("a1", SQUARES, 0)
