"""The records in which a run reports each change. Every target stores these, in its own way."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NotRequired, TypedDict, final

from flowc.state.codec import Json

#: How each field has changed, in the codec's JSON: see `State.delta`.
Delta = dict[str, Json]


@final
class BeginRecord(TypedDict):
    """The first state."""

    type: Literal["begin"]
    run_id: str
    pending: list[str]
    changes: Delta
    notes: NotRequired[dict[str, str]]
    #: The fields that the flow remembers on a thread, if any.
    remember: NotRequired[list[str]]


@final
class EditRecord(TypedDict):
    """Fields that were set between supersteps."""

    type: Literal["edit"]
    changes: Delta


@final
class EntryRecord(TypedDict):
    """A change to the journal. A null entry removes it."""

    type: Literal["entry"]
    scope: str
    key: str
    entry: dict[str, Json] | None


@final
class CallRecord(TypedDict):
    """A line of the ledger."""

    type: Literal["call"]
    index: int
    entry: dict[str, Any]


@final
class StepRecord(TypedDict):
    """A superstep. It empties the journal."""

    type: Literal["step"]
    step: int
    at: float
    nodes: list[str]
    next: list[str]
    loops: dict[str, int]
    changes: Delta


@final
class StatusRecord(TypedDict):
    """The run has started or stopped."""

    type: Literal["status"]
    at: float
    status: str
    error: dict[str, Any] | None
    #: See `Run.first_span`.
    first_span: NotRequired[str]


@final
class ShapeRecord(TypedDict):
    """The shape of the flow that the run goes on under."""

    type: Literal["shape"]
    shape: dict[str, str]


@final
class SnapshotRecord(TypedDict):
    """Stands for all the records before it. Format 1 called it `history` on LangGraph."""

    type: Literal["snapshot", "history"]
    #: The fields of `Progress`.
    progress: dict[str, Any]
    #: The others are those of `RunLog`.
    shape: NotRequired[dict[str, str]]
    earlier: NotRequired[Json]
    tag: NotRequired[str]


@final
class LateRecord(TypedDict):
    """How a sync tool's thread has ended, after its caller had left. Only flowc's store has it."""

    type: Literal["late"]
    thread: str
    ending: dict[str, Json]


@final
class EngineLogRecord(TypedDict):
    """A copy of what Temporal holds of a run, as Temporal forgets a closed workflow in time."""

    type: Literal["temporal"]
    log: Json


Record = (
    BeginRecord
    | EditRecord
    | EntryRecord
    | CallRecord
    | StepRecord
    | StatusRecord
    | ShapeRecord
    | SnapshotRecord
    | LateRecord
    | EngineLogRecord
)
Sink = Callable[[Record], None]


def status_record(at: float, status: str, error: Json = None) -> StatusRecord:
    return {"type": "status", "at": at, "status": status, "error": error}
