"""`MCPServer`: where a server is, and the session with it."""

from __future__ import annotations

import asyncio
import ctypes
import math
import shlex
import threading
from collections.abc import (
    Callable,
    Collection,
    Iterator,
    Mapping,
    Sequence,
)
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self
from weakref import WeakSet

from pydantic import SecretStr

from flowc.errors import MissingExtra, UsageError, did_you_mean
from flowc.forks import ForkAware
from flowc.mcp.session import Session, open_client
from flowc.mcp.tools import MCPToolError, ServerTool, revealed, value_of
from flowc.state.secrets import Secrets
from flowc.tools.retry import innermost_timeout
from flowc.tools.tool import Tool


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
        self._session: Session | None = None
        #: Those that have given way to a newer one, and end with their last call.
        self._retired = WeakSet[Session]()
        self._tools: dict[str, Tool[..., Any]] = {}
        self.watch_forks()

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:  # the session is the parent's, and so is the thread that serves it
            for session in self._sessions():  # never freed, not even at exit, as that would hang
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(session.close.detach()))
            self._lock, self._session = threading.Lock(), None

    def tool(self, name: str) -> Tool[..., Any]:
        """One tool, by the server's name for it. This does not connect."""

        async def call(ctx: Any, /, **arguments: Any) -> Any:
            return await self._start(name, arguments, ctx)

        if name not in self._tools:
            confirm = self.confirm if isinstance(self.confirm, bool) else name in self.confirm
            self._tools[name] = ServerTool(
                call,
                name=self.prefix + name,
                retries=self.retries,
                timeout=self.timeout,
                confirm=confirm,
                secrets=(dict(self.env or {}), dict(self.headers or {})),
                describe=partial(self.describe, [name]),
            )
        return self._tools[name]

    async def describe(self, names: Collection[str] | None = None) -> list[dict[str, Any]]:
        """The `name`, `description` and `parameters` of these tools, or of all in `include`."""
        listed, names = (await self._connected()).listed, names or self.include
        self._require(names or (), listed)
        return [
            {"name": name, "description": tool.description or "", "parameters": tool.input_schema}
            for name, tool in listed.items()
            if names is None or name in names
        ]

    def close(self) -> None:
        """Ends the session, and the server's process. A later call connects afresh."""
        with self._lock:
            for session in self._sessions():
                session.close()

    def _sessions(self) -> list[Session]:
        return [*self._retired, *filter(None, [self._session])]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    async def _start(self, name: str, arguments: dict[str, Any], ctx: Any) -> Future[Any]:
        with _before_its_time_starts(self.timeout):
            session = await self._connected()
            if name not in session.listed:  # the server may have gained it since
                await session.answers(afresh=True)
        self._require([name], session.listed)
        hints = session.listed[name].annotations
        # A server that is told to cancel may finish the work all the same, and not say so.
        can_cancel = bool(hints and hints.read_only_hint)
        work = partial(self._call, session, name, revealed(arguments), ctx)
        return session.start(work, can_cancel=can_cancel)

    async def _call(
        self,
        session: Session,
        name: str,
        arguments: dict[str, Any],
        ctx: Any,
        *,
        is_first: bool = True,
    ) -> Any:
        """It runs in the session's thread."""
        from mcp import ConnectionClosedError, MCPError, SessionNotFoundError

        async def report(progress: float, total: float | None, message: str | None) -> None:
            ctx.progress(message or {"progress": progress, "total": total})

        meta: Any = {"flowc/idempotency-key": ctx.idempotency_key}
        try:
            result = await session.client.call_tool(name, arguments, math.inf, report, meta=meta)
        except MCPError as error:
            session.is_lost |= isinstance(error, ConnectionClosedError | SessionNotFoundError)
            if is_first and isinstance(error, SessionNotFoundError):  # so it did nothing
                fresh = await asyncio.to_thread(self._connect, session)
                again = partial(self._call, fresh, name, arguments, ctx, is_first=False)
                return await asyncio.wrap_future(fresh.start(again, can_cancel=True))
            cause = self._secrets.redact(str(error))
            failure = MCPToolError(f"MCP server {self.name!r} failed in {name!r}: {cause}")
            failure.is_in_doubt = isinstance(error, ConnectionClosedError)
            raise failure from None
        return value_of(result, self._secrets)

    async def _connected(self) -> Session:
        session = self._session
        if session and await session.answers():
            return session
        return await asyncio.to_thread(self._connect, session)

    def _connect(self, lost: Session | None) -> Session:
        with self._lock:
            if self._session and self._session is not lost:  # another call got here first
                return self._session
            if lost and lost not in self._retired:  # other runs' calls may still get their results
                self._retired.add(lost)
                lost.close_when_idle()
            try:
                session = Session(self._opener())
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
            headers = {name: revealed(value) for name, value in (self.headers or {}).items()}
            return partial(open_client, server, headers, self.timeout)
        command, *args = shlex.split(server) if isinstance(server, str) else map(str, server)
        env = {name: revealed(value) for name, value in (self.env or {}).items()}
        process = StdioServerParameters(command=command, args=args, env=env, cwd=self.cwd)
        return partial(open_client, process, {}, self.timeout)

    def _require(self, names: Collection[str], listed: Collection[str]) -> None:
        for name in names:
            if name not in listed:
                fix = did_you_mean(name, listed)
                raise UsageError(f"MCP server {self.name!r} has no tool {name!r}. {fix}")


@contextmanager
def _before_its_time_starts(timeout: float | None) -> Iterator[None]:
    """Connecting has a timeout of its own, whose error says more than the call's would."""
    if timeout is None:
        yield
        return
    (deadline := innermost_timeout()).reschedule(None)
    yield
    deadline.reschedule(asyncio.get_running_loop().time() + timeout)
