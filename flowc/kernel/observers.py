"""Calls a run's observers, which `flowc.observing.observer` describes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

T = TypeVar("T")
Proceed = Callable[[], Awaitable[T]]


def observed(
    observers: Sequence[Any],
    work: Literal["subflow", "visit", "item", "call"],
    proceed: Proceed[T],
    *subject: Any,
) -> Awaitable[T]:
    """Does the work within every observer, the first outermost."""
    for observer in reversed(observers):
        proceed = partial(getattr(observer, work), *subject, proceed)
    return proceed()
