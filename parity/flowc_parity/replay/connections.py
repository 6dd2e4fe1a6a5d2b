"""Refuses the connections that a flow uses outside its calls, as each target would repeat them.

Python's audit events do not cover `send`, so they miss a pooled connection that is used again.
The socket methods are therefore wrapped, for as long as any watch lasts.
"""

from __future__ import annotations

import asyncio
import os
import socket
import ssl
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, NamedTuple
from unittest.mock import patch

from flowc.events import Event
from flowc_parity.compare.findings import Unanswerable
from flowc_parity.compare.trace import Trace
from flowc_parity.scenarios.addresses import ANY_HOST, Address

#: How long after a run to wait for the threads and tasks that its nodes left running, in seconds.
GRACE = 2.0
#: What asyncio sends itself, to wake an event loop.
_WAKE_UP = b"\0"


class _Watched(NamedTuple):
    watch: ConnectionWatch
    #: The node's path. Empty between nodes, where only the state's validators run.
    node: str


_watched = ContextVar[_Watched | None]("watched", default=None)


class ConnectionWatch:
    """A listener to a run on the local target, which has no connections of its own."""

    def __init__(self, trace: Trace, allowed: Sequence[str]) -> None:
        self._trace, self._allowed = trace, [Address.parse(text) for text in allowed]
        #: For each thread and task that a node has started: whether it is still running.
        self.started: list[Callable[[], bool]] = []

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        with _wrappers.installed():
            with _as(_Watched(self, "")):
                yield
            deadline = time.monotonic() + GRACE
            while any(is_running() for is_running in self.started) and time.monotonic() < deadline:
                await asyncio.sleep(0.01)

    def __call__(self, event: Event) -> None:
        """A node's events are published in the task that runs it, so they can mark that task."""
        if event.type.startswith("node.") and _watched.get():
            outer = event.path.rpartition("/")[0]
            _watched.set(_Watched(self, event.path if event.type == "node.started" else outer))

    def check(self, node: str, address: Address) -> None:
        if any(_covers(allowed, address) for allowed in self._allowed):
            return
        who = "The node" if node else "The flow"
        message = f"{who} connects to {address} by itself, and would do so on each target."
        if not self._trace.findings:
            advice = (
                "The connection was refused. Move it into a tool, or into "
                "`await ctx.once(name, fn)`, which run once and are replayed. If it is safe to "
                f"repeat, name it under `allow`, or give --allow {address}"
            )
            self._trace.report("connection", message, step=None, node=node or None, advice=advice)
        # Not an OSError, which a client may take for a reason to wait, or to try again.
        raise Unanswerable(message)


@contextmanager
def _as(watched: _Watched | None) -> Iterator[None]:
    outside = _watched.set(watched)
    try:
        yield
    finally:
        _watched.reset(outside)


#: Around work that is done once, and replayed on the other targets.
unwatched = partial(_as, None)


def _covers(allowed: Address, address: Address) -> bool:
    if allowed.port not in (None, address.port):
        return False
    if allowed.host in (ANY_HOST, address.host):
        return True
    if address.port is None:
        return False
    if allowed.host not in _wrappers.resolved:  # the connection may be older than the watch
        _wrappers.resolved[allowed.host] = set()
        with unwatched(), suppress(OSError, UnicodeError):
            socket.getaddrinfo(allowed.host, None)
    return address.host in _wrappers.resolved[allowed.host]


def _check(peer: Any) -> None:
    """`peer` is an address as the socket module has it. One end of a socket pair has none."""
    if not (peer and (watched := _watched.get())):
        return
    if isinstance(peer, tuple):
        address = Address(_host(peer[0]), peer[1])
    else:
        address = Address(os.fsdecode(peer).replace("\0", "@"))
    watched.watch.check(watched.node, address)


def _host(host: Any) -> str:
    return (host.decode() if isinstance(host, bytes) else str(host)).lower()


# Each of these stands in for a function of the standard library, which it gets first.


def _look_up(real: Any, /, host: Any, port: Any, *more: Any, **options: Any) -> Any:
    """A client looks a name up to connect to it. Only here is it known by name, even offline."""
    if host and str(port).isdigit() and int(port):
        _check((host, int(port)))
    found = real(host, port, *more, **options)
    _wrappers.resolved.setdefault(_host(host), set()).update(each[4][0] for each in found)
    return found


def _address_last(real: Any, sock: socket.socket, /, *args: Any) -> Any:
    _check(args[-1])
    return real(sock, *args)


def _send(real: Any, sock: socket.socket, /, *args: Any, **options: Any) -> Any:
    if _watched.get() and args[:1] != (_WAKE_UP,):
        peer = args[3] if real.__name__ == "sendmsg" and args[3:] else None
        with suppress(OSError):  # it is not connected
            peer = sock.getpeername()
        _check(peer)
    return real(sock, *args, **options)


def _not_watched(real: Any, /, *args: Any, **options: Any) -> Any:
    with unwatched():
        return real(*args, **options)


def _start_thread(real: Any, thread: threading.Thread, /) -> None:
    """A thread does not inherit its starter's context, as a task does."""
    if watched := _watched.get():
        thread.run = _as(watched)(thread.run)  # type: ignore[method-assign]
        watched.watch.started.append(thread.is_alive)
    real(thread)


def _submit(real: Any, pool: ThreadPoolExecutor, fn: Any, /, *args: Any, **options: Any) -> Any:
    """The job is watched, and not the pool's thread, which may do a tool's job next."""
    if not (watched := _watched.get()):
        return real(pool, fn, *args, **options)
    job = _not_watched(real, pool, _as(watched)(partial(fn, *args, **options)))
    watched.watch.started.append(lambda: not job.done())
    return job


def _create_task(real: Any, loop: asyncio.AbstractEventLoop, /, *args: Any, **options: Any) -> Any:
    task = real(loop, *args, **options)
    if (watched := _watched.get()) and watched.node:
        watched.watch.started.append(lambda: not task.done())
    return task


_STAND_INS: list[tuple[Any, tuple[str, ...], Callable[..., Any]]] = [
    (socket, ("getaddrinfo",), _look_up),
    (socket, ("socketpair",), _not_watched),  # which Windows makes by connecting
    (socket.socket, ("connect", "connect_ex", "sendto"), _address_last),
    (socket.socket, ("send", "sendall", "sendmsg", "sendfile"), _send),
    (ssl.SSLSocket, ("send", "write"), _send),
    (threading.Thread, ("start",), _start_thread),
    (ThreadPoolExecutor, ("submit",), _submit),
    (asyncio.BaseEventLoop, ("create_task",), _create_task),
]


class _Wrappers:
    """The stand-ins. Watches may overlap, so the first puts them in and the last takes them out."""

    def __init__(self) -> None:
        #: The IP addresses that each name has been found to have.
        self.resolved: dict[str, set[str]] = {}
        self._lock, self._users, self._patches = threading.Lock(), 0, ExitStack()

    @contextmanager
    def installed(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
            for owner, names, stand_in in _STAND_INS if self._users == 1 else ():
                for name in filter(partial(hasattr, owner), names):
                    wrapper = _wrapped(getattr(owner, name), stand_in)
                    self._patches.enter_context(patch.object(owner, name, wrapper))
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._patches.close()


def _wrapped(real: Any, stand_in: Callable[..., Any]) -> Callable[..., Any]:
    return wraps(real)(lambda *args, **options: stand_in(real, *args, **options))


_wrappers = _Wrappers()
