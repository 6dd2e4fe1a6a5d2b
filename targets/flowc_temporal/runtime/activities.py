"""The activities of a generated workflow: one for each node, and a few that every flow has."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, ClassVar

from temporalio import activity

from flowc.engine import (
    HALTS,
    Deployment,
    Executor,
    FlowGraph,
    Json,
    Listener,
    Options,
    ResumeError,
    Secrets,
    Supersteps,
    Wiring,
    as_async,
    carry_out,
    dump_halt,
    load_halt,
)
from flowc_temporal.runtime.answers import checked_replies
from flowc_temporal.runtime.attempt import Attempt, failure_of
from flowc_temporal.runtime.hosts import Host, WorkerHost
from flowc_temporal.runtime.liveness import lost_after
from flowc_temporal.runtime.log import (
    ANSWER,
    BEGIN,
    BRANCH,
    CANCEL,
    CHECK,
    GATES,
    MERGE,
    ActivityResult,
    restored,
    sent_with,
    tag_of,
)
from flowc_temporal.runtime.payloads import Payloads

Write = Callable[[], ActivityResult]


class FlowActivities:
    """The base of a flow's activities. Options that are given win over the `wiring`.

    `max_steps` and `concurrency` are for the runs that plain clients start.
    """

    flow: ClassVar[FlowGraph]
    wiring: ClassVar[Wiring | None] = None

    def __init__(
        self,
        *,
        executor: Executor | None = None,
        deps: Any = None,
        listeners: Sequence[Listener] = (),
        max_steps: int | None = None,
        concurrency: int | None = None,
    ) -> None:
        lost_after()  # a bad setting is refused now, and not by each workflow
        self.deployment = Deployment(
            self.flow,
            self.wiring,
            executor=executor,
            deps=deps,
            listeners=listeners,
            max_steps=max_steps,
            concurrency=concurrency,
        )
        self.worker = WorkerHost(self.deployment)
        #: A runner puts its own here.
        self.host: Host = self.worker

    def all(self) -> list[Callable[..., Any]]:
        """What a `Worker` takes as `activities`."""
        methods = inspect.getmembers(self, inspect.iscoroutinefunction)
        return [method for name, method in methods if name.startswith(("visit_", "flowc_"))]

    async def visit(self, name: str, task: Any) -> ActivityResult:
        """Runs a node with its retries, its timeout and its route. Alone, it also merges."""

        async def alone(steps: Supersteps, _: Attempt) -> None:
            await steps.open()
            await steps.visit(name)
            steps.commit()

        async def among_siblings(attempt: Attempt) -> Write:
            steps = await self.host.steps_for(attempt)
            try:
                await steps.open()
                halt = await steps.visit(name, commits_here=False)
            except HALTS as at_the_step_limit:
                halt = at_the_step_limit
            if halt:
                attempt.ending.append(dump_halt(halt, steps.run))
            attempt.note_refusals(steps.run)
            return attempt.partial_report

        if "room" not in task:
            return await _move(self.host, task, alone)
        report = await self.host.perform(task, among_siblings)
        report["node"] = name
        return report

    @activity.defn(name=BEGIN)
    async def flowc_begin(self, task: Any) -> Any:
        async def work(attempt: Attempt) -> Write:
            run = await self.worker.begin(attempt)
            run.start()
            return partial(attempt.report, run)

        report = await self.worker.perform(task, work)
        report["settings"] = task["settings"]
        return report

    @activity.defn(name=GATES)
    async def flowc_gates(self, task: Any) -> Any:
        return await _move(self.host, task, lambda steps, _: steps.open())

    @activity.defn(name=MERGE)
    async def flowc_merge(self, task: Any) -> Any:
        async def merge(steps: Supersteps, attempt: Attempt) -> None:
            await steps.open()  # which finds the siblings that have finished in the journal
            for name, ending in task["given"]:
                if steps.is_due(name):  # in a runner's process, it has the very exception
                    [halt] = await attempt.payloads.fetch(ending)
                    steps.halted(name, load_halt(halt, steps.run))
            steps.commit()

        return await _move(self.host, task, merge)

    @activity.defn(name=ANSWER)
    async def flowc_answer(self, task: Any) -> Any:
        async def answer(steps: Supersteps, _: Attempt) -> None:
            replies = checked_replies(steps.run, await sent_with(task), tag_of(task))
            await steps.run.rehearse(replies)
            steps.run.start(replies)

        return await _move(self.host, task, answer)

    @activity.defn(name=CHECK)
    async def flowc_check(self, task: Any) -> None:
        """Refuses answers that are not worth their wait. It is a local activity, with no report."""
        secrets = Secrets()
        try:
            records = await Payloads(task["settings"]["key"]).fetch(task["parts"])
            run = await as_async(restored)(self.flow, Options(), records)
            secrets = run.session.secrets
            if not await as_async(checked_replies)(run, await sent_with(task), tag_of(task)):
                raise ResumeError("The run is already running, and no answer was given.")
        except Exception as error:
            raise failure_of(error, secrets) from None

    @activity.defn(name=CANCEL)
    async def flowc_cancel(self, task: Any) -> Any:
        async def work(attempt: Attempt) -> Write:
            run = await self.worker.run_for(attempt)
            run.end(asyncio.CancelledError())
            return partial(attempt.report, run)

        return await self.worker.perform(task, work)

    @activity.defn(name=BRANCH)
    async def flowc_branch(self, task: Any) -> Any:
        async def work(attempt: Attempt) -> Write:
            async def fetch(shared: Json) -> Json:
                return (await attempt.payloads.fetch(shared))[0]

            job = await fetch(task["given"])
            run = await self.worker.run_for(attempt, job["execution"], job["journal"])
            attempt.ending.append(await carry_out(job, run, fetch))
            attempt.note_refusals(run)
            return attempt.partial_report

        return await self.worker.perform(task, work)


async def _move(
    host: Host, task: Any, step: Callable[[Supersteps, Attempt], Awaitable[object]]
) -> ActivityResult:
    """An activity that has the run to itself, and may end it."""

    async def work(attempt: Attempt) -> Write:
        steps = await host.steps_for(attempt)
        try:
            await step(steps, attempt)
        except HALTS as halt:
            attempt.conclude(steps.run, halt)
        else:
            attempt.conclude(steps.run, None)
        attempt.note_refusals(steps.run)
        return partial(attempt.report, steps.run)

    return await host.perform(task, work)
