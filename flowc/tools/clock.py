"""Time, ids and randomness, in one object that an engine or a test can replace."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Awaitable, Callable


class Clock:
    #: If set, it is awaited before each sibling and item starts, to vary their order in tests.
    stagger: Callable[[str], Awaitable[None]] | None = None

    def now(self) -> float:
        return time.time()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def random(self) -> float:
        return int.from_bytes(os.urandom(4)) / 2**32

    def new_run_id(self) -> str:
        return f"run_{os.urandom(10).hex()}"
