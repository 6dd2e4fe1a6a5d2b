"""Calls the user's functions, sync or async, and reads their signatures."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
AsyncFunction = Callable[..., Awaitable[Any]]

# Threads start on demand. The flow's own caps bound them, where asyncio's pool has a handful.
_threads = ThreadPoolExecutor(max_workers=10_000, thread_name_prefix="flowc")
#: Collects the threads that a timeout left running.
abandoned: contextvars.ContextVar[list[Future[Any]]] = contextvars.ContextVar("abandoned")


def is_async(fn: Any) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


def as_async(fn: Callable[..., Any]) -> AsyncFunction:
    """`fn` itself if it is async, or else a function that runs it in a thread."""
    return fn if is_async(fn) else partial(_in_thread, fn)


async def _in_thread(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    loop = asyncio.get_running_loop()
    finished = loop.create_future()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(wake_up, finished)

    # Not wrap_future: it is slower, and hangs if the function raises StopIteration.
    future = _threads.submit(contextvars.copy_context().run, fn, *args, **kwargs)
    future.add_done_callback(wake)
    try:
        await finished
    except asyncio.CancelledError:
        future.cancel()
        abandoned.get([]).append(future)
        raise
    result = future.result()
    return result if type(result) is dict else await resolved(result)


def wake_up(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


async def resolved(value: Any) -> Any:
    """The result of a quick function that was called on the event loop, and may be async."""
    return await value if inspect.isawaitable(value) else value


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine from sync code, in a thread if this one has a loop, as a notebook does."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _threads.submit(contextvars.copy_context().run, asyncio.run, work).result()
    return asyncio.run(work)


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
