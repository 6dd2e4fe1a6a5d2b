"""One run of a flow, from its input or its stored progress to its result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from flowc.errors import ApprovalDenied, FlowError, ResumeError, Unstorable
from flowc.events import EventType
from flowc.ir.graph import FlowGraph
from flowc.kernel.drafts import Drafts, drafts_in, with_drafts
from flowc.kernel.frame import Frame
from flowc.kernel.gates import denial
from flowc.kernel.journal import FORCED
from flowc.kernel.late import forget_threads
from flowc.kernel.outcome import HALTS
from flowc.kernel.position import Position
from flowc.kernel.progress import Progress, Scopes
from flowc.kernel.records import BeginRecord, Record, status_record
from flowc.kernel.rehearsal import Rehearsal
from flowc.kernel.replies import check_replies, needs_its_node, rehearse
from flowc.kernel.result import Failure, FlowResult, Status
from flowc.kernel.session import Options, Session
from flowc.requests import Deny, Paused, Reply, Request
from flowc.state.json_data import JsonData
from flowc.state.schema import Values
from flowc.state.state import State
from flowc.tools.executor import Executor

_LAST_EVENTS: dict[Status, EventType] = {
    "done": "run.finished",
    "denied": "run.finished",
    "paused": "run.paused",
    "failed": "run.failed",
    "canceled": "run.canceled",
}


class Run:
    """Make one with `begin` or `restore`. Then `start` it, step its `frame`, and `end` it.

    A run belongs to one event loop.
    """

    #: Its thread's id, for traces.
    thread: str | None = None
    #: The W3C `traceparent` of its first span, which all its later ones can be found by.
    first_span = ""

    def __init__(
        self, graph: FlowGraph, session: Session, state: State, position: Position | None = None
    ) -> None:
        self.graph, self.session, self.id = graph, session, session.run_id
        self.frame = Frame(session, graph, state, position)
        self.status: Status = "running"
        self.error: FlowError | None = None
        self.reason: str | None = None
        #: Whether this resume goes on even if a node no longer repeats its calls.
        self.is_forced = False
        #: A runner sets these, for the result's checkpoint.
        self.target, self.revision = "", 0
        session.deps_type = graph.deps_type
        if graph.children:
            session.codec.classes.learn_once(graph, lambda: (flow.state for flow in graph.family))

    @classmethod
    def begin(
        cls,
        graph: FlowGraph,
        options: Options,
        input: Any,
        run_id: str | None = None,
        remembered: Values | None = None,
    ) -> Run:
        """Raises `InputError`. `remembered` holds the fields that a thread carries over."""
        options = options.for_deps_type(graph.deps_type)
        session = Session(
            run_id or options.executor.clock.new_run_id(), options, graph.schema.codec
        )
        if remembered is not None:
            input = _first_turn(graph, input, remembered)
        return cls(graph, session, session.clock.first_state("", graph.schema, input, remembered))

    @classmethod
    def restore(cls, graph: FlowGraph, options: Options, past: Progress) -> Run:
        loops = {name: count for name, count in past.loops.items() if count and name in graph.nodes}
        position = Position(set(past.pending), dict(past.visits), loops, past.steps)
        try:
            state = State.decode(graph.schema, past.values)
        except Unstorable as error:
            raise ResumeError(f"Run {past.run_id!r} cannot be read. {error}") from None
        options = options.for_deps_type(graph.deps_type)
        run = cls(graph, Session(past.run_id, options, graph.schema.codec, past), state, position)
        run.first_span = past.first_span
        run.status = past.status  # type: ignore[assignment]
        if past.status == "denied" and past.error:
            run.reason = past.error["message"]
        elif past.error:
            run.error = FlowError(**past.error)
        return run

    def fork(self, options: Options, scopes: Scopes | None = None) -> Run:
        """A copy that can go on by itself, with the whole journal or with only these scopes."""
        session, frame = self.session, self.frame
        options = options.for_deps_type(self.graph.deps_type)
        session = session.fork(options, session.journal.scopes if scopes is None else scopes)
        fork = Run(self.graph, session, frame.state.fork(), frame.position.copy())
        fork.first_span = self.first_span
        return fork

    def leave(self) -> None:
        """Tells the observers that the run goes no further here. `end` does so."""
        for observer in self.session.observers:
            observer.run_stopped(self)

    def apply(self, record: Record) -> None:
        """Follows a record that another process made. The sinks get it too, but for a `status`."""
        session, position = self.session, self.frame.position
        if record["type"] != "edit" and record["type"] != "step":
            session.apply(record)
            return
        self.frame.state.apply(record["changes"])
        if session.codec.classes.include_secrets:
            session.secrets.collect([self.frame.state.values[name] for name in record["changes"]])
        if record["type"] == "step":
            for name in record["nodes"]:
                position.visits[name] = position.visits.get(name, 0) + 1
            position.loops = {k: n for k, n in (position.loops | record["loops"]).items() if n}
            position.steps, position.pending = record["step"], set(record["next"])
            session.journal.scopes.clear()
        session.record(record)

    def first_record(self) -> BeginRecord:
        """What a store needs of a run that has just begun."""
        record: BeginRecord = {
            "type": "begin",
            "run_id": self.id,
            "pending": [self.graph.start],
            "changes": self.frame.state.delta(),
        }
        if self.graph.remember:
            record["remember"] = list(self.graph.remember)
        return record

    def progress(self) -> Progress:
        """The whole run as JSON. It costs as much as the state is large."""
        position, session, state = self.frame.position, self.session, self.frame.state
        return Progress(
            self.id,
            state.schema.codec.encode(state.values),
            sorted(position.pending),
            dict(position.visits),
            dict(position.loops),
            position.steps,
            {scope: dict(entries) for scope, entries in session.journal.scopes.items()},
            [entry.to_dict() for entry in session.ledger.entries],
            self.status,
            self._stored_error(),
            self.first_span,
            list(self.graph.remember),
        )

    @property
    def pending(self) -> list[Request]:
        return list(map(self.session.request, self._open_ids()))

    def check(self, replies: Mapping[str, Reply]) -> None:
        """Raises `ResumeError` unless every reply can be accepted."""
        check_replies(self.frame, self._open_ids(), self._unless_standing(replies))

    async def rehearse(self, replies: Mapping[str, Reply]) -> None:
        """After `check`: raises `ResumeError` if a node would refuse a reply. Nothing changes."""
        session = self.session
        ids = [id for id, reply in replies.items() if needs_its_node(session, id, reply)]
        if ids and len(replies) > 1:  # a node that refuses the only reply leaves the run as it was
            executor = Executor(session.executor.tools.values(), clock=session.clock)
            copy = self.fork(replace(session.options, executor=executor, listeners=()))
            copy.session.rehearsal = Rehearsal(ids, session.executor.intercept is None)
            await rehearse(copy.frame, replies, is_forced=self.is_forced)

    def start(self, replies: Mapping[str, Reply] | None = None) -> None:
        """Begins or resumes, with replies that passed `check`. A denied gate raises its `Halt`."""
        session = self.session
        self.status, self.error = "running", None
        for id, reply in (replies or {}).items():
            session.note_reply(id, reply)
        if self.is_forced or session.is_forced:
            session.journal.put(FORCED, {"loose": True} if self.is_forced else None)
        for observer in session.observers:
            observer.run_started(self)
        if session.sinks:
            self._record_status()
        if session.listeners:
            session.emit("run.started")
        for id in session.journal.waiting if session.journal.scopes else ():
            if id.endswith(":gate") and isinstance(denied := session.reply(id), Deny):
                raise denial(session.request(id), denied)

    def end(self, halt: BaseException | None = None) -> None:
        """Stops the run: done, or as a `Halt` says. Any other exception means canceled."""
        session = self.session
        if halt is None:
            self.status = "done"
        elif isinstance(halt, Paused):
            self.status = "paused"
        elif isinstance(halt, FlowError):
            self.status, self.error = "failed", halt
        elif isinstance(halt, ApprovalDenied):
            self.status, self.reason = "denied", halt.reason
        else:
            self.status, self.error = "canceled", None
        if halt is not None:
            session.journal.waiting = halt.ids if isinstance(halt, Paused) else []
        if session.threads or session.threads_taken:
            forget_threads(session, for_good=self.status in ("done", "denied"))
        if self.error:
            self.error.result = self.result()
        if session.observers:
            self.leave()
        if session.sinks:
            self._record_status()
        if session.listeners:
            error = self.error and self.error.message
            node = self.error and self.error.node
            session.emit(
                _LAST_EVENTS[self.status],
                node=node,
                data=self.status,
                error=error,
                result=self.result(),
            )

    async def drive(self, replies: Mapping[str, Reply] | None = None) -> None:
        """Starts, takes every superstep in this process, and ends."""
        try:
            self.start(replies)
            await self.frame.drive()
        except HALTS as halt:
            self.end(halt)
        else:
            self.end()

    def drafts(self) -> Drafts:
        """The finished turns of conversations that have not merged, by their fields."""
        journal = self.session.journal.scopes
        if not (journal and self.graph.histories) or self.status == "done":
            return {}
        return drafts_in(journal, self.session.codec, closed=self.status in ("canceled", "denied"))

    def shown_state(self) -> State:
        """A copy of the state, with the `drafts`."""
        state = self.frame.state
        if drafts := self.drafts():
            return State(state.schema, with_drafts(state.schema, dict(state.values), drafts))
        return state.fork()

    def result(self) -> FlowResult[Any]:
        position, error = self.frame.position, self.error
        return FlowResult(
            self.id,
            self.status,
            dict(position.visits),
            position.steps,
            self.pending,
            list(self.session.ledger.entries),
            Failure(error.kind, error.node, error.message, error.path) if error else None,
            self.reason,
            self.shown_state(),
            (self.graph.name, self.target, self.revision),
        )

    def _unless_standing(self, replies: Mapping[str, Reply]) -> Mapping[str, Reply]:
        """After a mismatch, the resume may be repeated word for word. Its replies had no effect."""
        if not (self.error and self.error.kind == "replay" and isinstance(replies, Mapping)):
            return replies
        return {id: r for id, r in replies.items() if r is None or r != self.session.reply(str(id))}

    def _open_ids(self) -> list[str]:
        journal = self.session.journal
        return (
            []
            if self.status in ("done", "denied", "canceled")
            else journal.unanswered(journal.waiting)
        )

    def _stored_error(self) -> dict[str, Any] | None:
        if error := self.error:
            return asdict(Failure(error.kind, error.node, error.message, error.path))
        return None if self.reason is None else {"message": self.reason}

    def _record_status(self) -> None:
        record = status_record(self.session.clock.now(), self.status, self._stored_error())
        if self.first_span and self.status == "running":
            record["first_span"] = self.first_span
        self.session.record(record)


def _first_turn(graph: FlowGraph, input: Any, remembered: Values) -> Any:
    """Later turns may give a list field one element, so a thread's first turn may too."""
    if isinstance(input, JsonData):
        return input.part(_first_turn(graph, input.data, remembered))
    if not isinstance(input, Mapping):
        return input
    lists = {name for name in graph.remember if graph.merges[name].kind in ("append", "keyed")}
    lists -= remembered.keys()
    return {k: [v] if k in lists and not isinstance(v, list) else v for k, v in input.items()}
