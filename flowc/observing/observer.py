"""The one hook around a run's work. Spans and each engine's own tracing are built on it."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any

from flowc.kernel.context import Context
from flowc.kernel.frame import Frame
from flowc.kernel.observers import Proceed
from flowc.kernel.outcome import Outcome
from flowc.kernel.run import Run
from flowc.tools.site import ToolCall


class Observer:
    """Add one to `run.session.observers` before the run starts. It never sees work that replays.

    A method that takes `proceed` stands around the work, in the same task, and awaits it once.
    """

    #: Whether `call` may take long after `proceed`. A tool's result is then stored first.
    hooks_results = False

    def run_started(self, run: Run) -> None:
        """The run begins, or is resumed."""

    def run_stopped(self, run: Run) -> None:
        """The run has ended or paused or, if it is still `running`, has broken off."""

    def subflow(self, frame: Frame, proceed: Proceed[None]) -> Awaitable[None]:
        """A sub-flow's supersteps. Its pause or failure is raised."""
        return proceed()

    def visit(self, frame: Frame, name: str, proceed: Proceed[Outcome]) -> Awaitable[Outcome]:
        """A node, with its retries and its route. Its pause or failure is the outcome's `halt`."""
        return proceed()

    def item(self, ctx: Context, proceed: Proceed[Any]) -> Awaitable[Any]:
        """A Map's item or a plan's task."""
        return proceed()

    async def before_call(self, call: ToolCall) -> Any:
        """As a `before_tool` hook that goes first: it may change `call.args`, or answer."""

    def call(self, call: ToolCall, proceed: Proceed[Any]) -> Awaitable[Any]:
        """A call of a tool or a model, once for each line of the ledger, and after any approval.

        `proceed` also raises a denial or a guard's refusal. What this returns is the result.
        """
        return proceed()
