"""What a run reports as it goes. The events are the same on every target."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from flowc.state.secrets import Secrets
from flowc.state.shown import shown

EventType = Literal[
    "run.started", "run.finished", "run.failed", "run.paused", "run.canceled",
    "node.started", "node.finished", "node.failed", "node.paused", "node.canceled",
    "tool.started", "tool.finished", "tool.failed", "tool.paused", "tool.canceled",
    "step.merged", "token", "progress",
]  # fmt: skip


@dataclass(frozen=True, slots=True)
class Event:
    type: EventType
    run_id: str
    time: float
    node: str | None = None
    #: The node's place inside sub-flows and Maps, such as "research[2]/search".
    path: str = ""
    #: The id of the visit or the call.
    id: str | None = None
    tool: str | None = None
    #: A node's writes, a tool's arguments or result, a step's changes, a token or a message.
    data: Any = None
    error: str | None = None
    #: The `FlowResult`, on a run's last event.
    result: Any = None
    #: Stands for `data` in output for people, if the state's model excludes or serializes fields.
    public_data: Any = field(default=None, repr=False, compare=False)
    #: The run's secrets, for a listener that joins tokens into text.
    secrets: Secrets | None = field(default=None, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The event as JSON data for people, with secrets masked and without `result`."""
        names = ("type", "run_id", "time", "node", "path", "id", "tool", "data", "error")
        fields = {name: getattr(self, name) for name in names}
        return dict(shown(fields | {"data": self.public_data or self.data}))


Listener = Callable[[Event], object]


def publish(event: Event, listeners: Iterable[Listener]) -> None:
    for listener in listeners:
        try:
            listener(event)
        except Exception:
            logging.getLogger("flowc").exception("A listener failed on %s", event.type)
