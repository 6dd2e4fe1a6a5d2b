"""A runner's run, from its start or its resume until it next stops."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from types import ModuleType

from temporalio.client import Client, WorkflowUpdateFailedError

from flowc.engine import (
    ApprovalDenied,
    FlowError,
    Record,
    Replies,
    ResumeError,
    Run,
    StoreError,
    as_async,
    load_halt,
)
from flowc_temporal.client import executions
from flowc_temporal.client.history import History
from flowc_temporal.compile.names import runners_queues
from flowc_temporal.runtime.attempt import save_current_attempt, to_current_attempt
from flowc_temporal.runtime.connection import cause_of, patiently
from flowc_temporal.runtime.hosts import InProcessHost
from flowc_temporal.runtime.log import PROCEED, ActivityResult, Log, advance, log_after, task_for
from flowc_temporal.runtime.payloads import Payloads
from flowc_temporal.runtime.reporting import Reporter, take_note
from flowc_temporal.runtime.stops import keep_stop
from flowc_temporal.runtime.worker import working


@dataclass
class RunSegment:
    client: Client
    module: ModuleType
    outside: bool
    run: Run
    log: Log
    #: The run's workflow, if it has one yet.
    history: History | None

    async def drive(self, replies: Replies, records: Sequence[Record]) -> None:
        """Hands the run to a workflow, and follows that. `records` are yet to be logged."""
        run, host = self.run, InProcessHost(self.run)
        canceled = asyncio.get_running_loop().create_future()
        # Shielded, as even a run that is canceled at once must reach Temporal to be resumed.
        driving = asyncio.ensure_future(self._drive(host, replies, records, canceled))
        try:
            history = await asyncio.shield(driving)
        except asyncio.CancelledError:
            await host.stop()
            canceled.set_result(None)
            await driving
            raise
        if run.status != "running":
            return
        if history.closed in ("canceled", "terminated"):
            run.end(asyncio.CancelledError())
        else:
            node = history.failed_activity if history.failed_activity in run.graph.nodes else None
            run.end(FlowError("node", node, history.cause))

    async def _drive(
        self,
        host: InProcessHost,
        replies: Replies,
        records: Sequence[Record],
        canceled: asyncio.Future[None],
    ) -> History:
        opening, queue = self._open(replies, records), self._queue()
        async with AsyncExitStack() as stack:
            if not self.outside:
                await self._start_worker(stack, host, queue)
            history = await self._hand_over(
                opening, queue, has_news=bool(replies or records or self.run.is_forced)
            )
            following = asyncio.ensure_future(self._follow(history, host))
            stack.callback(following.cancel)
            await asyncio.wait([following, canceled], return_when=asyncio.FIRST_COMPLETED)
            if not following.done():
                await executions.cancel(history.handle, has_worker=True)
            await following
        self.log = history.log
        if host.fault:
            raise host.fault
        if self.run.status not in ("running", history.log["status"]):
            raise StoreError(f"Temporal has not recorded the run's last step. {history.cause}")
        return history

    async def _start_worker(self, stack: AsyncExitStack, host: InProcessHost, queue: str) -> None:
        activities, sinks = self.module.Activities(), self.run.session.sinks
        activities.host = host
        if self.run.session.save:
            self.run.session.save = save_current_attempt
        sinks.append(to_current_attempt)
        stack.callback(sinks.remove, to_current_attempt)
        worker = working(self.client, queue, self.module.Workflow, activities)
        await stack.enter_async_context(worker)
        stack.push_async_callback(host.stop)

    def _open(self, replies: Replies, records: Sequence[Record]) -> Reporter:
        opening, sinks = Reporter(task_for(self.log)), self.run.session.sinks
        opening.payloads.secrets = self.run.session.secrets
        opening.records += records
        sinks.append(sink := opening.records.append)
        try:
            self.run.start(replies)
        except ApprovalDenied as denial:
            self.run.end(denial)
        finally:
            sinks.remove(sink)
        return opening

    def _queue(self) -> str:
        if self.outside:
            return str(self.module.TASK_QUEUE)
        prefix, history = runners_queues(self.run.graph), self.history
        if history and history.is_open("paused") and history.task_queue.startswith(prefix):
            return history.task_queue
        # A new one, so that what a crashed runner had scheduled cannot reach this worker.
        return prefix + os.urandom(8).hex()

    async def _hand_over(self, opening: Reporter, queue: str, *, has_news: bool) -> History:
        """Joins or updates the run's workflow if it can, or else starts one from the log."""
        log, history = self.log, self.history
        on_queue = history and history.task_queue == queue
        if history and on_queue and history.is_open("running") and not has_news:
            return history
        report = await as_async(opening.report)(self.run)
        report["settings"] = log["settings"]
        if history and on_queue and history.is_open("paused"):
            try:
                await history.handle.execute_update(PROCEED, args=[log["reports"], report])
            except WorkflowUpdateFailedError as error:
                raise ResumeError(f"Run {self.run.id!r}: {cause_of(error)}") from None
            await self._note_setting_off(opening, report)
            return history
        advance(log, report)
        replacing = history.handle.id if history else None
        handle = await executions.start(
            self.client, self.module.Workflow.run, log, queue, replacing
        )
        await self._note_setting_off(opening, report)
        return History(self.client, handle.id, handle.result_run_id)

    async def _note_setting_off(self, opening: Reporter, report: ActivityResult) -> None:
        if self.outside:
            with suppress(StoreError):  # the workers have the run, and will say so at its stop
                await as_async(keep_stop)(log_after(opening.task, report))

    async def _follow(self, history: History, host: InProcessHost) -> None:
        if self.outside:
            return await history.follow(self._take)
        # The run is up to date by itself, and watching its history would slow every step.
        closed = asyncio.ensure_future(patiently(history.handle.result))
        try:
            ends = [closed, asyncio.wrap_future(host.paused)]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not closed.cancel():
                closed.exception()  # the history has the cause too
        await history.follow()

    async def _take(self, report: ActivityResult) -> None:
        """Brings what outside workers have done into the runner's own run."""
        run, fetch = self.run, Payloads(self.log["settings"]["key"]).fetch
        # A canceled run is ended by whoever has waited for its workflow to close.
        stops = report.get("status", "running") not in ("running", "canceled")
        records, notes = await fetch(report["records"]), await fetch(report["notes"])
        ending = await fetch(report["ending"]) if stops else []
        for record in records:
            run.apply(record)
        for note in notes:
            take_note(run, note)
        if stops:
            run.end(load_halt(ending[0], run) if ending else None)
