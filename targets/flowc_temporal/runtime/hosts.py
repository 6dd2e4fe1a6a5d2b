"""Where an activity gets its run from: the runner in this process, or else the log."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, MutableMapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from cachetools import TTLCache
from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from flowc.engine import (
    Begin,
    Deployment,
    JsonData,
    Options,
    Pace,
    Record,
    Run,
    Scopes,
    Supersteps,
    digest,
    open_run,
    trace,
)
from flowc_temporal.compile.names import is_listed
from flowc_temporal.runtime.attempt import Attempt
from flowc_temporal.runtime.fanout import WorkflowDispatcher
from flowc_temporal.runtime.guards import SharedGuards
from flowc_temporal.runtime.late import PayloadLateResults
from flowc_temporal.runtime.log import (
    ANSWER,
    ActivityInput,
    ActivityResult,
    log_after,
    misfit,
    restored,
    sent_with,
)
from flowc_temporal.runtime.payloads import total
from flowc_temporal.runtime.stops import keep_stop
from flowc_temporal.runtime.tags import tag_for_current_run

Work = Callable[[Attempt], Awaitable[Callable[[], ActivityResult]]]
#: How many runs a worker keeps in memory, and for how many seconds after it last saw each.
_CACHED, _CACHED_FOR = 64, 600


class Host(ABC):
    @abstractmethod
    async def perform(self, task: ActivityInput, work: Work) -> ActivityResult:
        """Does the work of the current activity."""

    @abstractmethod
    async def steps_for(self, attempt: Attempt) -> Supersteps:
        """The run as the task's log has it. What is done to it goes to the attempt."""


class InProcessHost(Host):
    """Serves one run of a runner. Its nodes share the runner's own `Run`, as they do locally."""

    def __init__(self, run: Run) -> None:
        self._steps, self._loop = Supersteps(run), asyncio.get_running_loop()
        self._attempts: dict[object, Attempt] = {}
        self._seen: set[object] = set()
        self._stopping = False
        #: Done once a node or a gate has paused the run.
        self.paused: Future[None] = Future()
        #: An error that is not the flow's own, for the runner to raise.
        self.fault: BaseException | None = None

    async def perform(self, task: ActivityInput, work: Work) -> ActivityResult:
        info = activity.info()
        key = (info.workflow_run_id, info.activity_id)
        # The run cannot be rolled back, so a retry waits for the first attempt's work.
        if key not in self._seen:
            self._seen.add(key)
            if "room" not in task:
                self._attempts.clear()
            self._attempts[key] = Attempt(task, work, self._loop, outlives=True)
        attempt = self._attempts[key]
        try:
            report = await attempt.reported()
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            self.fault = error
            raise attempt.failure(error) from None
        if report.get("status") == "paused":
            with suppress(InvalidStateError):
                self.paused.set_result(None)
        return report

    async def steps_for(self, attempt: Attempt) -> Supersteps:
        if self._stopping:
            attempt.interrupt()
            await asyncio.Event().wait()
        attempt.payloads.secrets = self._steps.run.session.secrets
        return self._steps

    async def stop(self) -> None:
        """Cancels the work in flight, waits for it, and lets no more begin."""
        self._stopping = True
        attempts = list(self._attempts.values())
        for attempt in attempts:
            attempt.interrupt()
        ending = [asyncio.wrap_future(attempt.finished) for attempt in attempts]
        await asyncio.shield(asyncio.gather(*ending, return_exceptions=True))


@dataclass
class _Replica:
    """A run as of its first `count` records. Only forks of it are worked on."""

    run: Run | None = None
    count: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    pace: Pace = field(default_factory=Pace)
    tried: dict[str, int] = field(default_factory=dict)


class WorkerHost(Host):
    """Serves any run of a flow. It keeps recent runs, so that a step reads only what is new."""

    def __init__(self, deployment: Deployment) -> None:
        self.flow, self._deployment = deployment.graph, deployment
        #: Where the user's code runs, if not on the worker's own loop.
        self.loop: asyncio.AbstractEventLoop | None = None
        self._replicas: MutableMapping[str, _Replica] = TTLCache(_CACHED, _CACHED_FOR)

    async def perform(self, task: ActivityInput, work: Work) -> ActivityResult:
        if why := misfit(self.flow, task):
            raise ApplicationError(why)
        if is_listed(task["settings"]["key"]):
            work = partial(_keeping_stops, work)
        attempt = Attempt(task, work, self.loop or asyncio.get_running_loop(), outlives=False)
        try:
            report = await attempt.reported()
        except RPCError:  # its journal could not be stored, so another attempt must take over
            raise
        except Exception as error:
            raise attempt.failure(error) from None
        if report.get("status") == "paused" and task["settings"].get("tag", "") is None:
            report["settings"] = task["settings"] | {"tag": await tag_for_current_run()}
        return report

    async def begin(self, attempt: Attempt) -> Run:
        """Also puts this worker's options in the task's settings, for the whole run."""
        settings, options = attempt.task["settings"], await self._deployment.options()
        named, run_id = self._deployment.run_id, settings["run_id"]
        settings["unique_id"] = named(f"{run_id}@{digest(settings['key'], 8)}")
        settings["run_id"], settings["tag"] = named(run_id), None
        settings["max_steps"], settings["concurrency"] = options.max_steps, options.concurrency
        order = Begin(JsonData(await sent_with(attempt.task)), settings["run_id"])
        run = open_run(self.flow, options, None, order, "").run
        attempt.payloads.secrets = run.session.secrets
        attempt.records.append(run.first_record())
        run.session.sinks.append(attempt.records.append)
        trace(run, is_whole=False)
        return run

    async def steps_for(self, attempt: Attempt) -> Supersteps:
        return Supersteps(await self.run_for(attempt))

    async def run_for(
        self, attempt: Attempt, execution: str | None = None, scopes: Scopes | None = None
    ) -> Run:
        """A branch names the `execution` that it is a part of, and brings its own journal."""
        settings, parts = attempt.task["settings"], attempt.task["parts"]
        execution = execution or str(attempt.info.workflow_run_id)
        replica = self._replicas[execution] = self._replicas.get(execution) or _Replica()
        options = replace(
            await self._deployment.options(),
            max_steps=settings["max_steps"],
            concurrency=settings["concurrency"],
        )
        async with replica.lock:
            count = total(parts, "count")
            if replica.run is None or replica.count != count:
                known = replica.count if replica.run and replica.count < count else 0
                self._catch_up(replica, options, await attempt.payloads.fetch(parts, known))
                replica.count = count
            assert replica.run is not None
            run = replica.run.fork(options, scopes)
        session, attempt.payloads.secrets = run.session, run.session.secrets
        session.unique_id = settings.get("unique_id", run.id)
        session.ledger = SharedGuards(session.ledger, attempt.payloads, replica.tried)
        for record in await attempt.payloads.fetch(attempt.carried):
            session.apply(record)
        session.sinks.append(attempt.records.append)
        if settings["events"]:
            session.listeners.append(partial(attempt.note_event, session.codec))
        session.save, session.late_results = attempt.save, PayloadLateResults(attempt.payloads)
        session.spread = WorkflowDispatcher(run, attempt, execution, replica.pace)
        trace(run, is_whole=False)
        return run

    def _catch_up(self, replica: _Replica, options: Options, records: list[Record]) -> None:
        run, replica.run = replica.run, None  # if this fails half-way, it starts afresh
        if run is None or records[0]["type"] in ("begin", "snapshot"):
            run = restored(self.flow, options, records)
        else:
            for record in records:
                run.apply(record)
        replica.run = run


async def _keeping_stops(work: Work, attempt: Attempt) -> Callable[[], ActivityResult]:
    write = await work(attempt)

    def write_and_keep() -> ActivityResult:
        report = write()
        if report.get("status", "running") != "running" or attempt.info.activity_type == ANSWER:
            keep_stop(log_after(attempt.task, report))
        return report

    return write_and_keep
