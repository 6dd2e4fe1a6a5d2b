"""How a target moves parts of a node's work to other processes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

from flowc.kernel.outcome import Outcome


class Spread(Protocol):
    """Set as `session.spread`. Each method does its work here, or has it done elsewhere.

    Such work touches only the journal under its own id. The other process gets those entries, and
    `Session.apply` takes its records back. The node goes on scheduling as it does without this.
    """

    async def branch(
        self, ctx: Any, work: Callable[..., Awaitable[Any]], args: Sequence[Any]
    ) -> Any:
        """What `ctx.scope.run(work(ctx, *args))` returns or raises."""

    async def visit(self, frame: Any, name: str) -> Outcome:
        """What `frame.visit(name)` returns, for a node with siblings."""
