"""Runs the kernel under `graph.invoke`, which calls nodes from plain threads."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class SharedLoop:
    """One event loop for all the nodes of an invocation. Whichever thread waits for it turns it."""

    def __init__(self) -> None:
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._turning = threading.Lock()
        self._finalize = weakref.finalize(self, self._loop.close)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        except RuntimeError:  # a sibling has ended the invocation
            work.close()
            raise
        with self._turning:
            if not (future.done() or self._loop.is_closed()):
                _outside_any_loop(self._runner.run, _wait_for(future))
        return future.result(timeout=0)

    def close(self) -> None:
        """Cancels what is left, and waits until it has stopped."""
        with self._turning:
            if self._finalize.detach():
                _outside_any_loop(self._runner.close)


async def _wait_for(future: Future[Any]) -> None:
    done = asyncio.Event()
    future.add_done_callback(lambda _: done.set())
    await done.wait()


def _outside_any_loop(call: Callable[..., object], *args: Any) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # as in a notebook
        with ThreadPoolExecutor(1) as thread:
            thread.submit(call, *args).result()
        return
    call(*args)
