"""Keeps the late results of sync tools in the payload store, for the worker that takes over."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from typing import Literal

from flowc.engine import LINGER, Ending, LateResults, as_async, dumps
from flowc_temporal.runtime.payloads import Payloads

#: How long another worker's thread is taken to be running still, in seconds.
PATIENCE = 60.0


class PayloadLateResults(LateResults):
    kind = "worker"

    def __init__(self, payloads: Payloads) -> None:
        super().__init__(after_cancel=LINGER)  # a worker that is stopping may not last
        self._payloads, self._first_missed = payloads, dict[str, float]()

    def expect(self, name: str) -> Callable[[Ending], None]:
        def keep(ending: Ending) -> None:
            self._payloads.folder.write(name, dumps(self._payloads.pack([ending])).encode())

        return keep

    async def look_up(self, name: str) -> Ending | Literal["running", "unknown"]:
        if (ending := await as_async(self._read)(name)) is not None:
            return dict(ending)
        waited = time.monotonic() - self._first_missed.setdefault(name, time.monotonic())
        return "running" if waited < PATIENCE else "unknown"

    def _read(self, name: str) -> Ending | None:
        if (data := self._payloads.folder.read(name)) is None:
            return None
        kept = json.loads(data)  # format 1 has the ending itself
        ending: Ending = self._payloads.unpack(kept)[0] if isinstance(kept, list) else kept
        return ending
