"""Deletes runs from a store, with what their engines keep of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from flowc.stores.base import UNFINISHED, RunInfo, Store
from flowc.targets import LOCAL, find_target

_BATCH = 100  # each claim holds a file open


def prunable(newest_first: Sequence[RunInfo]) -> Iterator[RunInfo]:
    """The runs that have ended, but for those that a thread's next run would start from."""
    remembered: dict[tuple[str, str], RunInfo] = {}
    for run in newest_first:
        if run.status not in UNFINISHED and (
            run.thread is None or remembered.setdefault((run.flow, run.thread), run) is not run
        ):
            yield run


async def delete_runs(store: Store, runs: Sequence[RunInfo]) -> list[str]:
    """The ids that were deleted. A run that is running, or has moved on since, is left alone."""
    deleted: list[str] = []
    for start in range(0, len(runs), _BATCH):
        with ExitStack() as claims:
            by_target: dict[str, list[RunInfo]] = {}
            for run in runs[start : start + _BATCH]:
                if release := store.claim(run.run_id):
                    claims.callback(release)
                    if store.info(run.run_id) == run:
                        by_target.setdefault(run.target, []).append(run)
            for target, claimed in by_target.items():
                # The heading goes last, so that a prune that is cut short can be run again.
                if target != LOCAL:
                    await _delete_from_engine(target, store, claimed)
                store.delete(*(ids := [run.run_id for run in claimed]))
                deleted += ids
    return deleted


async def _delete_from_engine(name: str, store: Store, runs: Sequence[RunInfo]) -> None:
    target = find_target(name)
    target.require()
    await target.delete_runs(store, [(run.flow, run.run_id) for run in runs])
