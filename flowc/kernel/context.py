"""`ctx`: what a node, a Map's worker or a tool can do inside a run."""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, overload

from pydantic import PydanticUserError, TypeAdapter

from flowc.errors import Unstorable, UsageError, why_refused
from flowc.events import EventType
from flowc.kernel.calls import Call, Kind
from flowc.kernel.drafts import draft
from flowc.kernel.frame_state import FrameState
from flowc.kernel.observers import observed
from flowc.kernel.scope import Scope
from flowc.kernel.session import Slot
from flowc.kernel.site import RunSite
from flowc.requests import Answer, Paused, Request
from flowc.state.codec import digest
from flowc.state.hints import Hints
from flowc.state.json_data import JsonData, validated, with_floats
from flowc.state.records import with_own_classes
from flowc.state.shown import shown
from flowc.tools.functions import as_async
from flowc.tools.site import MessagePlace, ToolCall
from flowc.tools.tool import Tool

T = TypeVar("T")
_UNSAFE = re.compile(r"[^\w.-]", re.ASCII)
#: How much of each argument is journaled, to show how a later call differs.
_SUMMARY_WIDTH = 120


def safe_key(text: str) -> str:
    """Any text as part of an id, which shells and URLs then leave alone."""
    return _UNSAFE.sub(lambda found: f"+{ord(found[0]):x}+", text)


class Context:
    """A node that is resumed runs from its top. `call`, `once` and `ask` then replay."""

    __slots__ = ("attempt", "frame", "id", "node", "path", "retrying", "scope", "slot")

    def __init__(
        self,
        frame: FrameState,
        id: str,
        node: str,
        path: str,
        attempt: int,
        retrying: bool,
        slot: Slot | None,
    ) -> None:
        #: The id of this visit, item or call.
        self.id = id
        self.node = node
        #: The node's place inside sub-flows and Maps, such as "research[2]/search".
        self.path = path
        #: 1, and then one more for each retry.
        self.attempt = attempt
        self.frame, self.retrying, self.slot = frame, retrying, slot
        self.scope = Scope(frame.session, id, retrying)

    @property
    def run_id(self) -> str:
        return self.frame.session.run_id

    @property
    def deps(self) -> Any:
        """What the runner was given as `deps`. It is never stored."""
        session = self.frame.session
        if session.options.deps is None and (needed := session.deps_type):
            raise UsageError(
                f"The flow needs a {needed.__name__} as its deps, and was given none. Pass deps= "
                "(--deps), or set `deps` in the flow's module."
            )
        return session.options.deps

    @property
    def native(self) -> Any:
        """The engine's own context: LangGraph's `Runtime`, or ADK's `Context`. Otherwise None."""
        find = self.frame.session.native
        return find() if find else None

    @property
    def idempotency_key(self) -> str:
        """The same on every retry and resume of this work, and different for any other."""
        return f"{self.frame.session.unique_id}:{self.id}"

    @property
    def streaming(self) -> bool:
        """Whether anyone listens to `token` and `progress`."""
        return bool(self.frame.session.listeners or self.frame.session.streams)

    @overload
    def call(self, tool: Callable[..., Awaitable[T]], /, **args: Any) -> Coroutine[Any, Any, T]: ...
    @overload
    def call(self, tool: Callable[..., T], /, **args: Any) -> Coroutine[Any, Any, T]: ...
    @overload
    def call(self, tool: object, /, **args: Any) -> Coroutine[Any, Any, Any]: ...
    def call(self, tool: Any, /, **args: Any) -> Coroutine[Any, Any, Any]:
        """Calls a tool (or the executor's, by name) once, however often the node runs."""
        found = self.frame.session.executor.find(tool)
        return self._call(found, args, "model" if found.kind == "model" else "tool", None)

    @overload
    def once(self, name: str, fn: Callable[[], Awaitable[T]]) -> Coroutine[Any, Any, T]: ...
    @overload
    def once(self, name: str, fn: Callable[[], T]) -> Coroutine[Any, Any, T]: ...
    def once(self, name: str, fn: Callable[[], Any]) -> Coroutine[Any, Any, Any]:
        """The result of `fn()` the first time, and the same again on a replay."""
        return self.scope.prepare(
            Call("once", f"{safe_key(name)}-once"), partial(self._once, name, fn)
        )

    @overload
    def ask(self, question: str, type: type[T], payload: Any = None) -> Coroutine[Any, Any, T]: ...
    @overload
    def ask(
        self, question: str, type: Any = str, payload: Any = None
    ) -> Coroutine[Any, Any, Any]: ...
    def ask(self, question: str, type: Any = str, payload: Any = None) -> Coroutine[Any, Any, Any]:
        """Pauses the run until someone gives an `Answer` of this type."""
        self.frame.session.codec.classes.learn(type)
        call = Call("ask", self._stem("ask", [question, payload]))
        call.summary = self._summary({"question": question, "payload": payload})
        return self.scope.prepare(call, partial(self._ask, question, type, payload))

    def progress(self, message: Any) -> None:
        """Streams a message to the run's listeners. Sync functions can call it too."""
        self._stream("progress", message)

    def token(self, text: str) -> None:
        """Streams a piece of a model's reply."""
        self._stream("token", text)

    def take_turn(
        self,
        model: Tool[..., Any],
        request: Mapping[str, Any],
        read: Callable[[Any], T],
        place: MessagePlace,
    ) -> Coroutine[Any, Any, T]:
        """For conversations: `read(reply)`. If its error fails the node, a resume asks again.

        A finished turn replays by its place, even if the request has changed since.
        """
        return self._call(model, request, "turn", read, None, place)

    def call_with_json(
        self, tool: Tool[..., Any], args: JsonData, place: MessagePlace | None = None
    ) -> Coroutine[Any, Any, Any]:
        """For actions: `call`, with arguments that came as a JSON object, as from a model."""
        return self._call(tool, with_floats(args), "tool", None, args, place)

    def draft(self, place: MessagePlace, message: Mapping[str, Any]) -> None:
        """For conversations: a message that counts even if the node never finishes."""
        if place.field:
            draft(self.frame, self.id, self.node, place.field, place.position, message)

    def learn_types(self, tool: Tool[..., Any]) -> None:
        """For conversations: tells the run of a tool's classes and secrets, before any call."""
        classes = self.frame.session.codec.classes
        classes.learn_once(tool, lambda: (tool.returns, *tool.parameters.values()))

    def for_call(self, id: str, attempt: int, *, retrying: bool) -> Context:
        """The context of a tool that this one calls."""
        retrying = retrying or self.retrying or attempt > 1
        return Context(self.frame, id, self.node, self.path, attempt, retrying, self.slot)

    async def branch(self, key: str, work: Callable[..., Awaitable[Any]], *args: Any) -> Any:
        """For actions: runs `work(ctx, *args)` as an item with its own journal, unless finished.

        It raises `Paused` without stopping other branches. Let them finish, then raise one
        `Paused` with all their ids. If `work` is a method of the node's action, a target may run
        it on another worker.
        """
        session = self.frame.session
        id = self.scope.claim(key if key.isdecimal() and key.isascii() else safe_key(key))
        entry = session.journal.get(id)
        if "value" in entry:
            return session.codec.decode(entry["value"])
        if session.rehearsal and not session.rehearsal.reaches(id):
            raise Paused(())
        if "paused" in entry and session.still_waits(entry["paused"]):
            raise Paused(entry["paused"])
        if session.clock.stagger:
            await session.clock.stagger(id)
        ctx = Context(
            self.frame, id, self.node, f"{self.path}[{key}]", self.attempt, self.retrying, self.slot
        )
        try:
            if session.observers:
                value = await observed(session.observers, "item", partial(ctx._do, work, args), ctx)
            else:
                value = await ctx._do(work, args)
        except Paused as pause:
            if entry.get("paused") != pause.ids:
                session.journal.put(id, {"paused": pause.ids})
            raise
        session.journal.put(id, {"value": session.codec.encode(value)})
        return value

    def _do(self, work: Callable[..., Awaitable[Any]], args: Sequence[Any]) -> Awaitable[Any]:
        spread = self.frame.session.spread
        return spread.branch(self, work, args) if spread else self.scope.run(work(self, *args))

    def _stem(self, name: str, arguments: Any) -> str:
        session = self.frame.session
        try:
            stored = session.codec.encode(arguments, masked=True)
        except Unstorable as error:
            raise Unstorable(
                f"The arguments of {name!r} must be storable, to replay it. {error}"
            ) from None
        if session.codec.classes.include_secrets:
            session.secrets.collect(arguments)
        return f"{safe_key(name)}-{digest(stored)}"

    def _summary(self, args: Mapping[str, Any]) -> str:
        masked = self.frame.session.secrets.redact_within(args)
        return ", ".join([f"{name}={_in_short(value)}" for name, value in masked.items()])

    def _call(
        self,
        tool: Tool[..., Any],
        args: Mapping[str, Any],
        kind: Kind,
        check: Callable[[Any], Any] | None,
        source: JsonData | None = None,
        message: MessagePlace | None = None,
    ) -> Coroutine[Any, Any, Any]:
        session, codec = self.frame.session, self.frame.session.codec
        self.learn_types(tool)
        call, given = Call(kind, self._stem(tool.name, args), check=check), dict(args)
        if kind == "tool":
            call.summary, given = self._summary(args), with_own_classes(given)
            call.identity = lambda: (tool.identity, digest(codec.encode(args)))
            call.answers = message.position if message and message.field else None

        async def execute(call: Call) -> Any:
            # The call may rest on what is yet to be stored: a sub-flow's state, or the draft of
            # the message that asks for it, without which a thread would not know of the call.
            if self.frame.prefix or call.answers is not None:
                await self.scope.stored()
            made = ToolCall(self.scope.id_of(call), self.run_id, tool, given, ctx=self)
            made.branch, made.source, made.message = call.place[0], source, message
            return await session.executor.execute(made, RunSite(self, call))

        return self.scope.prepare(call, execute)

    def _once(self, name: str, fn: Callable[[], Any], call: Call) -> Awaitable[Any]:
        if intercept := self.frame.session.executor.intercept:
            tool = Tool(fn, name=name, kind="once")
            made = ToolCall(self.scope.id_of(call), self.run_id, tool, {}, ctx=self)
            made.branch = call.place[0]
            return intercept(made, as_async(fn))
        return as_async(fn)()

    async def _ask(self, question: str, hint: Any, payload: Any, call: Call) -> Any:
        session, adapter, id = self.frame.session, TypeAdapter[Any](hint), self.scope.id_of(call)
        if isinstance(reply := session.reply(id), Answer):
            try:
                value = validated(adapter, hint, reply.value)
            except Exception as error:  # a validator may raise anything
                session.reject(id, why_refused(error))
            else:
                if session.rehearsal:
                    raise Paused(())
                return value
        schema, hints = None, Hints(session.codec)
        with suppress(PydanticUserError):
            schema = adapter.json_schema()
        question, payload = session.secrets.redact_within([question, payload], afresh=True)
        request = Request(id, "input", self.node, payload, None, question, self.path, schema)
        if not self.scope.entry(call):
            self.scope.note(call)
        session.note_request(request, hints.dump(hint), is_whole=hints.are_whole)
        raise Paused([id])

    def _stream(self, type: EventType, data: Any) -> None:
        if not self.streaming:
            return
        session = self.frame.session
        data = session.secrets.redact_within(data, afresh=type == "progress")
        emit = partial(session.emit, type, node=self.node, path=self.path, id=self.id, data=data)
        if self.scope.is_on_loop():
            emit()
        else:
            with suppress(RuntimeError):  # a sync function's thread may outlive the run
                self.scope.loop.call_soon_threadsafe(emit)


def _in_short(value: Any) -> str:
    """A long value ends in a digest, so that two which begin alike still read differently."""
    is_simple = value is None or type(value) is bool or (type(value) is str and value.isascii())
    is_simple = is_simple or (type(value) is int and abs(value) < 10**_SUMMARY_WIDTH)
    text = repr(value) if is_simple else json.dumps(shown(value), ensure_ascii=False)
    return (
        text if len(text) <= _SUMMARY_WIDTH else f"{text[:_SUMMARY_WIDTH]}... ({digest(text, 3)})"
    )
