"""The activities of a generated workflow: one for each node, and a few that every flow has."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, ClassVar

from temporalio import activity

from flowc.engine import HALTS, Deployment, Executor, FlowGraph, Listener, Run, Wiring
from flowc_temporal.runtime import log, steps
from flowc_temporal.runtime.attempt import Attempt
from flowc_temporal.runtime.fanout import carry_out
from flowc_temporal.runtime.hosts import Host, WorkersHost
from flowc_temporal.runtime.log import Report

Write = Callable[[], Report]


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
        self.deployment = Deployment(
            self.flow,
            self.wiring,
            executor=executor,
            deps=deps,
            listeners=listeners,
            max_steps=max_steps,
            concurrency=concurrency,
        )
        self.worker = WorkersHost(self.deployment)
        #: A runner puts its own here.
        self.host: Host = self.worker

    def all(self) -> list[Callable[..., Any]]:
        """What a `Worker` takes as `activities`."""
        methods = inspect.getmembers(self, inspect.iscoroutinefunction)
        return [method for name, method in methods if name.startswith(("visit_", "flowc_"))]

    async def visit(self, name: str, task: Any) -> Report:
        """Runs a node with its retries, its timeout and its route. Alone, it also merges."""
        if "room" not in task:
            return await self._move(task, lambda run, _: steps.visit(run, name, alone=True))

        async def work(attempt: Attempt) -> Write:
            run = await self.host.run_for(attempt)
            try:
                await steps.visit(run, name, alone=False)
            except HALTS as halt:
                self.host.keep_halt(attempt, run, name, halt)
            attempt.note_refusals(run)
            return attempt.partial_report

        report = await self.host.perform(task, work)
        report["node"] = name
        return report

    @activity.defn(name=log.BEGIN)
    async def flowc_begin(self, task: Any) -> Any:
        async def work(attempt: Attempt) -> Write:
            run = await self.worker.begin(attempt)
            run.start()
            return partial(attempt.report, run)

        report = await self.worker.perform(task, work)
        report["settings"] = task["settings"]
        return report

    @activity.defn(name=log.GATES)
    async def flowc_gates(self, task: Any) -> Any:
        return await self._move(task, lambda run, _: steps.open_gates(run))

    @activity.defn(name=log.MERGE)
    async def flowc_merge(self, task: Any) -> Any:
        async def merge(run: Run, attempt: Attempt) -> None:
            recall = partial(self.host.recall_halt, attempt, run)
            steps.merge(run, {name: await recall(name, ending) for name, ending in task["given"]})

        return await self._move(task, merge)

    @activity.defn(name=log.ANSWER)
    async def flowc_answer(self, task: Any) -> Any:
        async def answer(run: Run, _: Attempt) -> None:
            await run.rehearse(replies := steps.checked_replies(run, log.sent_with(task)))
            run.start(replies)

        return await self._move(task, answer)

    @activity.defn(name=log.CANCEL)
    async def flowc_cancel(self, task: Any) -> Any:
        async def work(attempt: Attempt) -> Write:
            run = await self.worker.run_for(attempt)
            run.end(asyncio.CancelledError())
            return partial(attempt.report, run)

        return await self.worker.perform(task, work)

    @activity.defn(name=log.BRANCH)
    async def flowc_branch(self, task: Any) -> Any:
        async def work(attempt: Attempt) -> Write:
            [job] = await attempt.payloads.fetch(task["given"])
            run = await self.worker.run_for(attempt, job["execution"], job["journal"])
            attempt.ending.append(await carry_out(job, run, attempt))
            attempt.note_refusals(run)
            return attempt.partial_report

        return await self.worker.perform(task, work)

    async def _move(self, task: Any, step: Callable[[Run, Attempt], Awaitable[None]]) -> Report:
        """An activity that has the run to itself, and may end it."""

        async def work(attempt: Attempt) -> Write:
            run = await self.host.run_for(attempt)
            try:
                await step(run, attempt)
            except HALTS as halt:
                attempt.conclude(run, halt)
            else:
                attempt.conclude(run, None)
            attempt.note_refusals(run)
            return partial(attempt.report, run)

        return await self.host.perform(task, work)
