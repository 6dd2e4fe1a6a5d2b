"""Where a call is made from: a bare executor here, or a node's context in the kernel."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from flowc.errors import ApprovalDenied, ApprovalPending, a_type
from flowc.events import Event, EventType, Listener, publish
from flowc.requests import Approve, Deny, Request
from flowc.state.json_data import JsonData
from flowc.state.secrets import Secrets
from flowc.tools.clock import Clock
from flowc.tools.functions import as_async, resolved, start_thread, thread_ended
from flowc.tools.ledger import Ledger, Outcome
from flowc.tools.retry import timeouts_held
from flowc.tools.tool import Tool

#: Stands for no result, as None is one.
NOTHING: Any = object()


class MessagePlace(NamedTuple):
    """Where a conversation puts the message that a call gives: a model's reply, or a result."""

    #: The field of the run's own state that it will be in, if any.
    field: str | None
    position: int
    #: For a result, the id under which the model asked for it.
    tool_call_id: str | None = None
    #: For a reply, the `position` that `as_message` numbers its calls by.
    numbering: int = 0


@dataclass(slots=True)
class ToolCall:
    """One call, as hooks see it. A `before_tool` hook may change `args`."""

    id: str
    run_id: str
    tool: Tool[..., Any]
    args: dict[str, Any]
    attempts: int = 0
    #: Inside a run, the caller's context.
    ctx: Any = field(default=None, repr=False)
    #: Which of its node's parallel branches makes it. Empty for the node's own task.
    branch: str = field(default="", repr=False)
    #: The arguments, if they came as JSON.
    source: JsonData | None = field(default=None, repr=False)
    #: Set if a conversation makes the call.
    message: MessagePlace | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        return self.tool.name


@dataclass(frozen=True, slots=True)
class ToolContext:
    """What a tool's `ctx` holds outside a flow."""

    run_id: str
    id: str
    attempt: int
    deps: Any = None
    native: Any = None
    streaming: bool = False

    @property
    def idempotency_key(self) -> str:
        return f"{self.run_id}:{self.id}"

    def progress(self, message: Any) -> None:
        """Outside a flow, nothing streams."""

    token = progress


async def ask_port(port: Any, request: Request) -> Approve | Deny | None:
    """The port's decision, or None if there is no port or it leaves the request open."""
    if port is None:
        return None
    try:
        with timeouts_held():
            decision = await as_async(port)(request)
    except ApprovalPending:
        return None
    if not isinstance(decision, Approve | Deny):
        raise TypeError(
            f"The approval port returned {a_type(decision)}. "
            "Return Approve() or Deny(), or raise ApprovalPending."
        )
    return decision


class Site:
    """One call's part of the pipeline that differs inside a run."""

    #: What the tool returned, even if the pipeline has not got it.
    result: Any = NOTHING
    #: Whether the tool's run is in the ledger.
    is_entered = False
    #: How the call would be entered there, as far as it has got.
    outcome: Outcome = "refused"
    #: Whether `before_call` and `around` have anything to do.
    is_observed = False
    #: Whether `around` works on the result, as an `after_tool` hook does.
    hooks_result = False
    _attempt = 0
    _thread: Future[Any] | None = None

    def __init__(
        self, ledger: Ledger, listeners: Sequence[Listener], clock: Clock, secrets: Secrets
    ) -> None:
        self.ledger, self.listeners, self.clock, self.secrets = ledger, listeners, clock, secrets
        self.started = clock.now()

    def notify(self, type: EventType, call: ToolCall, **details: Any) -> None:
        details |= {"id": call.id, "tool": call.name, "secrets": self.secrets}
        publish(Event(type, call.run_id, self.clock.now(), **details), self.listeners)

    async def before_call(self, call: ToolCall) -> Any:
        """An observer's answer in the tool's place, or None."""

    def around(self, call: ToolCall, proceed: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        return proceed()

    def counted_id(self, call: ToolCall) -> str:
        """The id by which guards count the call: an earlier call's, if it takes over from that."""
        return call.id

    def was_answered(self, call: ToolCall) -> bool:
        """Whether a person has decided this call. That holds, whatever `confirm` says by now."""
        return False

    async def approved_args(
        self, call: ToolCall, given: dict[str, Any], port: Any
    ) -> dict[str, Any]:
        """The arguments to call with, once approved. `given` are those before validation."""
        decision = await ask_port(port, Request(call.id, "tool", None, call.args, call.name))
        if decision is None:
            raise ApprovalPending(
                f"Tool {call.name!r} needs approval. Give the executor an `approval` port, "
                "or call the tool from a flow, which can pause."
            )
        return self.decided(call, decision)

    def decided(self, call: ToolCall, decision: Approve | Deny) -> dict[str, Any]:
        if isinstance(decision, Deny):
            raise ApprovalDenied(f"The call of {call.name!r}", decision.reason)
        if not decision.edit:
            return call.args
        return call.args | call.tool.validate_edit(decision.edit)

    async def invoke(self, call: ToolCall) -> Any:
        """One attempt. If the tool has returned since an earlier one gave up, it is not run."""
        if self._attempt != call.attempts:  # within one attempt, an intercept may call it twice
            self._attempt = call.attempts
            if (late := await self.late_result()) is not NOTHING:
                return late
        tool = call.tool
        ctx = self.context_for(call) if tool.takes_context else None
        is_here = tool.is_async and not tool.is_remote
        work = tool.start(call.args, ctx) if is_here else self._in_thread(call, ctx)
        self.result = await (self.within(ctx, work) if tool.takes_context else work)
        return self.result

    def context_for(self, call: ToolCall) -> Any:
        return ToolContext(call.run_id, call.id, call.attempts)

    def within(self, ctx: Any, work: Awaitable[Any]) -> Awaitable[Any]:
        """The work of a tool that has this `ctx`."""
        return work

    async def late_result(self) -> Any:
        """What the tool returned to an attempt that was no longer there to take it."""
        if thread := self._thread:
            await thread_ended(thread)
            if not (thread.exception() or inspect.isawaitable(thread.result())):
                self.result = thread.result()
        return self.result

    def result_before_hooks(self) -> Any:
        """What the tool returned to an earlier attempt at the node, whose hooks did not finish."""
        return NOTHING

    async def keep(self, result: Any) -> None:
        """Makes sure of the tool's result, before the hooks get it."""

    def keep_interrupted(self) -> None:
        """Makes sure of `result`, as the pipeline is breaking off without it."""

    def leave_thread(self, call: ToolCall, thread: Future[Any]) -> None:
        """Takes care of a thread that runs on after its caller was cancelled."""
        self._thread = thread

    async def _in_thread(self, call: ToolCall, ctx: Any) -> Any:
        """A remote tool's work cannot be stopped either, so it counts as a thread."""
        start = partial(call.tool.start, call.args, ctx)
        thread = await start() if call.tool.is_remote else start_thread(start)
        try:
            await thread_ended(thread)
        except asyncio.CancelledError:
            if not thread.cancelled():
                self.leave_thread(call, thread)
            raise
        return await resolved(thread.result())
