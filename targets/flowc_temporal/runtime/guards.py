"""Makes `max_calls` and `once_per_run` hold for calls that race on different workers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from flowc.engine import Ledger, LedgerEntry, digest
from flowc_temporal.runtime.payloads import Payloads


class SharedGuards(Ledger):
    """A limit of n is n numbered files in the payload store, of which a call must create one."""

    def __init__(self, ledger: Ledger, payloads: Payloads, tried: dict[str, int]) -> None:
        """`tried` remembers how many of each limit's files this worker has seen taken."""
        super().__init__()
        self._ledger, self._payloads, self._tried = ledger, payloads, tried
        self._held: dict[str, list[str]] = {}
        self.entries = ledger.entries

    def admit(self, tool: str, call_id: str, per_tool: int | None, per_run: int | None) -> None:
        self._ledger.admit(tool, call_id, per_tool, per_run)
        for whose, limit in ((tool, per_tool), (None, per_run)):
            if limit is not None and not self._take(f"limit-{digest(whose)}", limit, call_id):
                raise self.refusal(tool, limit, per_run=whose is None)

    def add(self, entry: LedgerEntry) -> None:
        self._ledger.add(entry)
        held = self._held.pop(entry.call_id, [])
        if held and not entry.counts:
            with self._payloads.folder.opened() as (files, _):
                files.rm(held)

    def _take(self, name: str, limit: int, call_id: str) -> bool:
        with self._payloads.folder.opened(create=True) as (files, folder):
            receipt = f"{folder}/{name}.{digest(call_id, 12)}"
            if files.exists(receipt):  # the call is being resumed
                place = files.cat_file(receipt).decode()
            elif place := next(self._created(files, folder, name, limit), None):
                files.pipe_file(receipt, place.encode())
            else:
                return False
            self._held.setdefault(call_id, []).extend([receipt, f"{folder}/{place}"])
        return True

    def _created(self, files: Any, folder: str, name: str, limit: int) -> Iterator[str]:
        def candidates() -> Iterator[str]:
            for number in range(self._tried.get(name, 0), limit):
                self._tried[name] = number + 1
                yield f"{name}-{number}"
            files.invalidate_cache(folder)  # a denied call may have given its file back
            taken = {path.rpartition("/")[2] for path in files.ls(folder, detail=False)}
            yield from sorted({f"{name}-{number}" for number in range(limit)} - taken)

        for place in candidates():
            try:
                files.open(f"{folder}/{place}", "xb").close()
            except FileExistsError:
                continue
            yield place
