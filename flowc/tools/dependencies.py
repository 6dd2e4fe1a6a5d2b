"""Runs work as soon as what it depends on has succeeded."""

from __future__ import annotations

import asyncio
import heapq
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping
from typing import TypeVar

K = TypeVar("K", bound=Hashable)


async def run_in_order(
    needs: Mapping[K, Iterable[K]], start: Callable[[K], Awaitable[bool]], concurrency: int
) -> None:
    """Awaits `start(key)` once every key that it needs has given True, earliest-listed first.

    A key that needs a failed or unknown one, or is in a cycle, never starts. If `start` raises,
    the rest go on, and the error of the earliest-listed key is raised at the end.
    """
    keys = list(needs)
    unmet: list[int] = []
    dependents: dict[K, list[int]] = {}
    for index, key in enumerate(keys):
        needed = dict.fromkeys(needs[key])
        unmet.append(len(needed))
        for other in needed:
            dependents.setdefault(other, []).append(index)
    ready = [index for index, count in enumerate(unmet) if not count]
    errors: dict[int, BaseException] = {}
    running: dict[int, asyncio.Task[None]] = {}
    finished: list[int] = []
    changed = asyncio.Event()

    async def run(index: int) -> None:
        try:
            for dependent in dependents.get(keys[index], ()) if await start(keys[index]) else ():
                unmet[dependent] -= 1
                if not unmet[dependent]:
                    heapq.heappush(ready, dependent)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:
            errors[index] = error
        finally:
            finished.append(index)
            changed.set()

    try:
        while ready or running:
            while ready and len(running) < concurrency:
                index = heapq.heappop(ready)
                running[index] = asyncio.create_task(run(index))
            await changed.wait()
            changed.clear()
            while finished:
                del running[finished.pop()]
    finally:
        tasks = list(running.values())
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.gather(*tasks, return_exceptions=True)
    if errors:
        raise errors[min(errors)]
