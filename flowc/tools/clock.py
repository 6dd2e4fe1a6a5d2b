"""Time, ids and randomness, in one object that an engine or a test can replace."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from typing import Any

from flowc.state.schema import Schema, Values
from flowc.state.state import State


class Clock:
    #: If set, it is awaited before each sibling and item starts, to vary their order in tests.
    stagger: Callable[[str], Awaitable[None]] | None = None

    def now(self) -> float:
        return time.time()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def random(self) -> float:
        return int.from_bytes(os.urandom(4)) / 2**32

    def first_state(
        self, id: str, schema: Schema, input: Any, remembered: Values | None = None
    ) -> State:
        """A first state, whose defaults may be ids and times. Only a sub-flow's has an `id`."""
        return State.begin(schema, input, remembered)

    def new_run_id(self) -> str:
        return f"run_{os.urandom(10).hex()}"
