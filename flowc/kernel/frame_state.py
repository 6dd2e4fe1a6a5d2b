"""Where one flow in progress stands. Its nodes and gates see this much of their `Frame`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from flowc.errors import (
    ErrorKind,
    FlowError,
    InvalidUpdate,
    MergeConflict,
    ReplayError,
    TimedOut,
)
from flowc.ir.graph import FlowGraph
from flowc.kernel.advice import advice
from flowc.kernel.position import Position
from flowc.kernel.raised import masked_error
from flowc.kernel.session import Session
from flowc.state.schema import Update
from flowc.state.state import State

KINDS: dict[type, ErrorKind] = {
    TimedOut: "timeout",
    InvalidUpdate: "invalid_update",
    MergeConflict: "merge_conflict",
    ReplayError: "replay",
}


class FrameState:
    """The run's own flow, or a sub-flow, whose ids start with `prefix` and paths with `path`.

    A sub-flow stores no steps. Its visits are in the journal, and a resume replays them.
    """

    #: A sub-flow's fields that its parents write back unchanged, up to the run's own state.
    root_fields: Collection[str] = ()
    #: The `order_of` the node that runs this sub-flow.
    order: Sequence[int | str] = ()

    def __init__(
        self,
        session: Session,
        graph: FlowGraph,
        state: State,
        position: Position | None = None,
        prefix: str = "",
        path: str = "",
        retrying: bool = False,
    ) -> None:
        self.session, self.graph, self.state = session, graph, state
        self.position = position or Position({graph.start})
        self.prefix, self.path, self.retrying = prefix, path, retrying
        self._collect_secrets(state.values)

    def edit(self, update: Update) -> None:
        """Merges an update between supersteps."""
        changes = self.state.merge([("edit", update)])
        self._collect_secrets(update)
        if self.session.sinks and not self.prefix:
            self.session.record({"type": "edit", "changes": self.state.delta(changes)})

    def visit_id(self, name: str, ahead: int = 1) -> str:
        return f"{self.prefix}{self.graph.name}:{name}:{self.position.visits.get(name, 0) + ahead}"

    def root_field(self, name: str | None) -> str | None:
        """The name, if what is written to that field ends up in the run's own."""
        return name if not self.prefix or name in self.root_fields else None

    def order_of(self, name: str) -> list[int | str]:
        """Sorts the visits within one of the run's supersteps as their writes would merge."""
        return [*self.order, self.position.steps, name]

    def failure(self, name: str, error: BaseException, kind: ErrorKind | None = None) -> FlowError:
        """Any error as the failure of a node. One from a sub-flow keeps its kind and its path."""
        secrets = self.session.secrets
        known, error = KINDS.get(type(error)), masked_error(error, secrets)
        if isinstance(error, FlowError) and error.result is None:
            own = error.node == name and error.path == name
            failure = FlowError(
                error.kind,
                name,
                secrets.redact(error.message),
                self.path + name if own else error.path,
            )
            failure.__cause__ = error.__cause__
            return failure
        message = secrets.redact(str(error)) if known else secrets.describe(error)
        message += advice(error, self.graph.schema)
        if notes := getattr(error, "__notes__", None):
            message += f" ({secrets.redact('; '.join(notes))})"
        failure = FlowError(kind or known or "node", name, message, self.path + name)
        failure.__cause__ = error
        return failure

    def _collect_secrets(self, values: Any) -> None:
        if self.state.schema.codec.classes.include_secrets:
            self.session.secrets.collect(values)
