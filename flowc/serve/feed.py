"""Hands a service's events to its listeners, and to those who follow them as a stream."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from flowc.serve.task import TaskEvent

TaskListener = Callable[[TaskEvent], object]
#: A follower that is this many events behind is dropped, so that it cannot fill the memory.
_BACKLOG = 20_000


@dataclass(eq=False)
class Follower:
    _events: list[TaskEvent] = field(default_factory=list)
    _changed: asyncio.Event = field(default_factory=asyncio.Event)
    _ended: bool = False

    async def take(self) -> list[TaskEvent]:
        """Waits for the next events. None are left once it fell behind or the service closed."""
        if not self._ended:
            await self._changed.wait()
        self._changed.clear()
        events, self._events = self._events, []
        return events

    def put(self, event: TaskEvent) -> None:
        if not self._ended:
            self._events.append(event)
            self._ended = len(self._events) >= _BACKLOG
            self._changed.set()

    def end(self) -> None:
        self._ended = True
        self._changed.set()


@dataclass
class Feed:
    listeners: list[TaskListener]
    _followers: dict[str | None, set[Follower]] = field(default_factory=dict)

    @contextmanager
    def following(self, task: str | None = None) -> Iterator[Follower]:
        """All of one task's events, or the `TASK_` events of every task."""
        followers = self._followers.setdefault(task, set())
        followers.add(follower := Follower())
        try:
            yield follower
        finally:
            followers.remove(follower)
            if not followers:
                del self._followers[task]

    def publish(self, type: str, task: str, node: str | None, data: Callable[[], Any]) -> None:
        """`data` is called only if somebody listens."""
        keys = (task, None) if type.startswith("TASK_") else (task,)
        followers = [each.put for key in keys for each in self._followers.get(key, ())]
        if not (followers or self.listeners):
            return
        event = TaskEvent(type, task, time.time(), node, data())
        for listener in (*followers, *self.listeners):
            try:
                listener(event)
            except Exception:
                logging.getLogger("flowc").exception("A listener failed on %s", type)

    def end_streams(self) -> None:
        for followers in self._followers.values():
            for follower in followers:
                follower.end()
