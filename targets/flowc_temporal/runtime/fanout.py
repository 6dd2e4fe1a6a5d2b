"""Spreads Map items, plan tasks and the parallel nodes of sub-flows over the workers.

The node's own activity goes on scheduling them. Each runs as a small workflow, whose id a retry of
that activity arrives at again. So the run's history does not grow with them, and one that has
finished is not repeated when the node's worker is lost.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from contextlib import suppress

from temporalio import activity
from temporalio.client import WorkflowFailureError
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from flowc.engine import Json, Pace, RemoteDispatcher, Run, StoreError, as_async, digest
from flowc_temporal.compile.names import LONGEST_ID
from flowc_temporal.runtime.attempt import Attempt
from flowc_temporal.runtime.connection import cause_of, patiently
from flowc_temporal.runtime.log import ActivityResult

#: How long a cancelled node waits for its branches to say what they had finished, in seconds.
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

        async def start() -> None:
            with suppress(WorkflowAlreadyStartedError):
                await client.start_workflow(
                    str(info.workflow_type),
                    args=[None, None, task],
                    id=handle.id,
                    task_queue=info.task_queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                )

        starting = asyncio.ensure_future(patiently(start))
        try:
            await asyncio.shield(starting)
            report = await patiently(handle.result)
        except (WorkflowFailureError, RPCError) as error:
            raise StoreError(f"Temporal could not run {path!r}: {cause_of(error)}") from None
        except asyncio.CancelledError:
            if not self._attempt.abandoned:  # if it is, the next attempt picks the branch up
                with suppress(WorkflowFailureError, RPCError, TimeoutError):
                    async with asyncio.timeout(_CANCEL_WAIT):
                        await starting
                        await handle.cancel()
                        await self._take(await handle.result())
            starting.cancel()
            raise
        if report.get("interrupted"):
            await self._take(report)
            raise StoreError(f"The workflow of {path!r} was canceled.")
        return (await self._take(report))[0]

    async def _take(self, report: ActivityResult) -> list[Json]:
        fetch = self._attempt.payloads.fetch
        records, notes = await fetch(report["records"]), await fetch(report["notes"])
        ending = await fetch(report["ending"])
        for record in records:
            if record["type"] != "call" or tuple(record["entry"].values()) not in self._carried:
                self.run.apply(record)
        self._attempt.take_notes(notes)
        return ending
