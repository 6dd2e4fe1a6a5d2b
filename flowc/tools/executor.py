"""The pipeline that every tool and model call goes through."""

from __future__ import annotations

import asyncio
import copy
import itertools
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping, Sequence
from functools import partial
from typing import Any

from flowc.errors import (
    ApprovalDenied,
    ApprovalPending,
    CallLimitExceeded,
    InvalidArguments,
    TimedOut,
    Unstorable,
    UsageError,
    did_you_mean,
)
from flowc.events import Listener
from flowc.requests import Answer, Approve, Deny, Paused, Request
from flowc.state.codec import Codec, digest
from flowc.state.secrets import Secrets
from flowc.tools.batches import Batches
from flowc.tools.clock import Clock
from flowc.tools.functions import resolved
from flowc.tools.ledger import Ledger, LedgerEntry, Outcome, Usage
from flowc.tools.retry import with_retries
from flowc.tools.site import NOTHING, Site, ToolCall
from flowc.tools.tool import Cache, Tool, as_tool

ApprovalPort = Callable[[Request], Approve | Deny | Awaitable[Approve | Deny]]
#: Stands around each attempt, and each `ctx.once`: `intercept(call, proceed)`.
Intercept = Callable[[ToolCall, Callable[[], Awaitable[Any]]], Awaitable[Any]]


class Executor(Batches):
    """Runs tools, by itself or for a flow.

    A `before_tool(call)` hook answers in the tool's place by returning anything but None
    (`Answer(None)` answers with None). An `after_tool(call, result)` hook replaces the result
    in the same way.
    """

    def __init__(
        self,
        tools: Iterable[Any] = (),
        *,
        approval: ApprovalPort | None = None,
        before_tool: Sequence[Callable[[ToolCall], Any]] | Callable[[ToolCall], Any] = (),
        after_tool: Sequence[Callable[[ToolCall, Any], Any]] | Callable[[ToolCall, Any], Any] = (),
        max_calls: int | None = None,
        listeners: Sequence[Listener] = (),
        intercept: Intercept | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.tools: dict[str, Tool[..., Any]] = {}
        self.approval = approval
        self.before_tool = [before_tool] if callable(before_tool) else list(before_tool)
        self.after_tool = [after_tool] if callable(after_tool) else list(after_tool)
        self.max_calls = max_calls
        self.listeners = list(listeners)
        self.intercept = intercept
        self.clock = clock or Clock()
        self._caches: dict[Tool[..., Any], MutableMapping[Any, Any]] = {}
        self._codec = Codec()
        # Calls made outside a flow count as one run.
        self._run_id = self.clock.new_run_id()
        self._ledger = Ledger()
        self._numbers = itertools.count(1)
        for candidate in tools:
            self.register(candidate)

    @property
    def ledger(self) -> list[LedgerEntry]:
        """The calls made outside a flow. A run's calls are in its result's `ledger`."""
        return self._ledger.entries

    def register(self, candidate: Any) -> Tool[..., Any]:
        tool = as_tool(candidate)
        if self.tools.setdefault(tool.name, tool) is not tool:
            raise UsageError(f"Two tools are called {tool.name!r}. Give one another `name=`.")
        return tool

    def find(self, tool: Any) -> Tool[..., Any]:
        """A registered tool by its name, or the tool that was given."""
        if not isinstance(tool, str):
            return as_tool(tool)
        if tool not in self.tools:
            raise UsageError(f"The executor has no tool {tool!r}. {did_you_mean(tool, self.tools)}")
        return self.tools[tool]

    async def run(self, name: str, args: Mapping[str, Any] | None = None, /, **more: Any) -> Any:
        """Calls a registered tool, and returns its result."""
        return await self.run_spec(self.find(name), args, **more)

    async def run_spec(
        self, spec: Any, args: Mapping[str, Any] | None = None, /, **more: Any
    ) -> Any:
        """Calls a tool, registered or not, and returns its result."""
        tool = self.find(spec)
        call = ToolCall(
            f"{tool.name}-{next(self._numbers)}", self._run_id, tool, {**(args or {}), **more}
        )
        site = Site(self._ledger, self.listeners, self.clock, Secrets(call.args))
        return await self.execute(call, site)

    async def execute(self, call: ToolCall, site: Site) -> Any:
        """The pipeline."""
        try:
            if site.is_observed:
                result = await self._observed(call, site)
            else:
                result = await self._carry_out(call, site, await self._admit(call, site))
        except (Exception, Paused, asyncio.CancelledError) as error:
            self._break_off(call, site, site.outcome, error)
            raise
        self._enter(call, site, site.outcome, Usage())
        if site.listeners:
            site.secrets.collect(result)
            site.notify("tool.finished", call, data=site.secrets.redact_within(result))
        return result

    async def _admit(self, call: ToolCall, site: Site) -> Any:
        """Guards, validation, hooks and approval. It gives `NOTHING` if the tool is to run."""
        tool, given, secrets = call.tool, call.args, site.secrets
        limit = 1 if tool.once_per_run else tool.max_calls
        site.ledger.admit(tool.name, site.counted_id(call), limit, self.max_calls)
        site.outcome = "invalid"
        call.args = tool.validate(call.source or given)
        site.outcome = "answered"
        if tool.takes_secrets:
            secrets.collect(call.args)
        if tool.secrets:
            secrets.collect(tool.secrets)
        if site.listeners:
            site.notify("tool.started", call, data=secrets.redact_within(dict(call.args)))
        raw = site.result_before_hooks()
        if raw is NOTHING and (self.before_tool or site.is_observed):
            raw = await self._hooked_answer(call, site)
        if raw is NOTHING and (
            site.was_answered(call)
            or (tool.confirm and await resolved(tool.needs_approval(call.args)))
        ):
            if tool.is_remote and not self.intercept:  # which may stand in for the other process
                call.tool = await tool.described()
                call.args = call.tool.validate(call.args)
            call.args = await site.approved_args(call, given, self.approval)
        return raw

    async def _carry_out(self, call: ToolCall, site: Site, raw: Any) -> Any:
        """The cache, the attempts and the hooks that follow, unless `raw` is the answer."""
        tool, cache, key = call.tool, None, None
        if raw is NOTHING and tool.cache:
            cache, key = self._cache_slot(call)
            site.outcome, raw = "cached", cache.get(key, NOTHING)
        if raw is NOTHING:
            site.outcome = "ok"
            raw = await with_retries(lambda n: self._attempt(call, site, n), tool, self.clock)
            self._enter(call, site, "ok", tool.usage(raw))
            if self.after_tool or site.hooks_result:
                await site.keep(raw)
        result = raw if cache is None else copy.deepcopy(raw)
        for hook in self.after_tool:
            result = _replaced(await resolved(hook(call, result)), result)
        if cache is not None and site.outcome == "ok":
            cache[key] = raw
        return result

    async def _observed(self, call: ToolCall, site: Site) -> Any:
        """Observers are not told of a call that waits for approval, as it will come again."""
        refusal, raw = None, NOTHING
        try:
            raw = await self._admit(call, site)
        except Exception as error:
            refusal = error

        async def proceed() -> Any:
            if refusal:
                raise refusal
            return await self._carry_out(call, site, raw)

        result = await site.around(call, proceed)
        if site.outcome == "ok" and not site.is_entered:  # one has answered in an error's place
            site.outcome = "answered"
        return result

    def _break_off(self, call: ToolCall, site: Site, stage: Outcome, error: BaseException) -> None:
        has_returned = site.result is not NOTHING
        if has_returned:
            site.keep_interrupted()
        if isinstance(error, Exception) and not isinstance(error, ApprovalPending):
            spent = getattr(error, "usage", None)
            usage = spent if isinstance(spent, Usage) else Usage()
            self._enter(call, site, _failure(error, stage), usage)
            if site.listeners:
                site.notify("tool.failed", call, error=site.secrets.describe(error))
            return
        if has_returned:
            self._enter(call, site, "ok", Usage())
        if site.listeners:
            canceled = isinstance(error, asyncio.CancelledError)
            site.notify("tool.canceled" if canceled else "tool.paused", call)

    def _attempt(self, call: ToolCall, site: Site, attempt: int) -> Awaitable[Any]:
        call.attempts = attempt
        if self.intercept:
            return self.intercept(call, partial(site.invoke, call))
        return site.invoke(call)

    async def _hooked_answer(self, call: ToolCall, site: Site) -> Any:
        for hook in (site.before_call, *self.before_tool):
            if (answer := await resolved(hook(call))) is not None:
                return _replaced(answer, None)
        return NOTHING

    def _cache_slot(self, call: ToolCall) -> tuple[MutableMapping[Any, Any], Any]:
        from cachetools import TTLCache

        tool = call.tool
        policy = tool.cache if isinstance(tool.cache, Cache) else Cache()
        if tool not in self._caches:
            self._caches[tool] = TTLCache(policy.size, policy.ttl, self.clock.now)
            for hint in tool.parameters.values():
                self._codec.classes.learn(hint)
        try:
            arguments = digest(self._codec.encode(call.args), 16)
        except Unstorable as error:
            raise Unstorable(
                f"Tool {tool.name!r} cannot be cached by its arguments: {error}"
            ) from None
        run = call.ctx.frame.session.unique_id if call.ctx else call.run_id
        return self._caches[tool], (run if policy.scope == "run" else None, arguments)

    def _enter(self, call: ToolCall, site: Site, outcome: Outcome, usage: Usage) -> None:
        """Adds the call's line to the ledger, unless it has one."""
        if not site.is_entered:
            site.is_entered, seconds = True, self.clock.now() - site.started
            site.ledger.add(
                LedgerEntry(call.name, call.id, outcome, call.attempts, seconds, *usage)
            )


def _replaced(returned: Any, current: Any) -> Any:
    if returned is None:
        return current
    return returned.value if isinstance(returned, Answer) else returned


def _failure(error: Exception, stage: Outcome) -> Outcome:
    if stage in ("refused", "invalid") and isinstance(error, CallLimitExceeded | InvalidArguments):
        return stage
    if stage == "answered" and isinstance(error, ApprovalDenied):
        return "denied"
    return "timeout" if isinstance(error, TimedOut) else "failed"
