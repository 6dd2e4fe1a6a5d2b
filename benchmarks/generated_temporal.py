"""The Temporal target on the development server: a step beside hand-written code, and scaling out.

It needs `temporal` on PATH, and two idle cores.
"""

import asyncio
import os
import sys
import tempfile
import time
import uuid
from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel
from temporalio import activity, workflow
from temporalio.worker import Worker

from benchmarks.timing import race, table
from flowc import END, UNBOUNDED, Flow, Map, compile_flow
from flowc_temporal.runtime import WORKER_OPTIONS, connect

STEPS, ITEMS, ROUNDS = 200, 48, 12_000_000


class Count(BaseModel):
    n: int = 0


async def add(state):
    return {"n": state.n + 1}


loop = Flow("loop", Count)
loop.node("add", add)
loop.route("add", lambda s: "add" if s.n < STEPS else END, ["add", END], max_loops=UNBOUNDED)


@activity.defn
async def add_by_hand(state: dict) -> dict:
    return {"n": state["n"] + 1}


@workflow.defn(sandboxed=False)
class LoopByHand:
    @workflow.run
    async def run(self) -> dict:
        state = {"n": 0}
        while state["n"] < STEPS:
            state |= await workflow.execute_activity(
                add_by_hand, state, start_to_close_timeout=timedelta(minutes=1)
            )
        return state


class Sums(BaseModel):
    seeds: list[int] = []
    rounds: int = ROUNDS
    sums: list[int] = []


def crunch(seed, state, ctx):
    total = seed
    for n in range(state.rounds):
        total += n
    return total


crunching = Flow("crunching", Sums)
crunching.node("crunch", Map("seeds", crunch, into="sums", concurrency=ITEMS))
crunching.edge("crunch", END)


async def steps():
    client, runner = await connect(), compile_flow(loop, "temporal")
    module, queue = runner.module, runner.module.TASK_QUEUE

    async def by_hand():
        started = client.execute_workflow(LoopByHand.run, id=uuid.uuid4().hex, task_queue="hand")
        return (await started)["n"]

    async def generated():
        started = client.execute_workflow("loop", {}, id=uuid.uuid4().hex, task_queue=queue)
        return (await started)["state"]["n"]

    async def through_runner():
        return (await runner.run()).state.n

    ours = {"workflows": [module.Workflow], "activities": module.Activities().all()}
    async with (
        Worker(client, task_queue="hand", workflows=[LoopByHand], activities=[add_by_hand]),
        Worker(client, task_queue=queue, **ours, **WORKER_OPTIONS),
    ):
        jobs = {"hand-written": by_hand, "generated": generated, "runner": through_runner}
        best = await race(jobs, STEPS, rounds=3, clock=time.perf_counter)
    rows = [[name, 1000 * t / STEPS, t / best["hand-written"]] for name, t in best.items()]
    table([f"A loop of {STEPS} steps", "ms a step", "Times hand-written"], rows)


async def scaling(server, workers):
    runner, seconds = compile_flow(crunching, "temporal", workers="outside"), {}
    seeds = list(range(ITEMS))

    async def run():
        return (await runner.run({"seeds": seeds})).state.sums

    expected = [seed + ROUNDS * (ROUNDS - 1) // 2 for seed in seeds]
    flow = f"{__file__}:crunching"
    with workers(server, flow, 1):
        seconds |= await race({1: run}, expected, rounds=2, clock=time.perf_counter)
        with workers(server, flow, 1):
            await asyncio.sleep(1)  # until it polls
            seconds |= await race({2: run}, expected, rounds=2, clock=time.perf_counter)
    rows = [[count, took, seconds[1] / took] for count, took in seconds.items()]
    table([f"Workers, for {ITEMS} CPU-bound items", "Seconds", "Speed-up"], rows)


def main():
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from support.temporal import TemporalServer, workers

    with tempfile.TemporaryDirectory() as folder, TemporalServer(folder) as server:
        os.environ.update(server.env)
        asyncio.run(steps())
        print()
        asyncio.run(scaling(server, workers))


if __name__ == "__main__":
    main()
