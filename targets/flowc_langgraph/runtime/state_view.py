"""The state as LangGraph shows it: in the output, in streams and from `get_state`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from typing import Any

from flowc.engine import (
    Drafts,
    Json,
    Outcome,
    Record,
    ResumeError,
    Run,
    RunLog,
    StoreError,
    Values,
    apply_delta,
    differences,
    drafts_in,
    dumps,
    shape_of,
    thaw,
    with_drafts,
)
from flowc_langgraph.runtime.batches import Batch, Numbered, log_of, numbered
from flowc_langgraph.runtime.calls import GraphCall
from flowc_langgraph.runtime.program import Program
from flowc_langgraph.runtime.transcripts import Transcripts
from flowc_langgraph.runtime.writes import own_writes

#: The channel with all the outputs.
WHOLE = "flowc:state"


class StateView:
    """What the channels of one loaded checkpoint share.

    It has an ordinary copy of the values, made when first read and then kept up by each change.
    """

    def __init__(self, program: Program, call: GraphCall | None) -> None:
        self._call = call
        self._program, self._schema = program, program.graph.schema
        self.sealer, self.transcripts = program.sealer, Transcripts()
        #: What the log channel holds, and how many records the checkpoint says that there are.
        self.batches: Callable[[], list[Batch]] = list
        self.size = 0
        #: Records that are stored beside the checkpoint, for a reader who has looked for them.
        self.later: Numbered = {}
        #: Set once a node has begun or restored it.
        self.run: Run | None = None
        #: Whether a new run is about to begin. The log is then an earlier run's, and may be gone.
        self.has_input = False
        self.input: Any = None
        #: Whether the last node to return has changed an output.
        self.has_news = False
        #: Whether LangGraph has taken a step from its stored writes, without running its nodes.
        self.has_recovered = False
        self._values: Values | None = None
        self._source: object = None
        self._stored_drafts: Drafts = {}
        self._changed: list[str] = []

    def log(self) -> RunLog:
        """Raises `LogGap` or `MissingKey`."""
        if not (self.size or self.later or self.batches()):
            return RunLog()
        log = log_of(numbered(self.batches(), self.sealer), self.size)
        log.follow(filter(None, self.later.values()))
        return log

    def values(self) -> Values:
        """Every field, as it has merged."""
        source = self.run or (len(self.batches()), len(self.later))
        if self._values is None or self._source != source:
            self.transcripts.forget()
            self._values = thaw(self.run.frame.state.values) if self.run else self._stored()
            self._source = source
        return self._values

    def field(self, name: str) -> Any:
        """A value for a reader to keep. Raises `KeyError` if the thread has none."""
        value = self.values()[name]
        if name not in self._program.message_fields:
            return value.copy() if type(value) is list else value  # the view's lists grow in place
        if name in self.drafts():
            return self.shown_with_drafts(name)
        return None if value is None else list(self.transcripts.shown(name, value))

    def fields(self, names: Iterable[str]) -> Values:
        values = self.values()
        return {name: self.field(name) for name in names if name in values}

    def drafts(self) -> Drafts:
        """The finished turns of conversations that have not merged."""
        return self.run.drafts() if self.run else self._stored_drafts

    def with_drafts(self, name: str) -> Any:
        some = {name: self.values().get(name)}
        return thaw(with_drafts(self._schema, some, self.drafts())[name])

    def shown_with_drafts(self, name: str) -> list[Any]:
        merged = len(self.values().get(name) or ())
        return self.transcripts.shown_once(name, self.with_drafts(name) or [], merged)

    def follow(self, run: Run, *, is_new: bool) -> None:
        """From now on it shows this run, whose records `note` must get."""
        chats = self._program.message_fields
        remembered = chats.intersection(self._program.graph.remember) if is_new else ()
        before = {name: self.with_drafts(name) for name in remembered}
        self.run, self.later = run, {}
        if not chats:
            return
        values = self.values()  # `note` compares each change with these
        if is_new:
            self.transcripts.begin(run.id, {name: (before[name], values[name]) for name in before})
        self.transcripts.run_id = run.id

    def note(self, record: Record) -> None:
        if "changes" not in record:
            return
        changes, decode = record["changes"], self._schema.codec.decode_leniently
        self._changed += changes
        if self._values is None or self._source is not self.run or record["type"] == "begin":
            return
        delta: dict[str, Any] = {}
        for name, change in changes.items():
            delta[name] = {key: decode(part) for key, part in change.items()}
            if name in self._program.message_fields:
                self.transcripts.change(name, self._values[name] or (), delta[name])
        apply_delta(self._values, delta)

    def writes_of(self, outcome: Outcome) -> Values:
        """What a node has written to the outputs. Call it before that merges."""
        writes = own_writes(outcome, self._schema)
        for name in self._program.message_fields and self._program.message_fields & writes.keys():
            before, adds = self.values()[name] or (), self._schema.fields[name].kind == "append"
            writes[name] = self.transcripts.written(
                name, outcome.node.name, before, writes[name], adds=adds
            )
        return writes

    def news(self) -> list[str]:
        """The outputs that have changed since it was last asked."""
        changed, self._changed = self._changed, []
        return list(filter(self._program.outputs.__contains__, changed))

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
        past, codec = log.progress, self._schema.codec
        self.transcripts.run_id, self._stored_drafts = past.run_id, {}
        if self._program.graph.histories and past.status != "done":
            is_over = self.has_input or past.status in ("canceled", "denied")
            self._stored_drafts = drafts_in(past.journal, codec, closed=is_over)
        stored = past.values if past.run_id or not log.earlier else log.earlier["values"]
        return {
            name: codec.decode_leniently(stored[name])
            for name in self._schema.fields
            if name in stored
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


def storable(data: Json) -> Json:
    """JSON data with text for integers over 64 bits, which LangGraph's serializer refuses."""
    return json.loads(dumps(data), parse_int=lambda s: int(s) if abs(int(s)) < 2**63 else s)
