"""The workflow's side: which activities run next. None of the user's nodes or routes runs here."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import Any, ClassVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from flowc.engine import FlowGraph, Options, ResumeError, Run, ready_among
from flowc_temporal.compile.names import is_listed, is_runners_queue, shape_digest, type_name
from flowc_temporal.runtime.answers import by_id, checked_replies
from flowc_temporal.runtime.liveness import lost_after
from flowc_temporal.runtime.log import (
    ANSWER,
    BEGIN,
    BRANCH,
    CANCEL,
    CHECK,
    GATES,
    MERGE,
    PING,
    PROCEED,
    ActivityInput,
    ActivityResult,
    Log,
    advance,
    first_settings,
    misfit,
    new_log,
    restored,
    tag_of,
    task_for,
)
from flowc_temporal.runtime.payloads import ROOM, Payloads, weight
from flowc_temporal.runtime.results import shown_requests, shown_result
from flowc_temporal.runtime.sealing import is_sealed_message

#: Nodes have retries and timeouts of their own. These are for lost workers.
_RETRIES = RetryPolicy(timedelta(seconds=0.2), 2, timedelta(seconds=10), maximum_attempts=20)
#: Turns of the event loop between a cancel's arrival and passing it on to an activity.
_TURNS_TO_TAKE_A_REPORT = 5
#: What a run waits out, and the seconds between its tries.
_MENDABLE, _FIRST_WAIT, _LONGEST_WAIT = ("MissingKey", "LogGap"), 2, 600
_NO_TIMEOUT, _CHECK_TIMEOUT = timedelta(days=3650), timedelta(minutes=5)
_HISTORY_EVENTS, _HISTORY_BYTES = 2_000, 8_000_000
#: Siblings: the most in a superstep, the most in flight, and the bytes that they share.
MAX_WIDTH, _WINDOW, _SHARED_BYTES = 5_000, 500, 1_000_000


class FlowWorkflow:
    """The base of a generated workflow, with its updates and queries."""

    flow: ClassVar[FlowGraph]

    def __init__(self) -> None:
        self._log: Log
        self._broken = False
        #: How many `resume` updates are under way, and the one whose turn it is.
        self._resumes, self._turn = 0, asyncio.Lock()
        self._answering: asyncio.Task[Any] | None = None

    async def begin(self, input: Any, log: Log | None) -> None:
        """Begins a run from its input, or takes one over from its log."""
        info = workflow.info()
        # A retried workflow is the same run, but each of a cron schedule is another.
        execution = info.run_id if info.cron_schedule else info.first_execution_run_id
        key = f"{info.workflow_id}/{execution}"
        settings = first_settings(info.workflow_id, key, shape_digest(self.flow))
        self._log = log or new_log(settings)
        if log is None:
            await self._fold(await self._activity(BEGIN, self._task_with(input)))

    async def next_superstep(self) -> list[str]:
        """The nodes to run, once their gates are approved. There are none when the run ends."""
        async with self._recording_a_cancel():
            return await self._next_superstep()

    async def run_superstep(self, ready: Sequence[str]) -> None:
        """A node that is alone merges its own writes. Siblings are followed by a merge."""
        async with self._recording_a_cancel():
            await self._run_superstep(ready)

    async def _next_superstep(self) -> list[str]:
        log = self._log
        while log["status"] in ("running", "paused"):
            if workflow.cancellation_reason() is not None:
                raise asyncio.CancelledError
            if why := misfit(self.flow, log):
                # Unlike an ApplicationError, this leaves the run for another worker.
                raise RuntimeError(why)
            if self._answering:
                await workflow.wait_condition(lambda: not self._answering)
            elif self._must_continue_as_new():
                workflow.continue_as_new(args=[None, log])
            elif log["status"] == "paused":
                await workflow.wait_condition(
                    lambda: bool(self._answering) or log["status"] != "paused"
                )
            elif not (ready := ready_among(self.flow, log["pending"])):
                await self._advance(MERGE, [])
            else:
                if not (log["visits"] or self.flow.gates.isdisjoint(ready)):
                    await self._advance(GATES)
                if log["status"] == "running" and workflow.cancellation_reason() is None:
                    return ready
        return []

    async def _run_superstep(self, ready: Sequence[str]) -> None:
        log = self._log
        if len(ready) == 1:
            return await self._advance(type_name(ready[0]))
        if len(ready) > MAX_WIDTH:
            self._broken = True
            raise ApplicationError(
                f"A superstep has {len(ready):,} nodes, and Temporal's messages hold at most "
                f"{MAX_WIDTH:,}. Use a Map, which has no such limit."
            )
        task = task_for(log)
        task["parts"], task["room"] = log["parts"], min(ROOM, _SHARED_BYTES // 4 // len(ready))
        waiting = iter(sorted({*ready} - {visit["node"] for visit in log["visits"]}))

        async def visit_in_turn() -> None:
            while workflow.cancellation_reason() is None and (name := next(waiting, None)):
                await self._fold(await self._activity(type_name(name), task))
                if self._must_continue_as_new():
                    break

        window = min(_WINDOW, _SHARED_BYTES // weight(log["parts"]), len(ready))
        turns = range(min(window, log["settings"]["concurrency"] or window))
        for end in await asyncio.gather(*(visit_in_turn() for _ in turns), return_exceptions=True):
            if end is not None:
                raise end
        if len(log["visits"]) == len(ready) and workflow.cancellation_reason() is None:
            halted = [
                [visit["node"], visit["ending"]] for visit in log["visits"] if visit["ending"]
            ]
            await self._advance(MERGE, halted)

    async def run_branch(self, task: Any) -> ActivityResult | None:
        """Has some worker run one item, task or sub-flow node, for a node that waits for it."""
        return None if task == PING else await self._activity(BRANCH, task)

    async def result(self) -> dict[str, Any]:
        """How the run ended. A failed run fails its workflow."""
        await workflow.wait_condition(workflow.all_handlers_finished)
        shown = self._log["shown"] or {}
        if error := shown.get("error"):
            raise ApplicationError(error["message"], shown, type=error["kind"])
        return shown

    @workflow.update
    async def resume(self, answers: Any = None) -> None:
        """Answers all or some of the pending requests, by id. A refusal changes nothing.

        Answers that find the run busy with others wait for its next pause.
        """
        is_busy = self._resumes > 0 or self.status() == "running"
        self._resumes += 1
        try:
            if is_busy:  # so that none counts for a request that is only asked later
                await self._check_in_activity(answers)
            async with self._turn:
                if self.status() == "running":
                    await self._check_in_activity(answers)  # one ahead may have been its twin
                    await workflow.wait_condition(lambda: self.status() != "running")
                self._check_open()
                await self._answer(answers)
        except ActivityError as error:
            self._check_open()
            raise error.cause or error from None
        finally:
            self._resumes -= 1

    @resume.validator
    def _check_answers(self, answers: Any = None) -> None:
        self._check_open()
        if is_runners_queue(workflow.info().task_queue):  # that worker leaves at the next pause
            self._check_paused()
        try:
            # A validator must be quick, so what needs the payload store is left to an activity.
            is_sealed = is_sealed_message(by_id(answers))
            if not is_sealed and all("text" in part for part in self._log["parts"]):
                checked_replies(self._restored(), answers, tag_of(self._log))
        except ResumeError as error:
            raise _refusal(str(error)) from None

    async def _check_in_activity(self, answers: Any) -> None:
        task = self._task_with(answers)
        await workflow.execute_local_activity(CHECK, task, start_to_close_timeout=_CHECK_TIMEOUT)

    async def _answer(self, answers: Any) -> None:
        self._answering = asyncio.current_task()
        try:
            advance(self._log, report := await _execute(ANSWER, self._task_with(answers)))
        finally:
            self._answering = None
        if report.get("interrupted"):
            self._check_open()

    @workflow.update(name=PROCEED)
    def proceed(self, seen: int, report: Any) -> None:
        """`resume` for a runner, which has checked the answers and recorded them in `report`."""
        advance(self._log, report)

    @proceed.validator
    def _check_current(self, seen: int, report: Any) -> None:
        self._check_paused()
        if seen != self._log["reports"]:
            raise _refusal("The run has moved on. Read it again.")

    @workflow.query
    def status(self) -> str:
        status = self._log["status"] if hasattr(self, "_log") else "running"
        if status in ("running", "paused") and workflow.cancellation_reason() is not None:
            return "canceled"
        return "failed" if self._broken else status

    @workflow.query
    def state(self) -> Any:
        """The state after the latest superstep, with secrets masked."""
        return shown_result(self._restored(), "")["state"] if self._log["parts"] else {}

    @workflow.query
    def pending(self, skip: int = 0) -> Any:
        """The requests that the run waits for. If there are very many, `skip` gives the next."""
        if self.status() != "paused":
            return []
        tag, whys = tag_of(self._log), self._log.get("refusals", {})
        refusals = {id + tag: {"refusal": why} for id, why in whys.items()}
        return [r | refusals.get(r["id"], {}) for r in shown_requests(self._restored(), tag, skip)]

    @asynccontextmanager
    async def _recording_a_cancel(self) -> AsyncIterator[None]:
        """Ends a canceled run in its log, and for the worker's listeners."""
        try:
            yield
        except (asyncio.CancelledError, ActivityError):
            if (
                workflow.cancellation_reason() is not None
                and not is_runners_queue(workflow.info().task_queue)  # that runner ends it
                and workflow.patched(CANCEL)
            ):
                # The SDK starts an update before it tells of a cancel that came earlier.
                if self._answering:
                    self._answering.cancel()
                await workflow.wait_condition(lambda: not self._resumes)
                if self._log["status"] in ("running", "paused"):
                    with suppress(ActivityError):
                        await self._advance(CANCEL)
            raise

    def _check_open(self) -> None:
        if (status := self.status()) not in ("running", "paused"):
            raise _refusal(f"The run takes no more answers: its status is {status!r}.") from None
        if not (hasattr(self, "_log") and self._log["parts"]):
            raise _refusal("The run has asked nothing yet.")

    def _check_paused(self) -> None:
        if self._answering or self.status() != "paused":
            raise _refusal("The run is not waiting for answers.")

    def _must_continue_as_new(self) -> bool:
        """Answers that wait would be lost. Their turn comes within this superstep."""
        return _history_is_full() and not self._resumes

    def _restored(self) -> Run:
        """Only for queries and validators, which Temporal neither records nor replays."""
        records = Payloads(self._log["settings"]["key"]).unpack(self._log["parts"])
        return restored(self.flow, Options(), records)

    def _task_with(self, sent: Any) -> ActivityInput:
        task = task_for(self._log)
        task["sent"] = json.dumps(sent, ensure_ascii=False, separators=(",", ":"))
        return task

    async def _advance(self, activity: str, given: Any = None) -> None:
        task = task_for(self._log)
        task["given"] = given
        await self._fold(await self._activity(activity, task))

    async def _fold(self, report: ActivityResult) -> None:
        advance(self._log, report)
        if report.get("interrupted"):  # a runner stops its own worker's nodes before it tells us
            await workflow.wait_condition(lambda: workflow.cancellation_reason() is not None)

    async def _activity(self, name: str, task: ActivityInput) -> ActivityResult:
        wait = _FIRST_WAIT
        while True:
            try:
                return await _execute(name, task)
            except ActivityError as error:
                cause = error.cause
                # A runner can resume a failed workflow. A plain client's run would be lost.
                if not (isinstance(cause, ApplicationError) and cause.type in _MENDABLE) or (
                    is_listed(task["settings"]["key"]) or workflow.cancellation_reason() is not None
                ):
                    self._broken = True
                    raise
            workflow.logger.warning("The run waits: %s", cause.message)
            task = task.copy()
            task["carried"] = cause.details[0]
            await workflow.sleep(wait, summary=cause.message[:200])
            wait = min(2 * wait, _LONGEST_WAIT)


def _refusal(why: str) -> ApplicationError:
    return ApplicationError(why, type="ResumeError")


async def _execute(name: str, task: ActivityInput) -> ActivityResult:
    running: asyncio.Task[ActivityResult] = workflow.start_activity(
        name,
        task,
        start_to_close_timeout=_NO_TIMEOUT,
        heartbeat_timeout=lost_after(),
        retry_policy=_RETRIES,
        # A cancelled activity still reports what it had finished.
        cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
    )
    while not running.done():
        try:
            await workflow.wait([running])
        except asyncio.CancelledError:
            # The SDK drops a report that comes in one workflow task with the cancel.
            for _ in range(_TURNS_TO_TAKE_A_REPORT):
                await asyncio.sleep(0)
            running.cancel()
    return running.result()


def _history_is_full() -> bool:
    info = workflow.info()
    return (
        info.is_continue_as_new_suggested()
        or info.get_current_history_length() > _HISTORY_EVENTS
        or info.get_current_history_size() > _HISTORY_BYTES
    )
