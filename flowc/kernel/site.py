"""The executor's pipeline as it is inside a run: approval can pause, and results are journaled."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Protocol

from flowc.errors import InvalidArguments, Unstorable
from flowc.events import EventType
from flowc.kernel.calls import Call
from flowc.kernel.late import join_thread, leave_thread
from flowc.kernel.late_results import Ending
from flowc.kernel.observers import Proceed, observed
from flowc.kernel.scope import Scope
from flowc.kernel.second_tries import inner_id
from flowc.kernel.tasks import is_cancellation
from flowc.requests import Approve, Paused, Request
from flowc.state.codec import Json
from flowc.state.hints import Hints
from flowc.tools.ledger import LedgerEntry, Usage
from flowc.tools.site import NOTHING, Site, ToolCall


class Caller(Protocol):
    """The `Context` that makes a call."""

    node: str
    path: str
    scope: Scope

    def for_call(self, id: str, attempt: int, *, retrying: bool) -> Caller: ...


class RunSite(Site):
    def __init__(self, ctx: Caller, call: Call) -> None:
        self._ctx, self._scope, self._session = ctx, ctx.scope, (session := ctx.scope.session)
        super().__init__(session.ledger, session.listeners, session.clock, session.secrets)
        #: The call itself, and the one whose entry holds a result until the node is given it.
        self._call, self._holder = call, call.holder or call
        if session.observers:
            self.is_observed = True
            self.hooks_result = any(observer.hooks_results for observer in session.observers)

    async def before_call(self, call: ToolCall) -> Any:
        for observer in self._session.observers:
            if (answer := await observer.before_call(call)) is not None:
                return answer
        return None

    def around(self, call: ToolCall, proceed: Proceed[Any]) -> Awaitable[Any]:
        return observed(self._session.observers, "call", proceed, call)

    def counted_id(self, call: ToolCall) -> str:
        if self._holder is self._call:
            return call.id
        return str(
            self._scope.entry(self._holder).get("counts_as", self._scope.id_of(self._holder))
        )

    def notify(self, type: EventType, call: ToolCall, **details: Any) -> None:
        super().notify(type, call, node=self._ctx.node, path=self._ctx.path, **details)

    # Approval

    def was_answered(self, call: ToolCall) -> bool:
        return "reply" in self._session.journal.get(call.id)

    async def approved_args(
        self, call: ToolCall, given: dict[str, Any], port: Any
    ) -> dict[str, Any]:
        session, reply = self._session, self._session.reply(call.id)
        if reply is not None:
            try:
                if isinstance(reply, Approve):
                    call.args = self._as_shown(call, given)
                return self.decided(call, reply)  # type: ignore[arg-type]
            except InvalidArguments as error:
                session.reject(call.id, error)
        # Whoever answers may have seen the request as it first was, so only a refusal changes it.
        if reply is not None or "request" not in session.journal.get(call.id):
            self._note_request(call, given)
        if decision := await session.consult(session.request(call.id)):
            await self._scope.stored()
            call.args = self._as_shown(call, given)
            return self.decided(call, decision)
        raise Paused([call.id])

    def _note_request(self, call: ToolCall, given: dict[str, Any]) -> None:
        session, tool, hints = self._session, call.tool, Hints(self._session.codec)
        request = Request(
            call.id,
            "tool",
            self._ctx.node,
            self._shown(call, given),
            tool.name,
            path=self._ctx.path,
        )
        parameters = {name: hints.dump(hint) for name, hint in tool.parameters.items()}
        self._scope.note(self._call)
        expects = {"parameters": parameters, "open": tool.takes_any}
        is_whole = hints.are_whole and not (tool.is_remote and tool.schema)
        session.note_request(request, expects, is_whole=is_whole)

    def _shown(self, call: ToolCall, given: dict[str, Any]) -> dict[str, Any]:
        """The arguments and defaults, but for a default that is no data, such as a client."""
        args = {k: v for k, v in call.args.items() if k in given or self._encoded(v) is not NOTHING}
        shown: dict[str, Any] = self.secrets.redact_within(args, afresh=True)
        return shown

    def _as_shown(self, call: ToolCall, given: dict[str, Any]) -> dict[str, Any]:
        """The arguments that the approver saw, even if a default or a hook now gives others.

        Raises `InvalidArguments` if the tool can no longer be called with just those.
        """
        shown, now = self._session.request(call.id).payload, self._shown(call, given)
        changed = [
            k for k in now if k in shown and self._encoded(now[k]) != self._encoded(shown[k])
        ]
        # A masked value cannot be restored. If the node gives it, the call's id vouches for it.
        masked = [name for name in changed if self.secrets.shows_mask(shown[name])]
        changed = [name for name in changed if name not in masked]
        if unfit := [*sorted(shown.keys() ^ now.keys()), *(k for k in masked if k not in given)]:
            raise InvalidArguments(
                f"the argument {unfit[0]!r} of tool {call.name!r} has changed since the request "
                "was made. The request now shows the call as it would run: answer it again."
            )
        return call.args | {name: shown[name] for name in changed}

    def _encoded(self, value: Any) -> Json:
        with suppress(Unstorable):
            return self._session.codec.encode(value, masked=True)
        return NOTHING

    # Running the tool

    def context_for(self, call: ToolCall) -> Caller:
        scope, takes_over = self._scope, False
        if self._call.kind == "tool":  # its own calls hang on its entry, which must be found again
            earlier = inner_id(scope, self._holder)
            takes_over = (
                earlier != inner_id(scope, self._call) and earlier in self._session.journal.scopes
            )
            scope.note(
                self._call, **{"continues": earlier.rpartition(":")[2]} if takes_over else {}
            )
        return self._ctx.for_call(inner_id(scope, self._call), call.attempts, retrying=takes_over)

    async def invoke(self, call: ToolCall) -> Any:
        session = self._session
        if session.rehearsal and not session.rehearsal.enters(
            inner_id(self._scope, self._call), call.tool
        ):
            raise Paused(())
        try:
            return await super().invoke(call)
        except asyncio.CancelledError as error:
            if is_cancellation(error):
                raise
            raise RuntimeError(f"Something that {call.name!r} waited for was cancelled.") from error

    async def within(self, ctx: Any, work: Any) -> Any:
        return await ctx.scope.run(work)

    # Results that the node has not been given

    def result_before_hooks(self) -> Any:
        returned = self._scope.entry(self._holder).get("returned")
        return self._take(returned) if returned and "late" not in returned else NOTHING

    async def late_result(self) -> Any:
        if "thread" in self._scope.entry(self._holder):
            await join_thread(self._session, self._scope.id_of(self._holder))
        returned = self._scope.entry(self._holder).get("returned")
        return self._take(returned) if returned else await super().late_result()

    def _take(self, returned: Json) -> Any:
        self.is_entered = True
        return self._session.stored_result(self._scope.id_of(self._holder), returned)

    async def keep(self, result: Any) -> None:
        if self._call.kind == "tool":
            self._scope.note(self._holder, returned=self._session.result_to_store(result))
            await self._scope.stored()

    def keep_interrupted(self) -> None:
        if self._call.kind == "tool" and "returned" not in self._scope.entry(self._holder):
            returned = self._session.result_to_store(self.result)
            self._scope.note(self._holder, returned=returned | {"late": True})

    def leave_thread(self, call: ToolCall, thread: Future[Any]) -> None:
        session, attempts = self._session, call.attempts

        def ending() -> Ending:
            if getattr(thread.exception(), "is_in_doubt", False):
                return {"returned": {"unusable": "Its connection ended before its result came."}}
            if thread.exception() or inspect.isawaitable(result := thread.result()):
                return {}
            usage = Usage()
            with suppress(Exception):  # the result matters more than its cost
                usage = call.tool.usage(result)
            seconds = self.clock.now() - self.started
            entry = LedgerEntry(call.name, call.id, "ok", attempts, seconds, *usage)
            return {"returned": session.result_to_store(result), "ledger": entry.to_dict()}

        name = leave_thread(session, self._scope.id_of(self._holder), thread, ending)
        self._scope.note(self._holder, thread=name)
