"""Where a call is made from: a bare executor here, or a node's context in the kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from flowc.errors import ApprovalDenied, ApprovalPending, a_type
from flowc.events import Event, EventType, Listener, publish
from flowc.requests import Approve, Deny, Request
from flowc.tools.clock import Clock
from flowc.tools.functions import as_async
from flowc.tools.ledger import Ledger
from flowc.tools.retry import timeouts_held
from flowc.tools.tool import Tool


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
    """The part of the pipeline that differs inside a run."""

    def __init__(self, ledger: Ledger, listeners: Sequence[Listener], clock: Clock) -> None:
        self.ledger, self.listeners, self.clock = ledger, listeners, clock

    def notify(self, type: EventType, call: ToolCall, **details: Any) -> None:
        event = Event(type, call.run_id, self.clock.now(), id=call.id, tool=call.name, **details)
        publish(event, self.listeners)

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
        return self.decided(call, given, decision)

    def decided(
        self, call: ToolCall, given: dict[str, Any], decision: Approve | Deny
    ) -> dict[str, Any]:
        if isinstance(decision, Deny):
            raise ApprovalDenied(f"The call of {call.name!r}", decision.reason)
        if not decision.edit:
            return call.args
        edited = call.tool.validate({**given, **decision.edit})
        return call.args | {name: edited[name] for name in decision.edit}

    async def invoke_with_context(self, call: ToolCall) -> Any:
        return await call.tool.run(
            **call.args, ctx=ToolContext(call.run_id, call.id, call.attempts)
        )
