"""What a run gives back."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any, Generic, Literal, TypeVar

from flowc.errors import ErrorKind, ResumeError
from flowc.requests import Request
from flowc.state.codec import thaw
from flowc.state.shown import shown_output, shown_state
from flowc.state.state import State
from flowc.tools.ledger import LedgerEntry

S = TypeVar("S")
#: Only `runner.get` gives `running`, or `crashed` for a run whose process died.
Status = Literal["done", "paused", "denied", "failed", "canceled", "running", "crashed"]


@dataclass(frozen=True, slots=True)
class FlowCheckpoint:
    """Names one moment of a stored run. Resuming from it is refused once the run has moved on."""

    run_id: str
    flow: str
    target: str
    revision: int

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> FlowCheckpoint:
        try:
            return cls(**json.loads(text))
        except (ValueError, TypeError) as error:
            raise ResumeError(f"This is not what FlowCheckpoint.to_json() gives: {error}") from None


@dataclass(frozen=True, slots=True)
class Failure:
    kind: ErrorKind
    node: str | None
    message: str
    path: str = ""


@dataclass(repr=False, eq=False, slots=True)
class FlowResult(Generic[S]):
    run_id: str
    status: Status
    #: Merged visits by node. Nodes that were not visited are left out.
    visits: dict[str, int]
    #: Merged supersteps.
    steps: int
    pending: list[Request]
    ledger: list[LedgerEntry]
    error: Failure | None
    #: Why the run was denied.
    reason: str | None
    _state: State
    _moment: tuple[str, str, int]
    _model: S | None = None

    @property
    def checkpoint(self) -> FlowCheckpoint:
        return FlowCheckpoint(self.run_id, *self._moment)

    @property
    def state(self) -> S:
        """An ordinary instance of the state model."""
        if self._model is None:
            self._model = self._state.schema.instance(thaw(self._state.values), frozen=False)
        return self._model

    @property
    def output(self) -> dict[str, Any]:
        """The fields that the flow declares as its `outputs`, or else all of them."""
        return {name: getattr(self.state, name) for name in self._state.schema.outputs}

    def shown_output(self) -> dict[str, Any]:
        """`output`, as `to_dict` shows the state."""
        return shown_output(self._state.schema, self._state.values)

    def to_dict(self) -> dict[str, Any]:
        """The result as JSON data for people, without secrets or what the state's model hides."""
        error = self.error
        return {
            "run_id": self.run_id,
            "status": self.status,
            "state": shown_state(self._state.schema, self._state.values),
            "visits": self.visits,
            "steps": self.steps,
            "pending": [request.to_dict() for request in self.pending],
            "error": error and {"kind": error.kind, "node": error.node, "message": error.message},
        }

    def __repr__(self) -> str:
        names = ("run_id", "status", "state", "visits", "steps", "pending")
        return f"FlowResult({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"
