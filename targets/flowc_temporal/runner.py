"""`TemporalRunner`: the runner's interface over a generated workflow."""

from __future__ import annotations

import asyncio
import os
import weakref
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from contextvars import ContextVar
from types import ModuleType
from typing import Any, Literal, TypeVar, Unpack

from temporalio.client import Client, WorkflowUpdateFailedError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError

from flowc.errors import ApprovalDenied, FlowError, ResumeError, StoreError, UsageError
from flowc.kernel.progress import Progress, Record
from flowc.kernel.result import FlowResult
from flowc.kernel.run import Run
from flowc.runners.base import Replies, Runner, RunnerOptions
from flowc.tools.functions import as_async
from flowc_temporal import closing
from flowc_temporal.attempt import to_current_attempt
from flowc_temporal.connection import await_workers, cause_of, connect, is_gone
from flowc_temporal.halts import load_halt
from flowc_temporal.history import History
from flowc_temporal.hosts import RunnersHost
from flowc_temporal.log import (
    PROCEED,
    Log,
    Report,
    Settings,
    advance,
    all_parts,
    new_log,
    progress_of,
    task_for,
)
from flowc_temporal.names import runners_queue, shape_digest, workflow_id
from flowc_temporal.payloads import Payloads
from flowc_temporal.reporting import Reporter, take_note
from flowc_temporal.serving import working

S = TypeVar("S")
WORKERS_VARIABLE = "FLOWC_TEMPORAL_WORKERS"
#: What `_load` last read in this task, for the `_continue` that follows it.
_loaded: ContextVar[tuple[Log, History | None]] = ContextVar("loaded")


class TemporalRunner(Runner[S]):
    """Besides a runner's options, it takes a `client`, and `workers="outside"` to start none."""

    target = "temporal"

    def __init__(
        self,
        module: ModuleType,
        *,
        client: Client | None = None,
        workers: Literal["own", "outside"] | None = None,
        **options: Unpack[RunnerOptions],
    ) -> None:
        super().__init__(module.FLOW, **options)
        chosen = workers or os.environ.get(WORKERS_VARIABLE) or "own"
        if chosen not in ("own", "outside"):
            option = "workers" if workers else WORKERS_VARIABLE
            raise UsageError(f"{option}={chosen!r} must be 'own' or 'outside'.")
        self.module, self._client, self._outside = module, client, chosen == "outside"
        #: Without a store file: each run's log as of its last stop.
        self._logs: dict[str, Log] = {}
        weakref.finalize(self, _delete_finished, self._logs)

    async def client(self) -> Client:
        self._client = self._client or await connect()
        return self._client

    async def cancel(self, run_id: str) -> FlowResult[S]:
        await super().cancel(run_id)
        # A paused or crashed run's workflow is still open.
        await closing.cancel_workflow(await self.client(), self.store, run_id)
        return await self.get(run_id)

    async def close(self) -> None:
        await super().close()
        for run_id, log in list(self._logs.items()):
            if log["status"] == "paused" and not self._outside:  # no worker would ever come
                with suppress(RPCError):
                    await closing.cancel_workflow(await self.client(), self.store, run_id)

    async def _reach(self) -> None:
        client = await self.client()
        if self._outside:
            await await_workers(client, self.module.TASK_QUEUE)

    async def _begin(self, run: Run) -> None:
        log = new_log(await self._settings(run))
        await self._advance(run, {}, [run.first_record()], log, None)

    async def _continue(self, run: Run, replies: Replies, refitting: Sequence[Record]) -> None:
        await self._advance(run, replies, refitting, *_loaded.get())

    async def _load(self, run_id: str) -> Progress | None:
        log, history = await self._saved(run_id), None
        if log is None or log["status"] not in ("done", "denied"):
            history = History(await self.client(), await self._workflow_id(run_id))
            try:
                await history.read()
                log = history.log
                if not self._can_join(history) and (kept := await history.in_flight()):
                    advance(log, Report(records=kept, notes=[], ending=[]))
            except RPCError as error:
                if not is_gone(error):
                    raise StoreError(f"Temporal cannot read run {run_id!r}: {error}") from None
                history = None
        if log is None:
            return None
        _loaded.set((log, history))
        return progress_of(await Payloads(log["settings"]["key"]).fetch(all_parts(log)))

    async def _discard(self, run_id: str) -> None:
        if log := self._logs.pop(run_id, None):
            await as_async(_delete_finished)({run_id: log})

    async def _advance(
        self,
        run: Run,
        replies: Replies,
        records: Sequence[Record],
        log: Log,
        history: History | None,
    ) -> None:
        """Hands the run to a workflow, and follows that until the run stops."""
        log["settings"] = settings = await self._settings(run)
        client, id = await self.client(), settings["key"]
        queue = self.module.TASK_QUEUE if self._outside else runners_queue(self.graph, id)
        opening, host = _start(run, replies, records, log), RunnersHost(run)
        joins = history and self._can_join(history) and not (replies or records)
        try:
            async with AsyncExitStack() as stack:
                if not self._outside:
                    await self._start_worker(stack, run, host, queue)
                handing = asyncio.ensure_future(
                    _as_is(history) if joins else self._hand_over(run, opening, log, history, queue)
                )
                try:
                    history = await asyncio.shield(handing)
                    await self._follow(run, history)
                except asyncio.CancelledError:
                    await host.stop()
                    history = await handing
                    await closing.cancel(client.get_workflow_handle(id), has_worker=True)
                    await self._follow(run, history)
                    await self._save(run, history.log)
                    raise
            await self._save(run, history.log)
            if host.fault:
                raise host.fault
        except BaseException as error:
            if not isinstance(error, asyncio.CancelledError):
                await host.stop()
                run.status = "running"  # Temporal may not have its end, so it counts as crashed
            if isinstance(error, RPCError):
                raise StoreError(f"Temporal has stopped run {run.id!r}: {error}") from None
            raise
        if run.status == "running":
            run.end(_halt_of(history))

    async def _start_worker(
        self, stack: AsyncExitStack, run: Run, host: RunnersHost, queue: str
    ) -> None:
        activities = self.module.Activities()
        activities.host = host
        run.session.sinks.append(to_current_attempt)
        stack.callback(run.session.sinks.remove, to_current_attempt)
        await stack.enter_async_context(
            working(await self.client(), queue, self.module.Workflow, activities)
        )

    async def _hand_over(
        self, run: Run, opening: Reporter, log: Log, history: History | None, queue: str
    ) -> History:
        """Updates the workflow that waits for the run, or else starts one from its log."""
        client, settings = await self.client(), log["settings"]
        report = await as_async(opening.report)(run)
        if history and log["status"] == "paused" and history.is_open_on(queue):
            try:
                await history.handle.execute_update(
                    PROCEED, args=[log["reports"], settings, report]
                )
            except WorkflowUpdateFailedError as error:
                raise ResumeError(f"Run {run.id!r} cannot be resumed: {cause_of(error)}") from None
            return history
        advance(log, report)
        handle = await client.start_workflow(
            self.module.Workflow.run,
            args=[None, log],
            id=settings["key"],
            task_queue=queue,
            id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING,
        )
        return History(client, handle.id, handle.result_run_id)

    async def _follow(self, run: Run, history: History) -> None:
        payloads = Payloads(history.handle.id)

        async def take(report: Report) -> None:
            """Brings what outside workers have done into the runner's own run."""
            records, notes = [await payloads.fetch(p) for p in (report["records"], report["notes"])]
            stops = report.get("status", "running") != "running"
            ending = await payloads.fetch(report["ending"]) if stops else []
            for record in records:
                run.apply(record)
            for note in notes:
                take_note(run, note)
            if stops:
                run.end(load_halt(ending[0], run.session.codec) if ending else None)

        await history.follow(take if self._outside else None)

    def _can_join(self, history: History) -> bool:
        """Whether outside workers are advancing the run, though its runner has gone."""
        running = history.log["status"] == "running"
        return self._outside and running and history.is_open_on(self.module.TASK_QUEUE)

    async def _workflow_id(self, run_id: str) -> str:
        return workflow_id(await self.store.io(self._registry.info, run_id))

    async def _settings(self, run: Run) -> Settings:
        return Settings(
            run_id=run.id,
            key=await self._workflow_id(run.id),
            shape=shape_digest(self.graph),
            max_steps=self.options.max_steps,
            concurrency=self.options.concurrency if self._outside else None,
            events=self._outside and bool(run.session.listeners),
        )

    async def _save(self, run: Run, log: Log) -> None:
        """Temporal forgets a closed workflow in time. Threads and resumes must outlast that."""
        log["shown"] = None
        if self.store.durable:
            self.store.append(run.id, {"type": "temporal", "log": log})
        else:
            self._logs[run.id] = log

    async def _saved(self, run_id: str) -> Log | None:
        if not self.store.durable:
            return self._logs[run_id].copy() if run_id in self._logs else None
        records = await self.store.io(self.store.records, run_id)
        return next((r["log"] for r in reversed(records) if r["type"] == "temporal"), None)


def _start(run: Run, replies: Replies, records: Sequence[Record], log: Log) -> Reporter:
    opening = Reporter(task_for(log))
    opening.records += records
    run.session.sinks.append(sink := opening.records.append)
    try:
        run.start(replies)
    except ApprovalDenied as denial:
        run.end(denial)
    finally:
        run.session.sinks.remove(sink)
    return opening


async def _as_is(history: Any) -> History:
    return history  # type: ignore[no-any-return]


def _halt_of(history: History) -> BaseException:
    """Why a workflow closed that the flow itself did not end."""
    if history.closed in ("canceled", "terminated"):
        return asyncio.CancelledError()
    return FlowError("node", history.failed_activity, history.cause)


def _delete_finished(logs: dict[str, Log]) -> None:
    """Nobody can read these runs once their runner has forgotten them."""
    for log in logs.values():
        if log["status"] in ("done", "denied"):
            with suppress(StoreError):
                Payloads(log["settings"]["key"]).delete()
