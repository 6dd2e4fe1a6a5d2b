"""Timeouts and retries, for nodes, tools and other work alike."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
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


@dataclass(slots=True)
class _Deadline:
    timeout: asyncio.Timeout
    holds: int = 0
    left: float = 0.0


_deadlines: ContextVar[tuple[_Deadline, ...]] = ContextVar("deadlines", default=())


@contextmanager
def timeouts_held() -> Iterator[None]:
    """Stops the clock of every timeout around this code, which waits for a person."""
    now, deadlines = asyncio.get_running_loop().time, _deadlines.get()
    for deadline in deadlines:
        deadline.holds += 1
        if when := deadline.timeout.when():
            deadline.left = when - now()
            with suppress(RuntimeError):  # it has already expired, or ended
                deadline.timeout.reschedule(None)
    try:
        yield
    finally:
        for deadline in deadlines:
            deadline.holds -= 1
            if not deadline.holds:
                with suppress(RuntimeError):
                    deadline.timeout.reschedule(now() + deadline.left)


def innermost_timeout() -> asyncio.Timeout:
    """The timeout that is nearest around this code, for a replay to watch or to bring forward."""
    return _deadlines.get()[-1].timeout


async def _timed(work: Awaitable[T], policy: Policy, threads: list[Future[Any]]) -> T:
    outer, token = abandoned.get([]), abandoned.set(threads)
    deadline = asyncio.timeout(policy.timeout)
    enclosing = _deadlines.set((*_deadlines.get(), _Deadline(deadline)))
    try:
        async with deadline:
            return await work
    except TimeoutError:
        if not deadline.expired():
            raise
        raise TimedOut(f"{policy.name!r} did not finish in {policy.timeout:g} s.") from None
    finally:
        _deadlines.reset(enclosing)
        abandoned.reset(token)
        outer.extend(threads)
