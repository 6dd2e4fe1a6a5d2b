"""Calls the user's functions, sync or async, and reads their signatures."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

from flowc.forks import in_forked_child

T = TypeVar("T")
AsyncFunction = Callable[..., Awaitable[Any]]

#: Collects the threads that a timeout left running.
abandoned: contextvars.ContextVar[list[Future[Any]]] = contextvars.ContextVar("abandoned")


@cache
def _pool() -> ThreadPoolExecutor:
    """Threads start on demand. The flow's caps bound them, where asyncio's pool has a handful."""
    return ThreadPoolExecutor(max_workers=10_000, thread_name_prefix="flowc")


in_forked_child(_pool.cache_clear)  # or it would hand work to threads that the child lacks


def is_async(fn: Any) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


def as_async(fn: Callable[..., Any]) -> AsyncFunction:
    """`fn` itself if it is async, or else a function that runs it in a thread."""
    return fn if is_async(fn) else partial(_in_thread, fn)


async def _in_thread(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    await thread_ended(thread := start_thread(fn, *args, **kwargs))
    result = thread.result()
    return result if type(result) is dict else await resolved(result)


def start_thread(fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
    return _pool().submit(contextvars.copy_context().run, fn, *args, **kwargs)


async def thread_ended(thread: Future[Any]) -> None:
    """If this is cancelled, a thread that has begun runs on, and counts as `abandoned`."""
    loop = asyncio.get_running_loop()
    ended = loop.create_future()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(wake_up, ended)

    # Not wrap_future: it is slower, and hangs if the function raises StopIteration.
    thread.add_done_callback(wake)
    try:
        await ended
    except asyncio.CancelledError:
        thread.cancel()
        abandoned.get([]).append(thread)
        raise


def wake_up(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


async def resolved(value: Any) -> Any:
    """The result of a quick function that was called on the event loop, and may be async."""
    return await value if inspect.isawaitable(value) else value


def arity(fn: Any, *counts: int) -> int | None:
    """The first of `counts` that `fn` accepts as positional arguments, or None.

    An optional parameter is filled only if it is called `ctx`, so `lambda s, i=i: ...` works.
    """
    if not callable(fn):
        return None
    try:
        signature = inspect.signature(fn)
    except ValueError:  # some builtins have none
        return counts[0]
    fitting = []
    for count in counts:
        try:
            signature.bind(*range(count))
        except TypeError:
            continue
        fitting.append(count)
    names = list(signature.parameters)
    with_context = [count for count in fitting if names[count - 1 : count] == ["ctx"]]
    return next(iter(with_context or fitting), None)


def name_of(fn: Any) -> str:
    return str(getattr(getattr(fn, "func", fn), "__name__", type(fn).__name__))


def description_of(fn: Any) -> str:
    """A partial has its function's docstring, and a callable object that of its `__call__`."""
    if isinstance(fn, partial) and "__doc__" not in vars(fn):
        return description_of(fn.func)
    method = inspect.getattr_static(type(fn), "__call__", None)
    is_object = inspect.isfunction(method) and "__doc__" not in getattr(fn, "__dict__", {})
    return (is_object and method.__doc__ and inspect.getdoc(method)) or inspect.getdoc(fn) or ""
