"""The events that a node's work has for ADK, which takes them only from the node's generator."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import ContextVar

from google.adk import Context, Event
from google.genai import types

#: Makes a partial event once its turn has come. Plugins may have a say in it.
Streamed = Callable[[], Awaitable[Event | None]]
#: That of the node whose work is running.
current_outbox = ContextVar["Outbox | None"]("current_outbox", default=None)


class Outbox:
    """Posting never waits, so the journal has a call's result before ADK gets its event."""

    __slots__ = ("_calls", "_results", "_waiter", "ctx", "name", "waiting")

    def __init__(self, ctx: Context, name: str) -> None:
        #: The node's context, and its name in the flow.
        self.ctx, self.name = ctx, name
        self.waiting: deque[Event | Streamed] = deque()
        self._waiter: asyncio.Future[None] | None = None
        #: The parts of the waiting events that more calls, and more results, can join.
        self._calls: list[types.Part] | None = None
        self._results: list[types.Part] | None = None

    def post(self, event: Event | Streamed) -> None:
        self._calls = self._results = None
        self._add(event)

    def post_call(self, part: types.Part, *, is_parallel: bool) -> None:
        """Calls that pile up share an event, as a model's parallel calls do."""
        if self._calls is None or (self._results is not None and not is_parallel):
            self._calls, self._results = self._add_message("model"), None
        self._calls.append(part)

    def post_result(self, part: types.Part) -> None:
        if self._results is None:
            self._results = self._add_message("user")
        self._results.append(part)

    def take_event(self) -> Event | None:
        """The next, unless that is streamed."""
        if not (self.waiting and isinstance(event := self.waiting[0], Event)):
            return None
        self.waiting.popleft()
        if event.content and event.content.parts is self._calls:
            self._calls = None
        elif event.content and event.content.parts is self._results:
            self._calls = self._results = None
        return event

    def woken(self) -> asyncio.Future[None]:
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    def wake(self, _: object = None) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def _add(self, event: Event | Streamed) -> None:
        self.waiting.append(event)
        self.wake()

    def _add_message(self, role: str) -> list[types.Part]:
        content = types.Content(role=role)
        self._add(Event(content=content))
        content.parts = []
        return content.parts
