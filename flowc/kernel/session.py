"""What all the frames and nodes of one run share."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from flowc.errors import Unstorable, UnusableResult, UsageError, explain
from flowc.events import Event, EventType, Listener, publish
from flowc.kernel.journal import FORCED, Entry, Journal
from flowc.kernel.late_results import LateResults
from flowc.kernel.progress import Progress, Scopes
from flowc.kernel.records import Record, Sink
from flowc.kernel.rehearsal import Rehearsal
from flowc.kernel.spread import Spread
from flowc.requests import Approve, Deny, Reply, Request, reply_from_dict, reply_to_dict
from flowc.state.codec import Codec, Doubts, Json
from flowc.state.records import with_replaced
from flowc.state.sealing import Sealer, users_sealer
from flowc.state.secrets import DepsSecrets, Secrets
from flowc.tools.executor import Executor
from flowc.tools.ledger import Ledger, LedgerEntry
from flowc.tools.site import ask_port

DEFAULT_MAX_STEPS = 10_000
_YIELD_EVERY = 64


@dataclass(frozen=True, slots=True)
class Options:
    """How a flow is run, on any target."""

    executor: Executor = field(default_factory=Executor)
    #: The most nodes that run at once, sub-flows' included.
    concurrency: int | None = None
    max_steps: int = DEFAULT_MAX_STEPS
    deps: Any = None
    listeners: Sequence[Listener] = ()
    #: Kept with each new run, in the first record of a durable store.
    notes: Mapping[str, str] = field(default_factory=dict)
    #: Encrypts what an engine stores of the run's secrets.
    sealer: Sealer = field(default_factory=users_sealer, repr=False, compare=False)
    deps_secrets: DepsSecrets | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.deps is not None and not (
            self.deps_secrets and self.deps_secrets.deps is self.deps
        ):
            object.__setattr__(self, "deps_secrets", DepsSecrets(self.deps))
        for name, value in (("concurrency", self.concurrency), ("max_steps", self.max_steps)):
            least = 1 if name == "concurrency" else 0
            if (value is not None or not least) and (type(value) is not int or value < least):
                raise UsageError(f"{name}={value!r} must be a whole number, {least} or more.")

    def for_deps_type(self, deps_type: type | None) -> Options:
        """With a mapping, or no deps at all, made into that type. Any other object stays."""
        if deps_type is None or not (self.deps is None or type(self.deps) is dict):
            return self
        try:
            return replace(self, deps=_deps_adapter(deps_type).validate_python(self.deps or {}))
        except PydanticUserError:  # it is no model, dataclass or TypedDict
            return self
        except ValidationError as error:
            if self.deps is None:  # `ctx.deps` says so, in the process that needs them
                return self
            message = f"The deps do not fit {deps_type.__name__}: {explain(error)}"
            raise UsageError(message) from None


_deps_adapter = lru_cache(maxsize=256)(TypeAdapter[Any])


class Session:
    spread: Spread | None = None
    #: `Frame.drive` awaits this before each of the run's supersteps, for records to be stored.
    barrier: Callable[[], Awaitable[None]] | None = None
    #: Returns once all records so far are durable. A call's result waits for it. None if the run
    #: does not outlive the process.
    save: Callable[[], Awaitable[None]] | None = None
    #: Set once a wait for `save` has been cancelled, as by a node's timeout.
    was_save_cut = False
    #: Why `save` failed. The run then stops as if it had crashed.
    fault: Exception | None = None
    late_results = LateResults()
    #: Set in a copy of the run that only checks replies.
    rehearsal: Rehearsal | None = None
    #: Whether a `TaskWatch` is in place for as long as the run advances.
    is_watched = False
    #: Each `Observer` stands around each visit, item and call. None costs nothing.
    observers: Sequence[Any] = ()
    #: Takes a sub-flow's supersteps in the engine's own way, in place of `Frame.take_supersteps`.
    drive_subflow: Callable[[Any], Awaitable[None]] | None = None
    #: Gives `ctx.native`.
    native: Callable[[], Any] | None = None
    #: That of the run's flow.
    deps_type: type | None = None

    def __init__(
        self, run_id: str, options: Options, codec: Codec, past: Progress | None = None
    ) -> None:
        self.run_id, self.options, self.codec = run_id, options, codec
        #: Tells the run from any other, for a target whose clients may use a run's id again.
        self.unique_id = run_id
        self.executor, self.clock = options.executor, options.executor.clock
        #: Each gets every `Record`. While there is none, no record is built.
        self.sinks: list[Sink] = []
        #: Each gets every `Event`. While there is none, no event is built.
        self.listeners: list[Listener] = [*options.listeners, *options.executor.listeners]
        #: Each gets only `token` and `progress` events.
        self.streams: list[Listener] = []
        self.journal = Journal(self.sinks, past.journal if past else None)
        entries = [LedgerEntry(**entry) for entry in past.ledger] if past else ()
        self.ledger = Ledger(entries, _ledger_recorder(self.sinks, len(entries)))
        self.slots = asyncio.Semaphore(options.concurrency) if options.concurrency else None
        #: Why replies failed the checks that only their node could make, by request id.
        self.rejected: dict[str, str] = {}
        self.secrets = Secrets(deps=options.deps_secrets)
        #: The names of threads that outlived their calls: by call id, and those that have ended.
        self.threads: dict[str, str] = {}
        self.threads_taken: list[str] = []
        for scope, stored in past.journal.items() if past else ():
            self.threads |= {
                f"{scope}:{k}": e["thread"] for k, e in stored.items() if "thread" in e
            }

    @property
    def is_forced(self) -> bool:
        """Whether this resume goes on even if the code no longer fits what is journaled."""
        return bool(self.journal.get(FORCED))

    def fork(self, options: Options, scopes: Scopes) -> Session:
        """A session with its own sinks and listeners, and this journal. The guards stay shared."""
        session = Session(self.run_id, options, self.codec, Progress(journal=scopes))
        session.ledger = self.ledger.fork(_ledger_recorder(session.sinks, len(self.ledger.entries)))
        session.secrets, session.unique_id = self.secrets, self.unique_id
        session.native = self.native
        return session

    def apply(self, record: Record) -> None:
        """Takes on an `entry` or a `call` from another process, as if it had been made here."""
        if record["type"] == "entry":
            self.journal.put(id := f"{record['scope']}:{record['key']}", record["entry"])
            if name := (record["entry"] or {}).get("thread"):
                self.threads[id] = name
            else:
                self.threads.pop(id, None)
        elif record["type"] == "call":
            entry = LedgerEntry(**record["entry"])
            self.ledger.admit(entry.tool, entry.call_id, None, None)
            self.ledger.add(entry)

    def record(self, record: Record) -> None:
        for sink in self.sinks:
            sink(record)

    def emit(self, type: EventType, **details: Any) -> None:
        streams = self.streams if type in ("token", "progress") else ()
        event = Event(type, self.run_id, self.clock.now(), **details, secrets=self.secrets)
        publish(event, [*self.listeners, *streams])

    @property
    def _sealing(self) -> Entry:
        """A reply or a result is plain text until it is validated, and may then be a secret."""
        return {"private": {"$": "secret"}} if self.codec.classes.include_secrets else {}

    def result_to_store(self, value: Any) -> Entry:
        """A call's `value` as JSON, or else why it is `unusable`."""
        try:
            data, types = self.codec.encode_with_types(value)
        except Unstorable as error:
            with suppress(RecursionError):  # it holds itself
                if (simpler := with_replaced(value, _as_plain_text)) is not value:
                    return self.result_to_store(simpler) | {"simplified": True}
            return {"unusable": str(error)}
        return {"value": data, **({"types": types} if types else {}), **self._sealing}

    def stored_result(self, id: str, stored: Entry, *, is_final: bool = True) -> Any:
        """The inverse of `result_to_store`. `is_final` is false if a resume calls again."""
        doubts = Doubts(stored.get("types", {}))
        try:
            if "unusable" in stored:
                raise Unstorable(stored["unusable"])
            value = self.codec.decode(stored["value"], doubts=doubts)
            if doubts.found and not self.is_forced:
                raise Unstorable(
                    f"{doubts.found[0]}. Undo that, or resume with force=True (--force)."
                )
        except (Unstorable, ValueError) as error:  # the second is from an enum that has changed
            if not is_final:
                raise Unstorable(f"The result of {id}: {error}") from None
            raise UnusableResult(id, str(error)) from None
        return value

    def request(self, id: str) -> Request:
        return Request(id, **self.codec.decode_leniently(self.journal.get(id)["request"]["fields"]))

    def reply(self, id: str) -> Reply | None:
        stored = self.journal.get(id).get("reply")
        return None if stored is None else reply_from_dict(self.codec.decode(stored))

    def note_request(
        self, request: Request, expects: Json, *, is_whole: bool, **entry: Any
    ) -> None:
        """Journals a request. A reply is checked against `expects`, in full if that `is_whole`."""
        names = ("kind", "node", "payload", "tool", "question", "path", "schema")
        fields = self.codec.encode({name: getattr(request, name) for name in names})
        stored = {"fields": fields, "expects": expects, "whole": is_whole}
        if self.journal.get(request.id).get("request") != stored:
            self.journal.update(request.id, request=stored, **entry, **self._sealing)

    def note_reply(self, id: str, reply: Reply) -> None:
        self.journal.update(id, reply=self.codec.encode(reply_to_dict(reply)), **self._sealing)

    def reject(self, id: str, why: object) -> None:
        self.journal.drop(id, "reply")
        self.rejected[id] = self.secrets.redact(str(why))

    async def consult(self, request: Request) -> Approve | Deny | None:
        """The approval port's decision, which is journaled like any other reply."""
        decision = await ask_port(self.executor.approval, request)
        if decision is not None:
            self.note_reply(request.id, decision)
        return decision

    def still_waits(self, ids: list[str]) -> bool:
        """Whether work that paused for these requests has no reason to run again yet."""
        return self.executor.approval is None and bool(ids) and self.journal.unanswered(ids) == ids


def _as_plain_text(value: Any) -> Any:
    """Libraries return their own subclasses of `str`, which could not be stored."""
    return str.__str__(value) if isinstance(value, str) and not isinstance(value, Enum) else value


def _ledger_recorder(sinks: list[Sink], index: int) -> Any:
    def record(entry: LedgerEntry) -> None:
        nonlocal index
        for sink in sinks:
            sink({"type": "call", "index": index, "entry": entry.to_dict()})
        index += 1

    return record


class Slot:
    """One node's share of the run's concurrency."""

    def __init__(self, slots: asyncio.Semaphore) -> None:
        self._slots, self._held, self._loans = slots, False, 0
        self._turn = asyncio.Lock()

    async def acquire(self) -> None:
        async with self._turn:  # or one item could wait for the slot that another has just taken
            if self._held or self._loans:
                return
            await self._slots.acquire()
            if self._loans:
                self._slots.release()
            else:
                self._held = True

    def release(self) -> None:
        if self._held:
            self._held = False
            self._slots.release()

    @asynccontextmanager
    async def lent(self) -> AsyncIterator[None]:
        """Gives the slot up while the node waits for sub-flows."""
        self._loans += 1
        self.release()
        try:
            yield
        finally:
            self._loans -= 1
            task = asyncio.current_task()
            if not self._loans and not (task and task.cancelling()):
                await self.acquire()


class Pacer:
    """Lets cancellation, timeouts and other tasks in, even if the work itself never waits."""

    __slots__ = ("_before", "_task", "_turns")

    def __init__(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._task = task
        self._before, self._turns = self._task.cancelling(), 0

    def due(self) -> bool:
        self._turns += 1
        return self._turns % _YIELD_EVERY == 0 or self._task.cancelling() > 0

    async def rest(self) -> None:
        await asyncio.sleep(0)
        if self._task.cancelling() > self._before:  # user code swallowed the cancellation
            raise asyncio.CancelledError
