"""The local runner beside its peers on SQLite with full sync: time a step, and the file's size."""

import asyncio
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

from burr.integrations.persisters.b_aiosqlite import AsyncSQLitePersister
from dbos import DBOS
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks.peers import message, on_burr, on_flowc, on_langgraph
from benchmarks.timing import race, table


@asynccontextmanager
async def flowc(shape, size, file):
    yield getattr(on_flowc, shape)(size, file)


@asynccontextmanager
async def langgraph(shape, size, file):
    async with AsyncSqliteSaver.from_conn_string(file) as saver:
        await saver.setup()
        yield getattr(on_langgraph, shape)(size, saver)


@asynccontextmanager
async def burr(shape, size, file):
    persister = await AsyncSQLitePersister.from_values(db_path=file)
    await persister.initialize()
    try:
        yield getattr(on_burr, shape)(size, persister)
    finally:
        await persister.cleanup()


@asynccontextmanager
async def dbos(shape, size, file):
    url = f"sqlite:///{file}"
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})

    @DBOS.step()
    async def step(n):
        return message(n) if shape == "grow" else n + 1

    @DBOS.workflow()
    async def run():
        results = [await step(n) for n in range(size)]
        return results if shape == "grow" else results[-1]

    DBOS.launch()
    try:
        yield run
    finally:
        DBOS.destroy(destroy_registry=True)


RUNNERS = {"flowc": flowc, "DBOS": dbos, "Burr": burr, "LangGraph": langgraph}


async def once(runner, shape, size, expected):
    """Milliseconds a step, and megabytes on disk while the store is still open."""
    with tempfile.TemporaryDirectory() as folder:
        async with runner(shape, size, f"{folder}/runs.db") as job:
            best = await race({"": job}, expected, rounds=1, clock=time.perf_counter)
            stored = sum(path.stat().st_size for path in Path(folder).rglob("*"))
    return best[""] / size * 1e3, stored / 1e6


def row(title, figures):
    return [title, *figures, f"{min(figures[1:]) / figures[0]:.1f}x"]


def main():
    def best(rounds, *workload):
        turns = [[asyncio.run(once(r, *workload)) for r in RUNNERS.values()] for _ in range(rounds)]
        return list(zip(*map(min, zip(*turns, strict=True)), strict=True))

    loop, _ = best(3, "loop", 1000, 1000)
    grow, size = best(1, "grow", 2000, [message(i) for i in range(2000)])
    rows = [
        row("Loop of 1,000: ms a step", loop),
        row("2,000 appends of 200 bytes: ms a step", grow),
        row("2,000 appends of 200 bytes: MB on disk", size),
    ]
    table(["On SQLite", *RUNNERS, "Lead over the best"], rows)


if __name__ == "__main__":
    main()
