"""Runs a coroutine in a new process, and can end that process with SIGKILL."""

from __future__ import annotations

import asyncio
import multiprocessing
from collections.abc import Awaitable, Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from flowc.targets import LOCAL, find_target

T = TypeVar("T")
_preloaded = ["flowc_parity.canonical"]


def preload(*modules: str) -> None:
    """Has new processes start with these modules imported, if none has been started yet."""
    _preloaded.extend(module for module in modules if module not in _preloaded)


def context() -> Any:
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    multiprocessing.set_forkserver_preload(_preloaded)
    return multiprocessing.get_context("forkserver")


async def in_new_process(
    target: str, work: Callable[..., Awaitable[T]], *args: Any, kill: bool = False
) -> T:
    """`await work(*args)`. With `kill`, whatever that leaves running gets no chance to stop."""
    if target != LOCAL and (engine := find_target(target).engine):
        preload(engine)
    return await asyncio.to_thread(_call, work, args, kill)


def _call(work: Callable[..., Awaitable[T]], args: tuple[Any, ...], kill: bool) -> T:
    receiver, sender = context().Pipe(duplex=False)
    process = context().Process(target=_serve, args=(sender, work, args, kill), daemon=True)
    with receiver:
        with sender:
            process.start()
        try:
            result: T = receiver.recv()
        finally:
            process.join(0 if kill else 10)
            process.kill()
            process.join()
    return result


def _serve(
    sender: Connection, work: Callable[..., Awaitable[Any]], args: tuple[Any, ...], kill: bool
) -> None:
    async def main() -> None:
        sender.send(await work(*args))
        if kill:
            await asyncio.Event().wait()

    asyncio.run(main())
