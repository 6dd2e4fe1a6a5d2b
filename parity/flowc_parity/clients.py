"""How every check gets at a target: through the engine's own client, or else through a runner."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from flowc.compiler import compile_flow, native_client
from flowc.errors import FlowError
from flowc.hosting.deployment import Probe
from flowc.hosting.native import Inexpressible, NativeClient
from flowc.hosting.wiring import Wiring
from flowc.ir.graph import FlowOf
from flowc.kernel.result import FlowResult
from flowc.runners.base import Runner

T = TypeVar("T")
#: Both have `run`, `resume`, `get`, `cancel` and `close`.
Client = Runner[Any] | NativeClient[Any]


@dataclass(frozen=True)
class Way:
    """Whether to use runners from the start, and whom to tell if one has to stand in."""

    runner: bool = False
    #: Gets the target, and what its engine's client could not do.
    on_fallback: Callable[[str, str], object] = lambda target, reason: None

    async def take(self, target: str, play: Callable[..., Awaitable[T]]) -> tuple[T, bool]:
        """What `play(runner=...)` gives, and the `runner` that it took. It may be played twice."""
        if not self.runner:
            try:
                return await play(runner=False), False
            except Inexpressible as reason:
                self.on_fallback(target, str(reason))
        return await play(runner=True), True


def open_client(flow: FlowOf[Any], target: str, *, runner: bool, **options: Any) -> Client:
    """For freshly generated code, with a runner's options.

    Natively, `deps` and `executor` stand for those of the flow's module: the code must find them.
    """
    if not runner:
        given = {name: value for name, value in options.items() if value is not None}
        wiring = Wiring(given.pop("deps", None), given.pop("executor", None))
        store = given.pop("store", None)
        if client := native_client(flow, target, Probe(**given), wiring, store):
            return client
    return compile_flow(flow, target, **options)


@asynccontextmanager
async def closing(client: Client) -> AsyncIterator[Client]:
    try:
        yield client
    finally:
        await client.close()


def fallback_note(target: str, reason: str) -> str:
    return f"On {target}, flowc's runner stood in for the engine's client. {reason}"


def recall_thread(client: Client, run_id: str, thread: str | None) -> None:
    """Tells a new client where an earlier one left a run. A runner finds that in its store."""
    if thread and isinstance(client, NativeClient):
        client.threads[run_id] = thread


async def until_stopped(running: Awaitable[FlowResult[Any]]) -> FlowResult[Any]:
    """The run's result, even if it has failed."""
    try:
        return await running
    except FlowError as error:
        result: FlowResult[Any] = error.result
        return result
