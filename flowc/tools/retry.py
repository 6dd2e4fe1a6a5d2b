"""Timeouts and retries, for nodes, tools and other work alike."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from flowc.errors import TimedOut
from flowc.tools.clock import Clock
from flowc.tools.functions import abandoned

T = TypeVar("T")
DEFAULT_BACKOFF = 0.1
MAX_DELAY = 60.0
#: How long, at least, a retry waits for a timed-out thread to end before it gives up.
THREAD_GRACE = 2.0


class Policy(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def retries(self) -> int: ...
    @property
    def timeout(self) -> float | None: ...
    @property
    def backoff(self) -> float: ...


def policy_mistake(policy: Policy) -> str | None:
    def is_number(value: Any) -> bool:
        return isinstance(value, int | float) and not isinstance(value, bool)

    if type(policy.retries) is not int or policy.retries < 0:
        return f"retries={policy.retries!r} must be a whole number, 0 or more."
    if policy.timeout is not None and not (is_number(policy.timeout) and policy.timeout > 0):
        return f"timeout={policy.timeout!r} must be a number of seconds above 0."
    if not (is_number(policy.backoff) and policy.backoff >= 0):
        return f"backoff={policy.backoff!r} must be a number of seconds, 0 or more."
    return None


def is_retryable(error: Exception) -> bool:
    # LangGraph's control flow is an Exception, and flowc's core does not import LangGraph.
    bubbles_up = any(cls.__name__ == "GraphBubbleUp" for cls in type(error).__mro__)
    return not bubbles_up and getattr(error, "retryable", True) is not False


async def with_retries(work: Callable[[int], Awaitable[T]], policy: Policy, clock: Clock) -> T:
    """Awaits `work(attempt)`, from attempt 1. An error's `retry_after` sets the least delay."""
    attempt = 1
    while True:
        threads: list[Future[Any]] = []
        try:
            if policy.timeout is None:
                return await work(attempt)
            return await _timed(work(attempt), policy, threads)
        except Exception as error:
            if attempt > policy.retries or not is_retryable(error):
                raise
            if threads:
                ending = [asyncio.wrap_future(thread) for thread in threads]
                for future in ending:
                    future.add_done_callback(lambda done: done.cancelled() or done.exception())
                await asyncio.wait(ending, timeout=max(policy.timeout or 0, THREAD_GRACE))
                if not all(thread.done() for thread in threads):
                    error.retryable = False  # type: ignore[attr-defined]
                    raise
            delay = min(policy.backoff * 2 ** min(attempt - 1, 30), MAX_DELAY)
            asked = getattr(error, "retry_after", None)
            least = asked if isinstance(asked, int | float) else 0
        await clock.sleep(max(delay * (0.5 + clock.random() / 2), least))
        attempt += 1


async def _timed(work: Awaitable[T], policy: Policy, threads: list[Future[Any]]) -> T:
    outer, token = abandoned.get([]), abandoned.set(threads)
    try:
        async with asyncio.timeout(policy.timeout) as deadline:
            return await work
    except TimeoutError:
        if not deadline.expired():
            raise
        raise TimedOut(f"{policy.name!r} did not finish in {policy.timeout:g} s.") from None
    finally:
        abandoned.reset(token)
        outer.extend(threads)
