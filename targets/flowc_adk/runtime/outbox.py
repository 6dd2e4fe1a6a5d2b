"""The events that a node's work has for ADK, which takes them only from the node's generator."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import ContextVar

from google.adk import Context, Event
from google.genai import types

from flowc.engine import Event as FlowEvent
from flowc_adk.runtime.contents import saying

#: Makes a partial event once its turn has come. Plugins may have a say in it.
Streamed = Callable[[], Awaitable[Event | None]]
#: That of the node whose work is running.
current_outbox = ContextVar["Outbox | None"]("current_outbox", default=None)


class Outbox:
    """Posting never waits, so the journal has a call's result before ADK gets its event."""

    #: Whether the node has streamed anything.
    is_streaming = False

    def __init__(self, ctx: Context, name: str) -> None:
        #: The node's context, and its name in the flow.
        self.ctx, self.name = ctx, name
        self.waiting: deque[Event | Streamed] = deque()
        #: The tools that a model has asked for, and that have yet to respond, by the calls' ids.
        self.open_calls: dict[str, str] = {}
        self._waiter: asyncio.Future[None] | None = None
        #: The parts of the waiting events that more calls, and more results, can join.
        self._calls: list[types.Part] | None = None
        self._results: list[types.Part] | None = None

    def post(self, event: Event | Streamed) -> None:
        self._calls = self._results = None
        self.is_streaming = self.is_streaming or callable(event)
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

    async def drained(self) -> None:
        """Returns once all that has been streamed so far has had its turn."""
        if self.is_streaming:
            done = asyncio.Event()

            async def last() -> None:
                done.set()

            self.post(last)
            await done.wait()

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


def add_to(last: Event, posted: Event) -> None:
    """Lets a node's last event say what it had posted last, as an `LlmAgent`'s has its answer."""
    for name in ("content", "finish_reason", "usage_metadata", "model_version"):
        setattr(last, name, getattr(posted, name))
    if posted.custom_metadata:
        last.custom_metadata = posted.custom_metadata | (last.custom_metadata or {})


def partial_event(event: FlowEvent, text: str | None = None) -> Event:
    """A token, or a progress message, which is marked as a thought to keep it out of the reply."""
    shown = event.to_dict() | ({} if text is None else {"data": text})
    content = saying(shown["data"], thought=event.type == "progress")
    return Event(content=content, partial=True, custom_metadata={"flowc_event": shown})
