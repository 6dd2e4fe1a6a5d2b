"""Lets a worker take more activities only while it has the CPU for them.

A fixed number would not do: a node holds its slot while it waits for its items, and a worker can
serve thousands that wait for a model, but only a few that compute.
"""

from __future__ import annotations

import asyncio
import sys
import time
from typing import Any

from temporalio.worker import CustomSlotSupplier, FixedSizeSlotSupplier, SlotPermit, WorkerTuner

#: A worker always takes this many.
_LEAST = 3
#: A busy worker looks again this often, and in the end takes one anyway. Both are in seconds.
_RETRY, _LONGEST_WAIT = 0.05, 15
_PROBES = 3


def tuner() -> WorkerTuner:
    plenty = FixedSizeSlotSupplier(100)
    return WorkerTuner.create_composite(
        workflow_supplier=plenty,
        activity_supplier=_WhileNotBusy(),
        local_activity_supplier=plenty,
        nexus_supplier=plenty,
    )


class _WhileNotBusy(CustomSlotSupplier):
    def __init__(self) -> None:
        self._used: set[SlotPermit] = set()

    async def reserve_slot(self, ctx: Any) -> SlotPermit:
        deadline = time.monotonic() + _LONGEST_WAIT
        while len(self._used) >= _LEAST and _is_computing() and time.monotonic() < deadline:
            await asyncio.sleep(_RETRY)
        return SlotPermit()

    def try_reserve_slot(self, ctx: Any) -> None:
        """No activity is taken without polling for it, where idle workers can get it too."""

    def mark_slot_used(self, ctx: Any) -> None:
        self._used.add(ctx.permit)

    def release_slot(self, ctx: Any) -> None:
        self._used.discard(ctx.permit)


def _is_computing() -> bool:
    """Whether other threads use their whole turn whenever this one gives up the GIL."""
    others = time.process_time() - time.thread_time()
    for _ in range(_PROBES):
        time.sleep(1e-6)
    return time.process_time() - time.thread_time() - others > sys.getswitchinterval()
