"""What a parity check costs beside plain runs of the same flow on the same targets."""

import asyncio
import tempfile
import time
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

from flowc import END, UNBOUNDED, Flow, Map, Merge, compile_flow, tool
from flowc_parity import Scenario, check
from flowc_parity.selection import select_targets


class State(BaseModel):
    size: int
    results: Annotated[list[int], Merge.append] = []


@tool
async def double(item: int) -> int:
    return 2 * item


async def one_more(state, ctx):
    return {"results": await ctx.call(double, item=len(state.results))}


def wide():
    flow = Flow("wide", State)
    flow.node("all", Map(lambda s: list(range(s.size)), double, into="results"))
    flow.edge("all", END)
    return flow


def long():
    flow = Flow("long", State)
    flow.node("one", one_more)
    exits = {True: "one", False: END}
    flow.route("one", lambda s: len(s.results) < s.size, exits, max_loops=UNBOUNDED)
    return flow


async def timed(work):
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def plain_runs(flow, size, targets):
    for target in targets:
        async with compile_flow(flow, target) as runner:
            assert (await runner.run({"size": size})).state.results == list(range(0, 2 * size, 2))


async def checked(scenario, **options):
    verdict = await check(scenario, **options)
    assert verdict.passed, verdict.findings


async def measure(folder):
    targets = select_targets().names
    await plain_runs(wide(), 1, targets)  # imports the engines
    print(f"On {', '.join(targets)}.\n")
    print("| Flow | Plain runs (s) | Record (s) | Replay (s) | Replay / plain |")
    print("|---|--:|--:|--:|--:|")
    workloads = [("Map", wide, (100, 1_000, 10_000)), ("Loop", long, (10, 100, 1_000))]
    for name, make, sizes in workloads:
        for size in sizes:
            scenario = Scenario(
                flow=make(),
                input={"size": size},
                recording=folder / f"{name}-{size}.json",
                expect={"state": {"results": list(range(0, 2 * size, 2))}},
            )
            plain = await timed(plain_runs(make(), size, targets))
            record = await timed(checked(scenario, record=True))
            replay = await timed(checked(scenario))
            figures = f"{plain:.2f} | {record:.2f} | {replay:.2f} | {replay / plain:.1f}"
            print(f"| {name}, {size:,} calls | {figures} |", flush=True)


def main():
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder)))


if __name__ == "__main__":
    main()
