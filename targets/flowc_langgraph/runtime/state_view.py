"""The state as LangGraph shows it: in the output, in streams and from `get_state`."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from flowc.engine import (
    Json,
    Record,
    ResumeError,
    Run,
    RunLog,
    StoreError,
    UsageError,
    Values,
    apply_delta,
    differences,
    dumps,
    plain,
    shape_of,
    thaw,
)
from flowc_langgraph.runtime.batches import Batch, log_of, numbered
from flowc_langgraph.runtime.calls import GraphCall
from flowc_langgraph.runtime.program import Program

#: The channel with all the fields.
WHOLE = "flowc:state"


class StateView:
    """What the channels of one loaded checkpoint share.

    It has an ordinary copy of the values, made when first read and then kept up by each change.
    """

    def __init__(self, program: Program, call: GraphCall | None) -> None:
        self._call = call
        self._program, self._codec = program, program.graph.schema.codec
        self.sealer = program.sealer
        #: What the log channel holds, and how many records the checkpoint says that there are.
        self.batches: Callable[[], list[Batch]] = list
        self.size = 0
        #: Set once a node has begun or restored it.
        self.run: Run | None = None
        #: Whether a new run is about to begin. The log is then an earlier run's, and may be gone.
        self.has_input = False
        self._values: Values | None = None
        self._source: object = None
        self._written: Values | None = None

    def log(self) -> RunLog:
        """Raises `LogGap` or `MissingKey`."""
        return log_of(numbered(self.batches(), self.sealer), self.size)

    def values(self) -> Values:
        source = self.run or len(self.batches())
        if self._values is None or self._source != source:
            self._values = thaw(self.run.frame.state.values) if self.run else self._stored()
            self._source = source
        return self._values

    def note(self, record: Record) -> None:
        if "changes" not in record:
            return
        delta: dict[str, Any] = {}
        written = self._written = self._written or {}
        for name, change in record["changes"].items():
            change = delta[name] = {
                key: self._codec.decode_leniently(part) for key, part in change.items()
            }
            if "set" in change:
                written[name] = change["set"]
            else:
                put = [item for _, item in change.get("put", ())]
                written[name] = [*written.get(name, ()), *put, *change["add"]]
        if self._values is not None and isinstance(self._source, Run):
            apply_delta(self._values, delta)

    def update(self) -> Values:
        """What has changed since the last update: a field's new value, or a list's new items."""
        written, self._written = self._written, None
        if written is None:
            return {}
        return {WHOLE: storable(plain(written))} if self._program.is_shown_whole else written

    def _stored(self) -> Values:
        try:
            self._check_resumable(log := self.log())
        except (StoreError, ResumeError) as error:
            if self.has_input:  # the first node raises it, if the new run needs the log
                return {}
            if self._call is None:
                raise
            self._call.fault = error
            return {}
        stored, fields = log.progress.values, self._program.graph.schema.fields
        return {
            name: self._codec.decode_leniently(stored[name]) for name in fields if name in stored
        }

    def _check_resumable(self, log: RunLog) -> None:
        """LangGraph would take a run whose next node is gone as finished, and return its state."""
        past, layout, shape = log.progress, self._program.layout, shape_of(self._program.graph)
        if past.status in ("done", "denied") or not past.run_id:
            return
        needed = {layout.names.get(name, name) for name in past.pending}
        needed |= {layout.merge} if len(past.pending) > 1 else set()
        if not needed <= layout.nodes and log.shape != shape:
            raise ResumeError(
                f"Run {past.run_id!r} has stopped at a node that the graph no longer has: "
                f"{'; '.join(differences(log.shape, shape))}. Undo the change, or use a new thread."
            )


def no_outside_updates() -> UsageError:
    return UsageError(
        "A flow's state cannot be updated from outside. "
        'Edit it at a gate, with the reply {"approve": true, "edit": {...}}.'
    )


def storable(data: Json) -> Json:
    """JSON data with text for integers over 64 bits, which LangGraph's serializer refuses."""
    return json.loads(dumps(data), parse_int=lambda s: int(s) if abs(int(s)) < 2**63 else s)
