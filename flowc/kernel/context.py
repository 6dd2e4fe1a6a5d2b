"""`ctx`: what a node, a Map's worker or a tool can do inside a run."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from flowc.errors import InvalidArguments, Unstorable, explain
from flowc.events import EventType
from flowc.kernel.scope import Scope
from flowc.kernel.session import Slot
from flowc.requests import Answer, Paused, Request
from flowc.state import secrets
from flowc.state.codec import digest
from flowc.state.hints import dump_hint, keep_check
from flowc.tools.functions import as_async
from flowc.tools.site import Site, ToolCall
from flowc.tools.tool import Tool

if TYPE_CHECKING:
    from flowc.kernel.frame import Frame

T = TypeVar("T")
_UNSAFE = re.compile(r"[^\w.-]", re.ASCII)


def safe_key(text: str) -> str:
    """Any text as part of an id, which shells and URLs then leave alone."""
    return _UNSAFE.sub(lambda found: f"+{ord(found[0]):x}+", text)


class Context:
    """A node that is resumed runs from its top. `call`, `once` and `ask` then replay."""

    __slots__ = ("_loop", "attempt", "frame", "id", "node", "path", "retrying", "scope", "slot")

    def __init__(
        self,
        frame: Frame,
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
        self._loop = asyncio.get_running_loop()

    @property
    def run_id(self) -> str:
        return self.frame.session.run_id

    @property
    def deps(self) -> Any:
        """What the runner was given as `deps`. It is never stored."""
        return self.frame.session.options.deps

    @property
    def idempotency_key(self) -> str:
        """The same on every retry and resume of this work, and different for any other."""
        return f"{self.run_id}:{self.id}"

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
        return self._prepare(self.frame.session.executor.find(tool), args, None)

    @overload
    def once(self, name: str, fn: Callable[[], Awaitable[T]]) -> Coroutine[Any, Any, T]: ...
    @overload
    def once(self, name: str, fn: Callable[[], T]) -> Coroutine[Any, Any, T]: ...
    def once(self, name: str, fn: Callable[[], Any]) -> Coroutine[Any, Any, Any]:
        """The result of `fn()` the first time, and the same again on a replay."""
        return self._counted(self._once, name, fn)

    @overload
    def ask(self, question: str, type: type[T], payload: Any = None) -> Coroutine[Any, Any, T]: ...
    @overload
    def ask(
        self, question: str, type: Any = str, payload: Any = None
    ) -> Coroutine[Any, Any, Any]: ...
    def ask(self, question: str, type: Any = str, payload: Any = None) -> Coroutine[Any, Any, Any]:
        """Pauses the run until someone gives an `Answer` of this type."""
        return self._counted(self._ask, question, type, payload)

    def progress(self, message: Any) -> None:
        """Streams a message to the run's listeners. Sync functions can call it too."""
        self._stream("progress", message)

    def token(self, text: str) -> None:
        """Streams a piece of a model's reply."""
        self._stream("token", text)

    def call_checked(
        self, tool: Tool[..., Any], args: Mapping[str, Any], check: Callable[[Any], T]
    ) -> Coroutine[Any, Any, T]:
        """For actions: `check(result)`. If its error fails the node, a resume calls again."""
        return self._prepare(tool, args, check)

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
        if "paused" in entry and session.still_waits(entry["paused"]):
            raise Paused(entry["paused"])
        if session.clock.stagger:
            await session.clock.stagger(id)
        ctx = Context(
            self.frame, id, self.node, f"{self.path}[{key}]", self.attempt, self.retrying, self.slot
        )
        try:
            if session.spread:
                value = await session.spread.branch(ctx, work, args)
            else:
                value = await ctx.scope.run(work(ctx, *args))
        except Paused as pause:
            if entry.get("paused") != pause.ids:
                session.journal.put(id, {"paused": pause.ids})
            raise
        session.journal.put(id, {"value": session.codec.encode(value)})
        return value

    def _counted(
        self, method: Callable[..., Awaitable[Any]], *args: Any
    ) -> Coroutine[Any, Any, Any]:
        """Counts a coroutine until it starts, so that a missing `await` cannot pass in silence."""

        async def started() -> Any:
            self.scope.unawaited -= 1
            return await method(*args)

        self.scope.unawaited += 1
        return started()

    def _id(self, name: str, arguments: Any) -> str:
        try:
            stored = self.frame.session.codec.encode(arguments, masked=True)
        except Unstorable as error:
            raise Unstorable(
                f"The arguments of {name!r} must be storable, to replay it. {error}"
            ) from None
        return self.scope.next_id(f"{safe_key(name)}-{digest(stored)}")

    def _prepare(
        self, tool: Tool[..., Any], args: Mapping[str, Any], check: Callable[[Any], Any] | None
    ) -> Coroutine[Any, Any, Any]:
        """The id is given now, in the order of the code, and not when the call's task starts."""
        codec = self.frame.session.codec
        codec.classes.learn_once(tool, lambda: (tool.returns, *tool.parameters.values()))
        id = self._id(tool.name, args)
        if tool.kind != "model":
            self.scope.tell_apart(id, lambda: (tool.identity, digest(codec.encode(args))))
        return self._counted(
            self._call, ToolCall(id, self.run_id, tool, dict(args), ctx=self), check
        )

    async def _call(self, call: ToolCall, check: Callable[[Any], Any] | None) -> Any:
        work = partial(self.frame.session.executor.execute, call, _InRun(self))
        marks = {"model": True} if call.tool.kind == "model" else {}
        result = await self.scope.call(call.id, work, **marks)
        try:
            return check(result) if check else result
        except Exception as error:
            self.scope.noted(call.id, error)
            raise

    async def _once(self, name: str, fn: Callable[[], Any]) -> Any:
        id, work = self.scope.next_id(f"{safe_key(name)}-once"), as_async(fn)
        if intercept := self.frame.session.executor.intercept:
            work = partial(
                intercept,
                ToolCall(id, self.run_id, Tool(fn, name=name, kind="once"), {}, ctx=self),
                work,
            )
        return await self.scope.call(id, work)

    async def _ask(self, question: str, hint: Any, payload: Any) -> Any:
        session, adapter = self.frame.session, TypeAdapter[Any](hint)
        session.codec.classes.learn(hint)
        id = self._id("ask", [question, payload])

        async def answered() -> Any:
            reply = session.reply(id)
            if isinstance(reply, Answer):
                try:
                    return adapter.validate_python(reply.value)
                except ValidationError as error:
                    session.reject(id, explain(error))
            schema = None
            with suppress(PydanticUserError):
                schema = adapter.json_schema()
            request = Request(id, "input", self.node, payload, None, question, self.path, schema)
            session.note_request(request, dump_hint(hint, session.codec))
            keep_check(self.run_id, id, adapter)
            raise Paused([id])

        return await self.scope.call(id, answered)

    def _stream(self, type: EventType, data: Any) -> None:
        if not self.streaming:
            return
        emit = partial(
            self.frame.session.emit, type, node=self.node, path=self.path, id=self.id, data=data
        )
        try:
            asyncio.get_running_loop()
        except RuntimeError:  # in a sync function's thread
            with suppress(RuntimeError):  # which may outlive the run
                self._loop.call_soon_threadsafe(emit)
        else:
            emit()


class _InRun(Site):
    """A call made from a node: approval can pause, and a tool's own calls are journaled."""

    def __init__(self, ctx: Context) -> None:
        self.ctx, self.session = ctx, ctx.frame.session
        super().__init__(self.session.ledger, self.session.listeners, self.session.clock)

    def notify(self, type: EventType, call: ToolCall, **details: Any) -> None:
        super().notify(type, call, node=self.ctx.node, path=self.ctx.path, **details)

    async def approved_args(
        self, call: ToolCall, given: dict[str, Any], port: Any
    ) -> dict[str, Any]:
        session, tool = self.session, call.tool
        reply: Any = session.reply(call.id)
        if reply is not None:
            try:
                return self.decided(call, given, reply)
            except InvalidArguments as error:
                session.reject(call.id, error)
        shown = {
            name: value
            for name, value in call.args.items()
            if name in given or _storable(value, session)
        }
        shown = secrets.redact_within(shown)
        request = Request(call.id, "tool", self.ctx.node, shown, tool.name, path=self.ctx.path)
        hints = {name: dump_hint(hint, session.codec) for name, hint in tool.parameters.items()}
        session.note_request(request, {"parameters": hints, "open": tool.takes_any})
        if decision := await session.consult(request):
            return self.decided(call, given, decision)
        raise Paused([call.id])

    async def invoke_with_context(self, call: ToolCall) -> Any:
        outer = self.ctx
        retrying = outer.retrying or call.attempts > 1
        ctx = Context(
            outer.frame, call.id, outer.node, outer.path, call.attempts, retrying, outer.slot
        )
        return await ctx.scope.run(call.tool.run(**call.args, ctx=ctx))


def _storable(value: Any, session: Any) -> bool:
    try:
        session.codec.encode(value)
    except Unstorable:
        return False
    return True
