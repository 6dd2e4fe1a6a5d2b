"""Spreads Map items, plan tasks and the parallel nodes of sub-flows over the workers.

The node's own activity goes on scheduling them. Each runs as a small workflow, whose id a retry of
that activity arrives at again. So the run's history does not grow with them, and one that has
finished is not repeated when the node's worker is lost.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from typing import Any

from temporalio import activity
from temporalio.client import WorkflowFailureError, WorkflowHandle
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.exceptions import TimeoutError as ActivityTimeout
from temporalio.service import RPCError

from flowc.engine import Json, Pace, RemoteDispatcher, Run, StoreError, as_async, digest
from flowc_temporal.compile.names import LONGEST_ID
from flowc_temporal.runtime.attempt import Attempt
from flowc_temporal.runtime.connection import cause_of, patiently
from flowc_temporal.runtime.liveness import lost_after
from flowc_temporal.runtime.log import ActivityResult
from flowc_temporal.runtime.payloads import Part

Handle = WorkflowHandle[Any, ActivityResult]
#: How long a cancelled branch may take to report, beyond the time to miss its worker, in seconds.
_CANCEL_WAIT = 15


class WorkflowDispatcher(RemoteDispatcher):
    """Sends the branches of one attempt."""

    def __init__(self, run: Run, attempt: Attempt, execution: str, pace: Pace) -> None:
        super().__init__(run, pace)
        self._attempt, self._execution = attempt, execution
        # A branch that had failed is picked up again by a retry, with calls that are in the ledger.
        entries = run.session.ledger.entries if attempt.carried else ()
        self._carried = {tuple(entry.to_dict().values()) for entry in entries}
        self._sent: Counter[str] = Counter()

    async def share(self, data: Json) -> Json:
        return await as_async(self._attempt.payloads.pack)([data])

    async def send(self, job: Json, id: str, path: str) -> Json:
        client, info = activity.client(), self._attempt.info
        task = self._attempt.task.copy()
        task.pop("room", None)
        task.pop("carried", None)
        task["given"] = await self.share(job | {"execution": self._execution})
        self._sent[id] += 1
        mark = digest([info.workflow_run_id, info.activity_id, id, self._sent[id]], 10)
        run_id = task["settings"]["run_id"]
        handle = client.get_workflow_handle(f"{run_id[:LONGEST_ID]}/{path[:LONGEST_ID]}/{mark}")

        async def start() -> bool:
            """False if a lost attempt at the node has started it."""
            try:
                await client.start_workflow(
                    str(info.workflow_type),
                    args=[None, None, task],
                    id=handle.id,
                    task_queue=info.task_queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                )
            except WorkflowAlreadyStartedError:
                return False
            return True

        starting = asyncio.ensure_future(patiently(start))
        try:
            is_new = await asyncio.shield(starting)
            report, failure = await _outcome(handle)
        except RPCError as error:
            raise StoreError(f"Temporal could not run {path!r}: {cause_of(error)}") from None
        except asyncio.CancelledError:
            if not self._attempt.abandoned:  # if it is, the next attempt picks the branch up
                await self._take(await _cancel(handle, starting))
            starting.cancel()
            raise
        ending = await self._take(report)
        if not report.get("interrupted"):
            return ending[0]
        if is_new:
            raise StoreError(f"Temporal could not run {path!r}: {failure}")
        return None  # the lost attempt had cancelled it, as it does at the node's timeout

    async def _take(self, report: ActivityResult) -> list[Json]:
        fetch = self._attempt.payloads.fetch
        records, notes = await fetch(report["records"]), await fetch(report["notes"])
        ending = await fetch(report["ending"])
        for record in records:
            if record["type"] != "call" or tuple(record["entry"].values()) not in self._carried:
                self.run.apply(record)
        self._attempt.take_notes(notes)
        return ending


async def _outcome(handle: Handle, kept: Sequence[Part] = ()) -> tuple[ActivityResult, str]:
    """The branch's report and, if that is interrupted, why. A lost worker's is its last heartbeat.

    `kept` stands in for a heartbeat that Temporal has dropped.
    """
    try:
        return await patiently(handle.result), "Its workflow was canceled."
    except WorkflowFailureError as error:
        cause = error.cause.__cause__
        if isinstance(cause, ActivityTimeout):
            kept = next(iter(cause.last_heartbeat_details), kept)
        elif isinstance(cause, ApplicationError):
            kept = next(iter(cause.details), kept)
        return _cut_short(kept), cause_of(error)


async def _cancel(handle: Handle, starting: Awaitable[object]) -> ActivityResult:
    """Cancels a branch, and gives what it had finished. Its worker may turn out to be lost."""
    kept: list[Part] = []
    with suppress(RPCError, TimeoutError):
        async with asyncio.timeout(lost_after().total_seconds() + _CANCEL_WAIT):
            await starting
            # The cancel drops the heartbeat of an activity that is between two workers.
            for pending in (await handle.describe()).raw_description.pending_activities:
                beats = pending.heartbeat_details.payloads
                kept = next(iter(await activity.client().data_converter.decode(beats)), [])
            await handle.cancel()
            return (await _outcome(handle, kept))[0]
    return _cut_short(kept)


def _cut_short(records: Sequence[Part]) -> ActivityResult:
    return ActivityResult(records=list(records), notes=[], ending=[], interrupted=True)
