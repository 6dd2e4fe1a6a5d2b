"""HTTP clients that last as long as their event loop, as their connections belong to it."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from operator import methodcaller
from typing import Any


@dataclass
class _Held:
    closer: AsyncGenerator[None, None]
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    client: Any = None


class Connections:
    """One `make()` for each event loop."""

    def __init__(
        self, make: Callable[[], Any], close: Callable[[Any], Any] = methodcaller("aclose")
    ) -> None:
        self._make, self._close = make, close
        self._held: dict[asyncio.AbstractEventLoop, _Held] = {}

    async def client(self) -> Any:
        loop = asyncio.get_running_loop()
        if loop not in self._held:
            self._held[loop] = _Held(self._close_with(loop))
            await anext(self._held[loop].closer)
        held = self._held[loop]
        async with held.lock:
            if held.client is None:
                held.client = await asyncio.to_thread(self._make)  # it reads certificates
        return held.client

    async def _close_with(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None, None]:
        try:
            yield  # a loop closes its unfinished generators as it ends
        finally:
            if client := self._held.pop(loop).client:
                await self._close(client)
