"""One connection to an MCP server."""

from __future__ import annotations

import asyncio
import math
import threading
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from flowc.kernel.late_results import LINGER

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import Tool as ListedTool

T = TypeVar("T")
#: After this many seconds, a session is checked before it is used again.
CHECK_AFTER = 5.0
_LARGEST_RESULT = 64 * 2**20


class Session:
    """A client on a thread of its own, since it must end in the task and loop that began it."""

    def __init__(self, opener: Callable[[], Any]) -> None:
        from anyio.from_thread import start_blocking_portal

        with ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            self.client: Client = stack.enter_context(
                self._portal.wrap_async_context_manager(opener())
            )
            self.listed = self._portal.call(_list_tools, self.client)
            self._calls: set[Future[Any]] = set()
            #: Also runs when the session is collected, and when the program ends.
            self.close = weakref.finalize(self, _close, stack.pop_all(), self._calls)
        self._checked, self.is_lost = time.monotonic(), False

    def start(self, work: Callable[[], Awaitable[T]], *, can_cancel: bool) -> Future[T]:
        call = task = self._portal.start_task_soon(work)
        if not can_cancel:
            (call := Future[T]()).set_running_or_notify_cancel()
            task.add_done_callback(partial(_pass_on, call))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        return call

    def close_when_idle(self) -> None:
        def close() -> None:
            while self._calls and self.close.alive:
                wait(self._calls.copy(), 1)
            self.close()

        if self._calls:
            threading.Thread(target=close, daemon=True).start()
        else:
            self.close()

    async def answers(self, *, afresh: bool = False) -> bool:
        """Finds a session that was lost during a pause, before a call that cannot be repeated."""
        if self.is_lost or not self.close.alive:
            return False
        if afresh or time.monotonic() - self._checked >= CHECK_AFTER:
            try:
                listing = self._portal.start_task_soon(_list_tools, self.client)
                self.listed = await asyncio.wrap_future(listing)
            except Exception:
                return False
            self._checked = time.monotonic()
        return True


def _pass_on(call: Future[T], task: Future[T]) -> None:
    try:
        call.set_result(task.result())
    except Exception as error:
        call.set_exception(error)


def _close(stack: ExitStack, calls: set[Future[Any]]) -> None:
    wait(calls.copy(), LINGER)
    with suppress(Exception):  # a lost connection's error has reached its call already
        stack.close()


@asynccontextmanager
async def open_client(server: Any, headers: Any, timeout: float | None) -> AsyncIterator[Client]:
    import anyio
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    # The SDK's handshake has a timeout of its own. A scope must enclose all that starts within it.
    with anyio.move_on_after(timeout) as connecting:
        async with AsyncExitStack() as stack:
            if isinstance(server, str):
                limits = httpx2.Timeout(timeout, read=None)
                http = httpx2.AsyncClient(headers=headers, timeout=limits)
                server = streamable_http_client(
                    server,
                    http_client=await stack.enter_async_context(http),
                    keep_open_on_network_error=True,
                    max_sse_event_size=_LARGEST_RESULT,
                )
            # The SDK would raise for a result that breaks its schema, though the tool has run.
            client = Client(server, read_timeout_seconds=timeout, validate_tool_results=False)
            await stack.enter_async_context(client)
            connecting.deadline = math.inf
            yield client
    if connecting.cancelled_caught:
        raise TimeoutError(f"no answer in {timeout:g} s")


async def _list_tools(client: Client) -> dict[str, ListedTool]:
    pages, cursors = [await client.list_tools(cache_mode="bypass")], set()
    while (cursor := pages[-1].next_cursor) and cursor not in cursors:
        cursors.add(cursor)
        pages.append(await client.list_tools(cursor=cursor))
    return {tool.name: tool for page in pages for tool in page.tools}
