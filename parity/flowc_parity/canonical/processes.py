"""Runs a coroutine in a new process, and can end that process with SIGKILL."""

from __future__ import annotations

import asyncio
import logging
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any, TypeVar

T = TypeVar("T")
_FORKS = "forkserver" in multiprocessing.get_all_start_methods()
CONTEXT: Any = multiprocessing.get_context("forkserver" if _FORKS else "spawn")
#: Modules for new processes to start with, besides those of flowc and its targets that are loaded.
#: It counts as it stands when the first one starts.
PRELOAD: list[str] = []


@contextmanager
def started(work: Callable[..., Awaitable[Any]], *args: Any) -> Iterator[Connection]:
    """A process that sends back `await work(*args)`, and gets SIGKILL when the block ends."""
    if _FORKS:
        loaded = [name for name in list(sys.modules) if name.startswith("flowc")]
        CONTEXT.set_forkserver_preload([*PRELOAD, *loaded])
    ours, theirs = CONTEXT.Pipe()
    with ours, tempfile.TemporaryDirectory(prefix="flowc-") as scratch:
        with theirs:
            job = (theirs, dict(os.environ), scratch, work, args)
            process = CONTEXT.Process(target=_serve, args=job)
            process.start()
        try:
            yield ours
        finally:
            process.kill()
            process.join()


async def in_new_process(work: Callable[..., Awaitable[T]], *args: Any) -> T:
    """`await work(*args)`. Whatever that leaves running gets no chance to stop or to save."""

    def call() -> T:
        with started(work, *args) as connection:
            result: T = connection.recv()
            return result

    return await asyncio.to_thread(call)


def _serve(
    connection: Connection,
    environment: dict[str, str],
    scratch: str,
    work: Callable[..., Awaitable[Any]],
    args: tuple[Any, ...],
) -> None:
    os.environ.clear()  # the server that forked this process has that of its own start
    os.environ.update(environment)
    tempfile.tempdir = scratch  # a killed process cannot tidy up after itself
    logging.disable(logging.ERROR)  # engines log the failures that a check makes on purpose

    async def main() -> None:
        connection.send(await work(*args))
        await asyncio.to_thread(connection.poll, None)  # until it is killed, or its parent has gone

    asyncio.run(main())
