"""`TemporalRunner`: the runner's interface over a generated workflow."""

from __future__ import annotations

import asyncio
import os
import weakref
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from types import ModuleType
from typing import Literal, TypeVar, Unpack

from temporalio.client import Client

from flowc.engine import (
    FlowResult,
    Progress,
    Record,
    Replies,
    Run,
    RunInfo,
    Runner,
    RunnerOptions,
    StoreError,
    UsageError,
    as_async,
)
from flowc_temporal.client import executions
from flowc_temporal.client.history import History
from flowc_temporal.client.segment import RunSegment
from flowc_temporal.client.workers import await_worker
from flowc_temporal.compile.names import run_key, shape_digest
from flowc_temporal.runtime.connection import connect
from flowc_temporal.runtime.folder import Folder
from flowc_temporal.runtime.log import FORMAT, Log, Settings, all_parts, folded, length_of, new_log
from flowc_temporal.runtime.payloads import Payloads
from flowc_temporal.runtime.stops import last_stop

S = TypeVar("S")
WORKERS_VARIABLE = "FLOWC_TEMPORAL_WORKERS"
#: What `_load` last read in this task, for the `_continue` that follows it.
_loaded: ContextVar[tuple[Log, History | None] | None] = ContextVar("loaded")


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
        # A parity check replays calls in its executor. Outside workers would make them for real.
        usual = None if self.options.executor.intercept else os.environ.get(WORKERS_VARIABLE)
        chosen = workers or usual or "own"
        if chosen not in ("own", "outside"):
            option = "workers" if workers else WORKERS_VARIABLE
            raise UsageError(f"{option}={chosen!r} must be 'own' or 'outside'.")
        self.module, self._client, self._outside = module, client, chosen == "outside"
        self._clients: dict[int, Client] = {}
        #: Without a store file: each run's log as of its last stop.
        self._logs: dict[str, Log] = {}
        weakref.finalize(self, _delete_finished, self._logs)

    async def client(self) -> Client:
        if self._client:
            return self._client
        if (process := os.getpid()) not in self._clients:  # a forked child cannot use its parent's
            self._clients[process] = await connect()
        return self._clients[process]

    async def get(self, run_id: str) -> FlowResult[S]:
        """Also lists how far Temporal's own clients and workers have taken the run."""
        _loaded.set(None)
        result = await super().get(run_id)
        if not (loaded := _loaded.get()) or result.status not in ("paused", "crashed"):
            return result
        log, history = loaded
        if length_of(log) > length_of(await self._saved(run_id)):
            if log["status"] != "running":
                return await self._list_stop(run_id) or result
            if result.status == "paused":
                result.status = "running" if history and not history.closed else "crashed"
        return result

    async def _list_stop(self, run_id: str) -> FlowResult[S] | None:
        """Lists the stop that the run has come to. None if it is being resumed just now."""
        store, registry = self.store, self._registry
        if not (release := await store.claiming(store.claim, run_id)):
            return None
        try:
            info = await self._info(run_id)
            info.revision += 1  # its checkpoints are of an earlier stop
            run, loaded = (await registry.restore(info, force=True)).run, _loaded.get()
            # Under a changed flow, only a forced resume may store anything.
            if loaded and run.status != "running" and info.shape == registry.digest:
                self._save(run_id, loaded[0])
                await store.io(registry.stopped, info, run)
            return run.result()
        finally:
            release()

    async def cancel(self, run_id: str) -> FlowResult[S]:
        with suppress(StoreError):  # a run that has ended elsewhere stays as it is
            await self.get(run_id)
        await super().cancel(run_id)
        await executions.cancel_left(await self.client(), await self._info(run_id))
        return await self.get(run_id)

    async def close(self) -> None:
        await super().close()
        for run_id, log in list(self._logs.items()):
            if log["status"] == "paused" and not self._outside:  # no worker would ever come
                with suppress(StoreError):
                    await executions.cancel_left(await self.client(), await self._info(run_id))

    async def _reach(self) -> None:
        client = await self.client()
        if self._outside:
            await await_worker(client, self.module.TASK_QUEUE, self.module.Workflow.run)

    async def _begin(self, run: Run) -> None:
        log = new_log(await self._settings(run))
        await self._advance(run, {}, [run.first_record()], log, None)

    async def _continue(self, run: Run, replies: Replies, refitting: Sequence[Record]) -> None:
        loaded = _loaded.get()
        assert loaded is not None
        await self._advance(run, replies, refitting, *loaded)

    async def _load(self, run_id: str) -> Progress | None:
        log, history = await self._saved(run_id), None
        if log is None or log["status"] not in ("done", "denied"):
            client, info = await self.client(), await self._info(run_id)
            with executions.store_errors(run_id):
                if found := await executions.find(client, info):
                    history = History(client, found.id, found.run_id)
                    # Outside workers may be advancing the run still, though its runner has gone.
                    joinable = self._outside and found.task_queue == self.module.TASK_QUEUE
                    await history.read(salvage=not joinable)
                    log = history.log
                else:
                    log = await as_async(last_stop)(run_key(info), log)
        if log is None:
            return None
        if log.get("format", 1) > FORMAT:
            raise StoreError(f"A newer flowc has worked on run {run_id!r}. Upgrade this one.")
        _loaded.set((log, history))
        return folded(await Payloads(log["settings"]["key"]).fetch(all_parts(log))).progress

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
        log["settings"] = await self._settings(run)
        segment = RunSegment(await self.client(), self.module, self._outside, run, log, history)
        try:
            with executions.store_errors(run.id):
                await segment.drive(replies, records)
        except asyncio.CancelledError:
            self._save(run.id, segment.log)
            raise
        except BaseException:
            run.status = "running"  # Temporal may not have its end, so it counts as crashed
            raise
        self._save(run.id, segment.log)

    async def _info(self, run_id: str) -> RunInfo:
        return await self.store.io(self._registry.info, run_id)

    async def _settings(self, run: Run) -> Settings:
        return Settings(
            run_id=run.id,
            key=run_key(await self._info(run.id)),
            shape=shape_digest(self.graph),
            max_steps=self.options.max_steps,
            concurrency=self.options.concurrency if self._outside else None,
            outside=self._outside,
            events=self._outside and bool(run.session.listeners),
        )

    def _save(self, run_id: str, log: Log) -> None:
        """Temporal forgets a closed workflow in time. Threads and resumes must outlast that."""
        if not log["parts"]:  # it never got to Temporal
            return
        log["shown"] = None
        if self.store.durable:
            self.store.append(run_id, {"type": "temporal", "log": log})
        else:
            self._logs[run_id] = log

    async def _saved(self, run_id: str) -> Log | None:
        if not self.store.durable:
            return self._logs[run_id].copy() if run_id in self._logs else None
        records = await self.store.io(self.store.records, run_id)
        return next((r["log"] for r in reversed(records) if r["type"] == "temporal"), None)


def _delete_finished(logs: dict[str, Log]) -> None:
    """Nobody can read these runs once their runner has forgotten them."""
    for log in logs.values():
        if log["status"] in ("done", "denied"):
            with suppress(StoreError):
                Folder(log["settings"]["key"]).delete()
