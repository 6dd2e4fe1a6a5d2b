"""A store for one process."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import islice

from flowc.ir.shape import Shape
from flowc.kernel.records import Record
from flowc.stores.base import Release, RunInfo, Store


class MemoryStore(Store):
    def __init__(self) -> None:
        self._runs: dict[str, RunInfo] = {}
        self._threads: dict[str | None, dict[str, RunInfo]] = {}
        self._shapes: dict[str, Shape] = {}
        self._claims: dict[str, object] = {}
        self._records: dict[str, list[Record]] = {}

    def create(self, info: RunInfo, shape: Shape, first: Record | None) -> bool:
        if info.run_id in self._runs:
            return False
        self.update(info, shape)
        return True

    def update(self, info: RunInfo, shape: Shape | None = None) -> None:
        self._runs[info.run_id] = info
        if shape:
            self._shapes[info.shape] = shape
        if info.thread is not None:
            self._threads.setdefault(info.thread, {})[info.run_id] = info

    def info(self, run_id: str) -> RunInfo | None:
        return self._runs.get(run_id)

    def runs(
        self,
        *,
        flow: str | None = None,
        thread: str | None = None,
        statuses: Sequence[str] = (),
        limit: int | None = None,
    ) -> list[RunInfo]:
        runs = list((self._runs if thread is None else self._threads.get(thread, {})).values())
        found = (
            r
            for r in reversed(runs)
            if flow in (None, r.flow) and (not statuses or r.status in statuses)
        )
        return list(islice(found, limit))

    def shape(self, digest: str) -> Shape:
        return self._shapes[digest]

    def delete(self, *run_ids: str) -> None:
        for run_id in run_ids:
            self._records.pop(run_id, None)
            if (info := self._runs.pop(run_id, None)) and info.thread is not None:
                del self._threads[info.thread][run_id]

    def append(self, run_id: str, record: Record) -> None:
        self._records.setdefault(run_id, []).append(record)

    def records(self, run_id: str) -> list[Record]:
        return self._records.get(run_id, [])

    def claim(self, key: str, wait: float = 0) -> Release | None:
        token = object()
        if self._claims.setdefault(key, token) is not token:
            return None
        return partial(self._claims.__delitem__, key)
