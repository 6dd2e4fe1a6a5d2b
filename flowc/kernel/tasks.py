"""Sees the asyncio tasks that a node starts, through the event loop's task factory.

asyncio has no other way to tell which task started which. The factory is in place only while a
flow runs on the loop, and leaves the making of each task to the one that it found there.
"""

from __future__ import annotations

import asyncio
import gc
import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType
from typing import Any, NamedTuple, Protocol

from flowc.tools.tool import in_node

Task = asyncio.Task[Any]
_GROUPS_LEAK_CANCELS = sys.version_info < (3, 13)
_SUSPENDED: dict[type, tuple[str, str]] = {
    CoroutineType: ("cr_frame", "cr_await"),
    GeneratorType: ("gi_frame", "gi_yieldfrom"),
    AsyncGeneratorType: ("ag_frame", "ag_await"),
}


class TaskOwner(Protocol):
    def spawn(self, coroutine: Any, create: Callable[[], Task]) -> Task: ...


#: Holds whoever is told of new tasks. It is emptied afterwards, as a task may live on for good.
task_owner: ContextVar[list[TaskOwner] | None] = ContextVar("task_owner", default=None)


def is_cancellation(error: BaseException) -> bool:
    """Whether this task was really cancelled. Code that just raises `CancelledError` has failed."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and bool(task and task.cancelling())


class TaskWatch:
    """The task factory. Each `TaskWatch.start()` needs its `stop()`."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._users = loop, 0
        self._previous: Any = loop.get_task_factory()

    @classmethod
    def start(cls) -> TaskWatch:
        loop = asyncio.get_running_loop()
        watch = loop.get_task_factory()
        if not isinstance(watch, cls):
            loop.set_task_factory(watch := cls(loop))
        watch._users += 1
        return watch

    def stop(self) -> None:
        self._users -= 1
        if not self._users and self._loop.get_task_factory() is self:
            self._loop.set_task_factory(self._previous)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._previous, name)  # anyio looks for the eager factory's `__code__`

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        if self._previous:
            create = partial(self._previous, loop, coro, **options)
        else:
            create = partial(asyncio.Task, coro, loop=loop, **options)
        if not in_node.get() or loop.get_task_factory() is not self:
            return create()
        owners = task_owner.get()
        task = owners[0].spawn(coro, create) if owners else create()
        if _GROUPS_LEAK_CANCELS and (parent := asyncio.current_task(loop)):
            _undo_group_leak(parent, task)
        return task


def _undo_group_leak(parent: Task, child: Task) -> None:
    """Takes back the cancellation that a TaskGroup forgets to, before Python 3.13.

    A group whose child fails cancels the task that runs the group. If that task is already leaving
    the `async with`, it stays marked as cancelled, and would take any later timeout or error for
    the cancellation of the run.
    """

    count_before: list[int] = []

    def before_group(_: Task) -> None:
        frames = [] if child.cancelled() else suspension(parent).frames
        if frames and frames[-1].f_globals.get("__name__") == "asyncio.taskgroups":
            count_before.append(parent.cancelling())

    def after_group(_: Task) -> None:
        if count_before and parent.cancelling() > count_before[0] and child.exception():
            parent.uncancel()

    # Callbacks run in the order that they were added, and the group is about to add its own.
    child.add_done_callback(before_group)
    child.get_loop().call_soon(child.add_done_callback, after_group)


class Suspension(NamedTuple):
    """Where a task stands still."""

    #: Its coroutines, from the outermost in.
    frames: list[FrameType]
    #: What the innermost awaits, if that can be seen.
    future: asyncio.Future[Any] | None
    #: The owners of those frames.
    coroutines: list[Any]


def suspension(task: Task) -> Suspension:
    frames: list[FrameType] = []
    coroutines = []
    awaited: Any = task.get_coro()
    while awaited is not None and not asyncio.isfuture(awaited):
        if names := _SUSPENDED.get(type(awaited)):
            if frame := getattr(awaited, names[0]):
                frames.append(frame)
                coroutines.append(awaited)
            awaited = getattr(awaited, names[1])
        else:  # an iterator, which shows what it stands for only to the garbage collector
            held = gc.get_referents(awaited)
            awaited = next((o for o in held if type(o) in _SUSPENDED or _is_future(o)), None)
    return Suspension(frames, awaited, coroutines)


def _is_future(held: Any) -> bool:
    return isinstance(held, asyncio.Future)
