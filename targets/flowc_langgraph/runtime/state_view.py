"""The state as LangGraph shows it: in the output, in streams and from `get_state`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from flowc.engine import (
    Json,
    Record,
    ResumeError,
    Run,
    Unstorable,
    Values,
    apply_delta,
    differences,
    dumps,
    plain,
    thaw,
)
from flowc_langgraph.runtime.batches import Batch, History

if TYPE_CHECKING:
    from flowc_langgraph.steps import Steps

#: The channel with all the fields.
WHOLE = "flowc:state"


class Shown:
    """An ordinary copy of the values, made when first read and then kept up by each change."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._codec = steps, steps.graph.schema.codec
        self._values: Values | None = None
        self._source: object = None
        self._written: Values | None = None

    def values(self, run: Run | None, batches: list[Batch]) -> Values:
        source = run or len(batches)
        if self._values is None or self._source != source:
            self._source = source
            self._values = thaw(run.frame.state.values) if run else self._stored(batches)
        return self._values

    def note(self, record: Record) -> None:
        if "changes" not in record:
            return
        delta: dict[str, Any] = {}
        written = self._written = self._written or {}
        for name, change in record["changes"].items():
            change = delta[name] = {key: self._decode(part) for key, part in change.items()}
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
        return {WHOLE: storable(plain(written))} if self._steps.shown_whole else written

    def _stored(self, batches: list[Batch]) -> Values:
        history = History.of(batches)
        self._check_resumable(history)
        stored, fields = history.progress.values, self._steps.graph.schema.fields
        return {name: self._decode(stored[name]) for name in fields if name in stored}

    def _check_resumable(self, history: History) -> None:
        """LangGraph would take a run whose next node is gone as finished, and return its state."""
        past, layout = history.progress, self._steps.layout
        if past.status in ("done", "denied") or not past.run_id:
            return
        needed = {layout.names.get(name, name) for name in past.pending}
        needed |= {layout.pause} if past.status == "paused" else set()
        needed |= {layout.merge} if len(past.pending) > 1 else set()
        if not needed <= layout.nodes and history.shape != self._steps.shape:
            changes = "; ".join(differences(history.shape, self._steps.shape))
            raise ResumeError(
                f"Run {past.run_id!r} has stopped at a node that the graph no longer has: "
                f"{changes}. Undo the change, or use a new thread."
            )

    def _decode(self, data: Json) -> Any:
        try:
            return self._codec.decode(data)
        except Unstorable:  # its class has changed, or is not loaded yet
            return self._codec.decode(data, loose=True)


def storable(data: Json) -> Json:
    """JSON data with text for integers over 64 bits, which LangGraph's serializer refuses."""
    return json.loads(dumps(data), parse_int=lambda s: int(s) if abs(int(s)) < 2**63 else s)
