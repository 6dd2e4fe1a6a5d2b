"""Runs coroutines from sync code, on one event loop that lasts from call to call.

An async client belongs to the loop that first used it, so a new loop for each call would break it.
"""

from __future__ import annotations

import asyncio
import contextvars
import threading
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from flowc.forks import ForkAware
from flowc.tools.functions import start_thread, wake_up

T = TypeVar("T")
#: The loops that this code is running on, or was started from.
_enclosing = contextvars.ContextVar[tuple["KeptLoop", ...]]("enclosing", default=())
#: A forked child's copies of its parent's loops. Closing one would unregister the parent's sockets.
_inherited: list[asyncio.Runner] = []


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine from sync code, on a loop of its own."""
    result: T = _outside_any_loop(asyncio.run, work)
    return result


class KeptLoop(ForkAware):
    """It has no thread. Any number may wait for their work, and one of them at a time turns it."""

    def __init__(self) -> None:
        self._reset()
        self.watch_forks()

    def _reset(self) -> None:
        self._runner: asyncio.Runner | None = None
        self._closer: weakref.finalize[Any, Any] | None = None
        self._change, self._is_turning = threading.Condition(), False
        self._users = 0

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            if self._closer and self._runner and self._closer.detach():
                _inherited.append(self._runner)
            self._reset()

    @property
    def encloses_caller(self) -> bool:
        """Whether the caller is work on this loop, which could not wait for more of it."""
        return self in _enclosing.get()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Ctrl-C cancels the work, and is raised once that has stopped."""
        if self.encloses_caller:
            return block_on(work)
        runner, job = self._join(), _Job(work, self._note_change)
        context, loop = contextvars.copy_context(), runner.get_loop()
        context.run(_enclosing.set, (*_enclosing.get(), self))
        loop.call_soon_threadsafe(job.start, context=context)
        try:
            self._see_through(job, runner)
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(job.cancel)
            self._see_through(job, runner)
            raise
        finally:
            with self._change:
                self._users -= 1
        result: T = job.result()
        return result

    def close(self) -> None:
        """Closes the loop, unless it has work. Later work gets a new one."""
        with self._change:
            if self._users or not self._closer:
                return
            closer, self._closer, self._runner = self._closer, None, None
        closer()

    def _see_through(self, job: _Job, runner: asyncio.Runner) -> None:
        with self._change:
            self._change.wait_for(lambda: job.is_done or not self._is_turning)
            if job.is_done:
                return
            self._is_turning = True
        _outside_any_loop(self._turn, job, runner)

    def _turn(self, job: _Job, runner: asyncio.Runner) -> None:
        try:
            while not job.is_done:
                try:
                    runner.run(job.ended())
                except SystemExit:  # from some job's task, which gives it to that job's caller
                    continue
        finally:
            self._is_turning = False
            self._note_change()

    def _note_change(self) -> None:
        with self._change:
            self._change.notify_all()

    def _join(self) -> asyncio.Runner:
        with self._change:
            self._users += 1
            if self._runner is None:
                self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
                self._closer = weakref.finalize(self, _close, self._runner.get_loop())
            return self._runner


class _Job:
    """Only `is_done` and `result` are for other threads than the one that turns the loop."""

    _task: asyncio.Task[Any]

    def __init__(self, work: Coroutine[Any, Any, Any], on_done: Callable[[], None]) -> None:
        self._work, self._on_done, self.is_done = work, on_done, False

    def start(self) -> None:
        self._task = asyncio.create_task(self._work)
        self._task.add_done_callback(self._finish)

    def cancel(self) -> None:
        self._task.cancel()

    async def ended(self) -> None:
        ended = asyncio.get_running_loop().create_future()
        self._task.add_done_callback(lambda _: wake_up(ended))
        await ended

    def result(self) -> Any:
        return self._task.result()

    def _finish(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            task.exception()  # or it would be logged, if Ctrl-C has come in its place
        self.is_done = True
        self._on_done()


def _close(loop: asyncio.AbstractEventLoop) -> None:
    """Ends what is left on the loop, such as a client's own tasks, as `asyncio.run` does."""

    async def wind_down() -> None:
        tasks = [task for task in asyncio.all_tasks() - {asyncio.current_task()} if task.cancel()]
        await asyncio.gather(*tasks, return_exceptions=True)
        await loop.shutdown_asyncgens()

    def close() -> None:
        if not loop.is_running():  # which it is if a daemon thread turns it as the program ends
            loop.run_until_complete(wind_down())
            loop.close()

    # The garbage collector calls this from anywhere, also with locks held, so it must not wait.
    if _has_running_loop():
        threading.Thread(target=close, name="flowc-closing", daemon=True).start()
    else:
        close()


def _has_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _outside_any_loop(call: Callable[..., T], *args: Any) -> T:
    """Makes the call in another thread if this one runs a loop, as a notebook's does."""
    return start_thread(call, *args).result() if _has_running_loop() else call(*args)
