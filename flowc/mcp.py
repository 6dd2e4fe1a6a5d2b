"""Tools from an MCP server."""

from __future__ import annotations

import asyncio
import json
import math
import shlex
import threading
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import BaseModel, SecretStr

from flowc.errors import FlowcError, MissingExtra, UsageError, did_you_mean
from flowc.forks import ForkAware
from flowc.state.codec import plain
from flowc.state.secrets import Secrets, is_secret
from flowc.tools.tool import Tool

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import CallToolResult

T = TypeVar("T")
#: After this many seconds, a session is checked before it is used again.
CHECK_AFTER = 5.0
#: A forked child's copies of sessions, kept so that nothing ever tries to close them.
_inherited: list[object] = []


class MCPToolError(FlowcError):
    """An MCP server could not be reached, or one of its tools failed."""


@dataclass(eq=False)
class MCPServer(ForkAware):
    """A server to start, given by its command, or one to reach, given by its URL.

    It connects on first use, and again after its connection is lost. One session serves every run,
    thread and event loop until `close()`, or until the program ends.
    """

    server: str | Sequence[str | Path] = field(repr=False)
    _: KW_ONLY
    #: What errors and journals call it.
    name: str = "mcp"
    #: For a command: what to add to the few variables that it inherits, and where to run it.
    env: Mapping[str, str | SecretStr] | None = field(default=None, repr=False)
    cwd: str | Path | None = None
    #: For a URL.
    headers: Mapping[str, str | SecretStr] | None = field(default=None, repr=False)
    #: The only tools that an `Agent` is shown.
    include: Collection[str] | None = None
    #: True if every tool needs approval, or the names of those that do.
    confirm: bool | Collection[str] = False
    #: Goes before each tool's name, to tell two servers' tools apart.
    prefix: str = ""
    retries: int = 0
    #: Seconds for connecting, and for each call.
    timeout: float | None = 120.0

    def __post_init__(self) -> None:
        for option, names in (("include", self.include), ("confirm", self.confirm)):
            if isinstance(names, str):
                raise UsageError(f"{option}= takes a list of names, as in {option}=[{names!r}].")
        self._secrets = Secrets(dict(self.env or {}), dict(self.headers or {}))
        self._lock = threading.Lock()
        self._session: _Session | None = None
        self._tools: dict[str, Tool[..., Any]] = {}
        self.watch_forks()

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:  # the session is the parent's, and so is the thread that serves it
            if self._session:
                _inherited.append(self._session.close.detach())
            self._lock, self._session = threading.Lock(), None

    def tool(self, name: str) -> Tool[..., Any]:
        """One tool, by the server's name for it. This does not connect."""

        async def call(ctx: Any, **arguments: Any) -> Any:
            return await self._call(name, arguments, ctx)

        if name not in self._tools:
            confirm = self.confirm if isinstance(self.confirm, bool) else name in self.confirm
            self._tools[name] = _ServerTool(
                call,
                name=self.prefix + name,
                retries=self.retries,
                confirm=confirm,
                describe=partial(self.describe, [name]),
            )
        return self._tools[name]

    async def describe(self, names: Collection[str] | None = None) -> list[dict[str, Any]]:
        """The `name`, `description` and `parameters` of these tools, or of all in `include`."""
        listed, names = (await self._connected()).listed, names or self.include
        self._require(names or (), listed)
        return [tool for name, tool in listed.items() if names is None or name in names]

    def close(self) -> None:
        """Ends the session, and the server's process. A later call connects afresh."""
        with self._lock:
            if self._session:
                self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    async def _call(self, name: str, arguments: dict[str, Any], ctx: Any) -> Any:
        session, loop = await self._connected(), asyncio.get_running_loop()
        self._require([name], session.listed)
        from mcp import ConnectionClosedError, MCPError, SessionNotFoundError

        async def report(progress: float, total: float | None, message: str | None) -> None:
            loop.call_soon_threadsafe(
                ctx.progress, message or {"progress": progress, "total": total}
            )

        sent = {key: _revealed(value) for key, value in arguments.items()}
        work = partial(session.client.call_tool, name, sent, progress_callback=report)
        try:
            result = await session.run(work)
        except MCPError as error:
            if isinstance(error, ConnectionClosedError | SessionNotFoundError):
                await asyncio.to_thread(session.close)
            cause = self._secrets.redact(str(error))
            raise MCPToolError(f"MCP server {self.name!r} failed in {name!r}: {cause}") from None
        return _value(result, self._secrets)

    async def _connected(self) -> _Session:
        session = self._session
        if session and session.close.alive and await session.answers():
            return session
        return await asyncio.to_thread(self._connect, session)

    def _connect(self, lost: _Session | None) -> _Session:
        with self._lock:
            if self._session and self._session is not lost:  # another call got here first
                return self._session
            if lost:
                lost.close()
            try:
                session = _Session(self._opener())
            except MissingExtra:
                raise
            except Exception as error:
                raise MCPToolError(
                    f"MCP server {self.name!r} did not connect ({self._secrets.describe(error)}). "
                    "Check its command or URL, and what it printed."
                ) from None
            try:  # a misspelt name would let its tool run without approval
                self._require(
                    () if isinstance(self.confirm, bool) else self.confirm, session.listed
                )
            except UsageError:
                session.close()
                raise
            self._session = session
            return session

    def _opener(self) -> Callable[[], Any]:
        try:
            from mcp import StdioServerParameters
        except ImportError:
            raise MissingExtra("MCPServer", "mcp") from None
        server = self.server
        if isinstance(server, str) and server.startswith(("http://", "https://")):
            headers = {name: _revealed(value) for name, value in (self.headers or {}).items()}
            return partial(_client, server, headers, self.timeout)
        command, *args = shlex.split(server) if isinstance(server, str) else map(str, server)
        env = {name: _revealed(value) for name, value in (self.env or {}).items()}
        process = StdioServerParameters(command=command, args=args, env=env, cwd=self.cwd)
        return partial(_client, process, {}, self.timeout)

    def _require(self, names: Collection[str], listed: Collection[str]) -> None:
        for name in names:
            if name not in listed:
                fix = did_you_mean(name, listed)
                raise UsageError(f"MCP server {self.name!r} has no tool {name!r}. {fix}")


@dataclass(eq=False, kw_only=True)
class _ServerTool(Tool[..., Any]):
    """Its schema is the server's to tell, so to an `Agent` it is a toolset of one."""

    describe: Callable[[], Any]

    def tool(self, name: str) -> Self:
        return self


class _Session:
    """A client on a thread of its own, since it must end in the task and loop that began it."""

    def __init__(self, opener: Callable[[], Any]) -> None:
        from anyio.from_thread import start_blocking_portal

        with ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            self.client: Client = stack.enter_context(
                self._portal.wrap_async_context_manager(opener())
            )
            self.listed = self._portal.call(_list_tools, self.client)
            #: Also runs when the session is collected, and when the program ends.
            self.close = weakref.finalize(self, _close, stack.pop_all())
        self._checked = time.monotonic()

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        return await asyncio.wrap_future(self._portal.start_task_soon(work))

    async def answers(self) -> bool:
        """Finds a session that was lost during a pause, before a call that cannot be repeated."""
        if time.monotonic() - self._checked >= CHECK_AFTER:
            try:
                self.listed = await self.run(partial(_list_tools, self.client))
            except Exception:
                return False
            self._checked = time.monotonic()
        return True


def _close(stack: ExitStack) -> None:
    with suppress(Exception):  # a lost connection's error has reached its call already
        stack.close()


@asynccontextmanager
async def _client(server: Any, headers: Any, timeout: float | None) -> AsyncIterator[Client]:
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
                )
            client = await stack.enter_async_context(Client(server, read_timeout_seconds=timeout))
            connecting.deadline = math.inf
            yield client
    if connecting.cancelled_caught:
        raise TimeoutError(f"no answer in {timeout:g} s")


async def _list_tools(client: Client) -> dict[str, dict[str, Any]]:
    pages, cursors = [await client.list_tools(cache_mode="bypass")], set()
    while (cursor := pages[-1].next_cursor) and cursor not in cursors:
        cursors.add(cursor)
        pages.append(await client.list_tools(cursor=cursor))
    return {
        tool.name: {
            "name": tool.name,
            "description": tool.description or "",
            "parameters": tool.input_schema,
        }
        for page in pages
        for tool in page.tools
    }


def _revealed(value: Any) -> Any:
    """JSON data with the real values of its secrets."""
    if is_secret(type(value)):
        return value.get_secret_value()
    if isinstance(value, BaseModel):
        return _revealed(value.model_dump(by_alias=True))
    if isinstance(value, Mapping):
        return {key: _revealed(item) for key, item in value.items()}
    return list(map(_revealed, value)) if isinstance(value, list | tuple) else plain(value)


def _value(result: CallToolResult, secrets: Secrets) -> Any:
    """A result's data if it has any, else its text, else its blocks as dicts."""
    texts = [block.text for block in result.content if block.type == "text"]
    if result.is_error:
        raise MCPToolError(
            secrets.redact("\n".join(texts)) or "The tool failed, and did not say why."
        )
    if (data := result.structured_content) is not None:
        with suppress(ValueError):
            if json.loads("".join(texts)) == data:
                return data
        # Servers wrap a result that is not an object, in its structured form only.
        return data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
    if len(texts) == len(result.content):
        return "\n".join(texts)
    return [block.model_dump(mode="json", exclude_none=True) for block in result.content]
