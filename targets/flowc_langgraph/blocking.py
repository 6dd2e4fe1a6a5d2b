"""Runs the kernel under `graph.invoke`, which calls nodes from plain threads."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class SharedLoop:
    """One event loop for all the nodes of an invocation. Whichever thread waits for it turns it."""

    def __init__(self) -> None:
        self._runner: asyncio.Runner | None = None
        self._users, self._ending = 0, False
        self._counting, self._turning = threading.Lock(), threading.Lock()

    def run(self, work: Coroutine[Any, Any, T], is_last: Callable[[T], bool]) -> T:
        """The loop closes once work has raised or was the last, and no other is left."""
        runner, last = self._join(), True
        try:
            result = self._complete(work, runner.get_loop())
            last = is_last(result)
            return result
        finally:
            self._leave(runner, last)

    def _complete(self, work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> T:
        if self._turning.acquire(blocking=False):
            try:
                _outside_any_loop(loop.run_until_complete, task := loop.create_task(work))
                return task.result()
            finally:
                self._turning.release()
        future = asyncio.run_coroutine_threadsafe(work, loop)
        with self._turning:
            if not future.done():
                _outside_any_loop(loop.run_until_complete, asyncio.wrap_future(future, loop=loop))
        return future.result()

    def _join(self) -> asyncio.Runner:
        with self._counting:
            self._users += 1
            if self._runner is None:
                self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
                weakref.finalize(self, self._runner.get_loop().close)  # if a stream is left early
            return self._runner

    def _leave(self, runner: asyncio.Runner, last: bool) -> None:
        with self._counting:
            self._users -= 1
            self._ending |= last
            if self._ending and not self._users:
                self._runner = None
                _outside_any_loop(runner.close)  # after Ctrl-C, this cancels the node and waits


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
