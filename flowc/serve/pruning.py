"""Deletes old tasks, with their runs and the canvases that only they used."""

from __future__ import annotations

import time
from collections.abc import Callable

from flowc.cli.pruning import delete_runs
from flowc.serve.archive import Archive
from flowc.serve.bounds import Bounds
from flowc.stores.base import RunInfo, Store

#: Few enough that requests are not kept waiting.
_BATCH = 50


async def prune(
    store: Store, archive: Archive, bounds: Bounds, forget: Callable[[str], bool]
) -> int:
    def runs_of(ids: list[str]) -> list[RunInfo]:
        # A thread's next run may start from its last. `flowc runs prune` knows which those are.
        return [run for id in ids if (run := store.info(id)) and run.thread is None]

    expired = await archive.expired(time.time() - bounds.keep_days * 86_400, bounds.keep_tasks)
    count = 0
    for start in range(0, len(expired), _BATCH):
        runs = await store.io(runs_of, batch := expired[start : start + _BATCH])
        if ids := list(filter(forget, batch)):
            archive.delete(ids)
            await delete_runs(store, [run for run in runs if run.run_id in ids])
            count += len(ids)
    if count:
        archive.drop_unused_canvases()
    return count
