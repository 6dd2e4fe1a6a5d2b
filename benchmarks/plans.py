"""The plan executor: a plan's time against its critical path, and the cost of each task."""

import asyncio
import gc
import random
import tempfile
import time
from pathlib import Path

from flowc import Flow, FlowRunner, PlanState, Task, add_plan_executor

WIDTH = 20  # tasks in each layer
REPEATS = 3


def layered_plan(size, rng):
    """Each task needs one or two of the layer before. Its input is its duration in seconds."""
    tasks = []
    for index in range(size):
        start = index - index % WIDTH
        needs = rng.sample(tasks[start - WIDTH : start], rng.randint(1, 2)) if start else []
        seconds = rng.uniform(0.2, 0.4) if rng.random() < 0.15 else rng.uniform(0.01, 0.08)
        tasks.append(Task(f"t{index}", "work", seconds, [task.id for task in needs]))
    return tasks


def finish_times(tasks):
    ends = {}
    for task in tasks:
        ends[task.id] = task.input + max((ends[id] for id in task.prerequisites), default=0)
    return ends


async def instant(task, state, ctx):
    return task.input + max((result.output for result in state.results), default=0)


async def sleeping(task, state, ctx):
    await asyncio.sleep(task.input)
    return await instant(task, state, ctx)


async def dispatch(tasks, handler, store=None):
    """The seconds that a run of the plan takes."""
    flow = Flow("plan", PlanState)
    add_plan_executor(flow, {"work": handler}, max_fanout=200)
    async with FlowRunner(flow, store=store) as runner:
        gc.collect()
        started = time.perf_counter()
        result = await runner.run({"tasks": tasks})
        seconds = time.perf_counter() - started
    outputs = [(each.task_id, each.output) for each in result.state.results]
    assert outputs == list(finish_times(tasks).items())
    return seconds


async def wave_by_wave(tasks):
    """The baseline, with no framework at all: start all that can run, and wait for all of it."""
    started, done = time.perf_counter(), set()
    while wave := [t for t in tasks if t.id not in done and done.issuperset(t.prerequisites)]:
        await asyncio.gather(*(asyncio.sleep(task.input) for task in wave))
        done.update(task.id for task in wave)
    assert len(done) == len(tasks)
    return time.perf_counter() - started


async def measure(folder):
    print("| 200 uneven tasks | Critical path | flowc | Wave by wave |\n|---|---|---|---|")
    for seed in range(REPEATS):
        tasks = layered_plan(200, random.Random(seed))
        path = max(finish_times(tasks).values())
        times = [await dispatch(tasks, sleeping), await wave_by_wave(tasks)]
        cells = " | ".join(f"{seconds:.2f} s ({seconds / path:.2f}x)" for seconds in times)
        print(f"| plan {seed + 1} | {path:.2f} s | {cells} |")
    print("\n| Cost of a task | 1,000 tasks | 10,000 tasks | Ratio |\n|---|---|---|---|")
    plans = [layered_plan(size, random.Random(size)) for size in (1_000, 10_000)]
    for label, store in (("in memory", None), ("on SQLite", folder / "runs.db")):
        small, large = [
            min([await dispatch(tasks, instant, store) for _ in range(REPEATS)]) / len(tasks) * 1e6
            for tasks in plans
        ]
        print(f"| {label} | {small:.0f} µs | {large:.0f} µs | {large / small:.2f}x |")


def main():
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder)))


if __name__ == "__main__":
    main()
