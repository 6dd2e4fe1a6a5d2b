"""Keeps the late results of sync tools in a run's store, for whichever process resumes it."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal, TypeVar

from flowc.errors import StoreError
from flowc.kernel.late_results import Ending, LateResults
from flowc.stores.base import Store

T = TypeVar("T")
_TRIES = 5


class StoredLateResults(LateResults):
    """A thread holds a claim while it runs. So one with no claim and no record has been killed."""

    kind = "store"

    def __init__(self, store: Store, run_id: str) -> None:
        super().__init__()
        self._store, self._run_id = store, run_id
        self._unclaimed_since: dict[str, float] = {}

    def expect(self, name: str) -> Callable[[Ending], None]:
        store, release = self._store, self._store.claim_unattended(_claim_key(name))

        def keep(ending: Ending) -> None:
            try:
                if _patiently(partial(store.info, self._run_id)):  # unless it was pruned
                    store.append(self._run_id, {"type": "late", "thread": name, "ending": ending})
                    _patiently(store.flush)
            except StoreError as error:  # the claim stays, so no other process repeats the call
                logging.getLogger("flowc").error("A tool's late result was not stored: %s", error)
            else:
                if release:
                    release()

        return keep

    async def look_up(self, name: str) -> Ending | Literal["running"]:
        store = self._store
        if (release := await store.claiming(store.claim, _claim_key(name))) is None:
            self._unclaimed_since.pop(name, None)
            return "running"
        release()
        for record in await store.io(store.records, self._run_id):
            if record["type"] == "late" and record["thread"] == name:
                return record["ending"]
        # Its process may live, and be about to take back a claim that a connection has dropped.
        since = self._unclaimed_since.setdefault(name, time.monotonic())
        return "running" if time.monotonic() - since < store.time_to_retake else {}


def _patiently(call: Callable[[], T]) -> T:
    """No run is left to fail and be resumed, so a store that is busy gets a few more tries."""
    for _ in range(_TRIES - 1):
        with suppress(StoreError):
            return call()
        time.sleep(0.2)
    return call()


def _claim_key(name: str) -> str:
    return f"tool thread\n{name}"
