"""What a workflow and its activities tell each other. It is all plain JSON.

The workflow holds a run's `Log`, and never looks inside its records. It hands each activity a
`ActivityInput` with the records so far, and folds in the `ActivityResult` that comes back.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any, NotRequired, TypedDict

from flowc.engine import (
    DEFAULT_MAX_STEPS,
    FlowGraph,
    LogGap,
    Options,
    Record,
    Resume,
    Run,
    RunLog,
    as_async,
    open_run,
    shape_of,
)
from flowc_temporal.compile.names import shape_digest
from flowc_temporal.runtime.payloads import Part, total
from flowc_temporal.runtime.sealing import is_sealed_message, opened

BEGIN, GATES, MERGE, ANSWER, CHECK, BRANCH, CANCEL = (
    f"flowc.{name}" for name in ("begin", "gates", "merge", "answer", "check", "branch", "cancel")
)
PROCEED = "flowc.proceed"
#: Of these messages and their records. A worker leaves a run of a later format to newer workers.
#: A change to the workflow's own commands needs `workflow.patched` instead, so that runs replay.
FORMAT = 2
#: In the place of a branch's task, for a workflow that only shows that a worker is there.
PING = "ping"


class Settings(TypedDict):
    run_id: str
    #: Names its folder in the payload store.
    key: str
    shape: str
    max_steps: int
    concurrency: int | None
    #: Whether a runner wants the run's events sent back.
    events: bool
    #: Whether a runner has left the run to outside workers, which keep its stops.
    outside: NotRequired[bool]
    #: What idempotency keys start with, if not `run_id`. A workflow's id can be used again.
    unique_id: NotRequired[str]
    #: What a plain client sees after each request's id. None until its run first pauses.
    tag: NotRequired[str | None]


class ActivityInput(TypedDict):
    settings: Settings
    parts: list[Part]
    #: The size of the log when it was last replaced by a snapshot.
    snapshot: int
    format: NotRequired[int]
    #: The journal of an earlier try that Temporal knows as another activity.
    carried: NotRequired[list[Part]]
    #: Set for a node with siblings: how many bytes it may return inline.
    room: NotRequired[int]
    #: What only this kind of activity needs.
    given: NotRequired[Any]
    #: A client's input or answers, as JSON text, which keeps the order of their keys.
    sent: NotRequired[str]


class ActivityResult(TypedDict):
    records: list[Part]
    #: Events and refused answers, which are for the runner and stay out of the log.
    notes: list[Part]
    #: A halt or a branch's value, if there is one.
    ending: list[Part]
    format: NotRequired[int]
    #: Set by a node with siblings, which leaves the rest to the merge.
    node: NotRequired[str]
    #: Set if it was cancelled. The records say what had finished.
    interrupted: NotRequired[bool]
    status: NotRequired[str]
    pending: NotRequired[list[str]]
    #: The whole log, if it has been made smaller.
    parts: NotRequired[list[Part]]
    snapshot: NotRequired[int]
    #: Set when the run begins, gets its tag, or is resumed by a runner. A replay thus gets them.
    settings: NotRequired[Settings]
    #: Why nodes have refused answers, by request id.
    refusals: NotRequired[dict[str, str]]
    #: Once the run has ended, its result for people.
    shown: NotRequired[dict[str, Any]]


class Visit(TypedDict):
    node: str
    records: list[Part]
    ending: list[Part]


class Log(TypedDict):
    settings: Settings
    parts: list[Part]
    snapshot: int
    #: The siblings that have reported in this superstep.
    visits: list[Visit]
    pending: list[str]
    status: str
    #: How many reports have been folded in.
    reports: int
    shown: dict[str, Any] | None
    #: The latest that any report has had.
    format: NotRequired[int]
    #: Those since the last answers.
    refusals: NotRequired[dict[str, str]]


def first_settings(run_id: str, key: str, shape: str) -> Settings:
    """Of a run that a plain client starts, until a worker has added its own options."""
    return Settings(
        run_id=run_id,
        key=key,
        shape=shape,
        max_steps=DEFAULT_MAX_STEPS,
        concurrency=None,
        events=False,
    )


def tag_of(run: Log | ActivityInput) -> str:
    return run["settings"].get("tag") or ""


def new_log(settings: Settings) -> Log:
    return Log(
        settings=settings,
        parts=[],
        snapshot=0,
        visits=[],
        pending=[],
        status="running",
        reports=0,
        shown=None,
    )


def all_parts(log: Log) -> list[Part]:
    return log["parts"] + [part for visit in log["visits"] for part in visit["records"]]


def length_of(log: Log | None) -> int:
    """How many records the run has made. It only grows."""
    return total(all_parts(log), "count") if log else 0


def misfit(flow: FlowGraph, run: Log | ActivityInput) -> str | None:
    """Why this worker must leave the run to another."""
    if run["settings"]["shape"] != shape_digest(flow):
        return f"This worker's {flow.name!r} has another shape."
    if run.get("format", 1) > FORMAT:
        return "A newer flowc has worked on this run. Upgrade this worker."
    return None


def task_for(log: Log) -> ActivityInput:
    return ActivityInput(
        settings=log["settings"],
        parts=all_parts(log),
        snapshot=log["snapshot"],
        format=log.get("format", 1),
    )


async def sent_with(task: ActivityInput) -> Any:
    """What a client has sent. Format 1 has it as `given`."""
    sent = json.loads(task["sent"]) if "sent" in task else task["given"]
    return await as_async(opened)(sent) if is_sealed_message(sent) else sent


def log_after(task: ActivityInput, report: ActivityResult) -> Log:
    """The log as the workflow will have it, for an activity that had the run to itself."""
    log = new_log(task["settings"])
    log["parts"], log["snapshot"] = task["parts"], task["snapshot"]
    advance(log, report)
    return log


def advance(log: Log, report: ActivityResult) -> None:
    log["reports"] += 1
    log["format"] = max(log.get("format", 1), report.get("format", 1))
    earlier = {} if log["status"] == "paused" else log.get("refusals", {})
    log["refusals"] = earlier | report.get("refusals", {})
    if "node" in report:
        visit = Visit(node=report["node"], records=report["records"], ending=report["ending"])
        log["visits"].append(visit)
        return
    log["parts"] = report.get("parts") or all_parts(log) + report["records"]
    log["visits"] = []
    log["settings"] = report.get("settings", log["settings"])
    log["snapshot"] = report.get("snapshot", log["snapshot"])
    log["status"] = report.get("status", log["status"])
    log["pending"] = report.get("pending", log["pending"])
    log["shown"] = report.get("shown")


def folded(records: Sequence[Record]) -> RunLog:
    """Raises `LogGap`."""
    log = RunLog()

    def numbered() -> Iterator[Record]:
        for record in records:
            if record["type"] == "call":  # workers that ran side by side numbered theirs alike
                record["index"] = len(log.progress.ledger)
            yield record

    if not log.follow(numbered()):
        raise LogGap("The log that Temporal holds of this run lacks a part. Nothing was run.")
    return log


def restored(flow: FlowGraph, options: Options, records: Sequence[Record]) -> Run:
    """For a caller who has compared the shape in the run's settings with the flow's."""
    log = folded(records)
    log.shape = shape_of(flow)
    return open_run(flow, options, log, Resume(), "").run
