"""Reads a run's log out of its workflow's history, which needs no worker."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client

from flowc_temporal.runtime.connection import cause_of, patiently
from flowc_temporal.runtime.log import (
    PROCEED,
    ActivityResult,
    Log,
    advance,
    first_settings,
    new_log,
)
from flowc_temporal.runtime.payloads import Part

OnReport = Callable[[ActivityResult], Awaitable[None]]
_ENDS = ("completed", "failed", "canceled", "terminated", "timed_out")


class History:
    """A reader that remembers how far it has got."""

    log: Log
    task_queue: str

    def __init__(self, client: Client, workflow_id: str, execution: str | None) -> None:
        self._client, self.handle = client, client.get_workflow_handle(workflow_id)
        self._execution, self._read, self._has_paused = execution, 0, False
        self._salvaged: list[Part] = []
        #: Once the workflow has closed, how: completed, failed, canceled, terminated or timed_out.
        self.closed: str | None = None
        #: If it failed, why, and in which activity.
        self.cause = ""
        self.failed_activity: str | None = None

    def is_open(self, status: str) -> bool:
        return self.closed is None and self.log["status"] == status

    async def read(self, *, salvage: bool) -> None:
        """Reads what there is, with the journals of the activities that will never report.

        With `salvage`, those include the ones that are still pending.
        """
        while not await self._scan(None, wait=False):
            pass
        if salvage or self.closed:
            for pending in (await self.handle.describe()).raw_description.pending_activities:
                await self._salvage(pending.heartbeat_details.payloads)
        if self._salvaged:
            advance(self.log, ActivityResult(records=self._salvaged, notes=[], ending=[]))

    async def follow(self, on_report: OnReport | None = None) -> None:
        """Reads on until the run has paused again, or its workflow has closed."""
        self._has_paused = False
        while not await patiently(lambda: self._scan(on_report, wait=True)):
            pass

    async def _scan(self, on_report: OnReport | None, *, wait: bool) -> bool:
        """Reads one execution. False if the run goes on in the next."""
        handle = self._client.get_workflow_handle(self.handle.id, run_id=self._execution)
        async for event in handle.fetch_history_events(wait_new_event=wait):
            if event.event_id <= self._read:
                continue
            kind = str(event.WhichOneof("attributes")).removesuffix("_event_attributes")
            if kind == "workflow_execution_continued_as_new":
                following = event.workflow_execution_continued_as_new_event_attributes
                self._execution, self._read = following.new_execution_run_id, 0
                return False
            await self._fold(kind, event, on_report)
            self._read = event.event_id
            # Once the workflow itself has seen the pause, it needs its worker no longer.
            if wait and kind == "workflow_task_completed" and self._has_paused:
                break
        return True

    async def _fold(self, kind: str, event: HistoryEvent, on_report: OnReport | None) -> None:
        details: Any = getattr(event, f"{kind}_event_attributes", None)
        if kind == "workflow_execution_started":
            # A plain client gives only the input. Its settings come with the first report.
            _, log, *_ = [*await self._decode(details.input.payloads), None, None]
            self.log = log or new_log(first_settings(self.handle.id, "", ""))
            self.task_queue = details.task_queue.name
        elif kind == "activity_task_completed":
            [report] = await self._decode(details.result.payloads)
            if on_report:
                await on_report(report)
            advance(self.log, report)
            self._has_paused = self.log["status"] == "paused"
        elif kind in ("activity_task_failed", "activity_task_timed_out"):
            await self._salvage(details.failure.application_failure_info.details.payloads)
            await self._salvage(
                details.failure.timeout_failure_info.last_heartbeat_details.payloads
            )
        elif kind == "workflow_execution_update_accepted":
            if (update := details.accepted_request.input).name == PROCEED:
                _, report = await self._decode(update.args.payloads)
                advance(self.log, report)
        elif (end := kind.removeprefix("workflow_execution_")) in _ENDS:
            self.closed, self.cause = end, f"The workflow was {end.replace('_', ' ')}."
            if end == "failed":
                error = await self._client.data_converter.decode_failure(details.failure)
                self.cause = cause_of(error)
                self.failed_activity = getattr(error, "activity_type", None)

    async def _salvage(self, details: Sequence[Payload]) -> None:
        for kept in await self._decode(details):
            self._salvaged += kept

    async def _decode(self, payloads: Sequence[Payload]) -> list[Any]:
        return await self._client.data_converter.decode(payloads)
