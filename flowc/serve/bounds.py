"""How much a task service takes on, and how long it remembers."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from flowc.canvas.settings import MIB
from flowc.errors import FlowcError, UsageError


class Busy(FlowcError):
    """The service is full. Nothing was accepted, so the same request can be made again."""


@dataclass(frozen=True, kw_only=True)
class Bounds:
    #: Tasks that run at once. Answered tasks skip the queue, and may take as many places again.
    running: int = 64
    #: Tasks that wait for a place.
    queued: int = 10_000
    #: Of an HTTP request.
    body_bytes: int = 16 * MIB
    #: Of all that one task's nodes and calls take and give, as JSON.
    task_bytes: int = 256 * MIB
    #: A task that has ended is deleted after this long, or once this many have ended since.
    keep_days: float = 7
    keep_tasks: int = 100_000

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not (value >= 0 if name == "queued" else value > 0):
                raise UsageError(f"The bound {name}={value!r} is too small. Raise it.")
