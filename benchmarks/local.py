"""The local runner beside its peers, in memory: CPU microseconds a node, best of five."""

import asyncio
import gc

from benchmarks.peers import (
    message,
    on_agent_framework,
    on_burr,
    on_flowc,
    on_langgraph,
    on_pydantic_graph,
)
from benchmarks.timing import race, table

RUNNERS = {
    "flowc": on_flowc,
    "Burr": on_burr,
    "pydantic-graph": on_pydantic_graph,
    "Agent Framework": on_agent_framework,
    "LangGraph": on_langgraph,
}
WORKLOADS = [  # title, shape, size, runs in a batch, result
    ("Chain of 100", "chain", 100, 5, 100),
    ("Loop of 1,000", "loop", 1000, 1, 1000),
    ("100 wide", "wide", 100, 3, list(range(100))),
    ("Map of 1,000", "map", 1000, 1, list(range(1000))),
    ("List growing to 2,000", "grow", 2000, 1, [message(i) for i in range(2000)]),
    ("Three-node runs", "chain", 3, 200, 3),
]


async def rows():
    gc.freeze()  # or each collection would scan every peer's modules
    for title, shape, size, batch, expected in WORKLOADS:
        jobs = {
            name: getattr(on, shape)(size) for name, on in RUNNERS.items() if hasattr(on, shape)
        }
        best = await race(jobs, expected, batch=batch)
        lead = min(seconds for name, seconds in best.items() if name != "flowc") / best["flowc"]
        cells = [best[name] / size * 1e6 if name in best else "none" for name in RUNNERS]
        yield [title, *cells, f"{lead:.1f}x"]


async def measure():
    table(["CPU µs a node", *RUNNERS, "Lead over the fastest"], [row async for row in rows()])


def main():
    asyncio.run(measure())


if __name__ == "__main__":
    main()
