"""One flow at work in an invocation: the run's own, or a sub-flow at any depth."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, Generic, TypeVar

from google.adk import Context, Event

from flowc.engine import FrameSteps, Halt
from flowc_adk.runtime import compat
from flowc_adk.runtime.drawing import Drawing, miswired

T = TypeVar("T")
#: The `Invocation`, which is itself the outermost level.
Root = TypeVar("Root")
_ENTERED = "flowc_invocation"


class Level(ABC, Generic[Root]):
    """What a workflow's nodes share. They keep nothing themselves, so runs can share them."""

    def __init__(self, invocation: Root, supersteps: FrameSteps, drawing: Drawing) -> None:
        self.invocation, self.supersteps, self.drawing = invocation, supersteps, drawing

    @abstractmethod
    def stop(self, halt: Halt | None = None) -> Event | None:
        """Ends the flow, and gives its last event."""

    @abstractmethod
    def moving_on(self, route: Any) -> Event:
        """The last event of a node that has finished."""

    @abstractmethod
    def break_down(self, error: Exception) -> None:
        """Deals with an error that is no node's failure."""

    @property
    def is_settled(self) -> bool:
        """Whether a node need not stand by. In a sub-flow, the node that runs it does."""
        return True

    def at_work(self, node: Context) -> AbstractAsyncContextManager[None]:
        """Stands around each node."""
        return nullcontext()

    def last_event_stored(self) -> None:
        """ADK has stored a node's last event."""

    async def stoppable(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Does work that a flowc runner may cancel."""
        return await work()

    async def open_for(self, name: str) -> list[str]:
        """The superstep's nodes, of which `name` must be one, once approved. Raises a `Halt`."""
        if name not in (ready := await self.supersteps.open()):
            raise miswired(f"an edge leads to {name} before its turn")
        return ready


class LevelContext(Context):
    """That of a nested workflow. Its nodes' spans go under the span that it is made in."""

    level: Level[Any]


def entered_levels(ctx: Context) -> dict[str, Level[Any]]:
    """Those that start nodes have entered in this ADK invocation, by their workflows' paths."""
    levels: dict[str, Level[Any]] = compat.invocation_scratch(ctx).setdefault(_ENTERED, {})
    return levels


def level_of(ctx: Context) -> Level[Any]:
    """That of the nearest workflow around a node."""
    entered, around = entered_levels(ctx), ctx.parent_ctx
    while around:
        if isinstance(around, LevelContext):
            return around.level
        if around.node_path in entered:
            return entered[around.node_path]
        around = around.parent_ctx
    raise miswired("no start node has run")
