"""Timing and tables, for all the benchmarks."""

import gc
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

Job = Callable[[], Awaitable[Any]]


async def race(
    jobs: Mapping[str, Job],
    expected: Any,
    *,
    rounds: int = 5,
    batch: int = 1,
    clock: Callable[[], float] = time.process_time,
) -> dict[str, float]:
    """Each job's best time in seconds. They take turns, so that a slow spell hits all alike."""
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(rounds):
        for name, job in jobs.items():
            gc.collect()
            started = clock()
            results = [await job() for _ in range(batch)]
            best[name] = min(best[name], (clock() - started) / batch)
            if any(result != expected for result in results):
                raise AssertionError(f"{name} gave a wrong result")
    return best


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def shown(cell: object) -> str:
        if isinstance(cell, float):
            return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"
        return str(cell)

    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(shown, row))} |", flush=True)
