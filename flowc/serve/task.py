"""A task as it is reported: plain JSON data with keys masked, in seconds since the epoch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from flowc.canvas.executions import Execution, ExecutionStatus
from flowc.canvas.masking import Vault
from flowc.state.codec import plain
from flowc.state.shown import shown

TaskStatus = Literal["pending", "processing", "succeeded", "failed", "canceled"]
ENDED = ("succeeded", "failed", "canceled")
#: How the type of an event ends, for what has just taken this status.
VERBS = {
    "pending": "ACCEPTED",
    "processing": "STARTED",
    "running": "STARTED",
    "paused": "PAUSED",
    "succeeded": "FINISHED",
    "failed": "FAILED",
    "canceled": "CANCELED",
}
_HEADING = ("id", "flow", "target", "thread", "status", "paused", "created", "started", "ended")


@dataclass(slots=True)
class Call:
    """A call of a tool or a model. Its usage is filled in when the task pauses or ends."""

    id: str
    tool: str
    node: str | None
    started: float
    ended: float | None = None
    status: ExecutionStatus = "running"
    args: Any = None
    result: Any = None
    error: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0


@dataclass(eq=False)
class Task:
    """Its id is also that of its run. The service keeps it up to date while it is held."""

    id: str
    flow: str
    target: str
    created: float
    #: The digest of the canvas, if one was submitted.
    canvas: str | None = None
    thread: str | None = None
    status: TaskStatus = "pending"
    #: A task that waits for replies is still `processing`.
    paused: bool = False
    started: float | None = None
    ended: float | None = None
    #: Whether its run was canceled only because the service was closing.
    interrupted: bool = False
    inputs: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    #: `kind`, `node` and `message`.
    error: dict[str, Any] | None = None
    #: The requests that it waits for.
    pending: list[dict[str, Any]] = field(default_factory=list)
    executions: dict[str, Execution] = field(default_factory=dict)
    calls: dict[str, Call] = field(default_factory=dict)
    #: Not masked, and so never reported: the encoded inputs, and the outputs where those differ.
    given: Any = field(default=None, repr=False)
    unmasked: dict[str, Any] | None = field(default=None, repr=False)
    #: Of what has been stored, in bytes.
    size: int = 0

    @property
    def terminated(self) -> bool:
        return self.status in ENDED

    @property
    def result(self) -> dict[str, Any] | None:
        """The outputs of a task that has succeeded, with any keys that it was meant to give."""
        return (self.unmasked or self.outputs) if self.status == "succeeded" else None

    def heading(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _HEADING}

    def summary(self) -> dict[str, Any]:
        details = {name: getattr(self, name) for name in ("inputs", "outputs", "error", "pending")}
        return self.heading() | details | {"usage": usage(self.calls.values())}

    def to_dict(self) -> dict[str, Any]:
        return self.summary() | {
            "executions": list(map(fields_of, self.executions.values())),
            "calls": list(map(fields_of, self.calls.values())),
        }


@dataclass(frozen=True, slots=True)
class TaskEvent:
    #: `TASK_`, `NODE_` or `CALL_` and one of `VERBS`; or `TOKEN` or `PROGRESS`.
    type: str
    task: str
    time: float
    node: str | None
    #: The task's summary, the execution, the call, or the message.
    data: Any


def usage(calls: Iterable[Call]) -> dict[str, Any]:
    calls, names = list(calls), ("input_tokens", "output_tokens", "cost")
    return {name: sum(getattr(call, name) for call in calls) for name in names}


def fields_of(record: Execution | Call | TaskEvent) -> dict[str, Any]:
    """`asdict` without its deep copy."""
    return {name: getattr(record, name) for name in record.__slots__}


def masked(value: Any) -> Any:
    """A Python flow's value as JSON, without secrets, nor what goes by the name of a key."""
    return plain(Vault().conceal(shown(value)))
