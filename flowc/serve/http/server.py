"""Listens on an address, with uvicorn."""

from __future__ import annotations

import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from flowc.errors import UsageError
from flowc.serve.access import Access
from flowc.serve.http.app import create_app
from flowc.serve.service import TaskService

#: How long requests may take to finish once the server is told to stop, in seconds.
_GRACE = 3


class Server(uvicorn.Server):
    """Binds at once, so that `url` is known. `await server.serve()` runs it until `should_exit`."""

    def __init__(self, service: TaskService, access: Access, host: str, port: int) -> None:
        access.check_address(host)
        config = uvicorn.Config(
            create_app(service, access),
            access_log=False,
            log_level="warning",
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=_GRACE,
        )
        super().__init__(config)
        self._service, ipv6 = service, ":" in host
        try:
            family = socket.AF_INET6 if ipv6 else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family)
        except OSError as error:
            raise UsageError(
                f"The server cannot listen there: {error.strerror}. Give another --port or --host."
            ) from None
        # Connections inherit it. asyncio sets it only on sockets of its own making.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{f'[{host}]' if ipv6 else host}:{self._socket.getsockname()[1]}"

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        await super().serve(sockets or [self._socket])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.feed.end_streams()  # or it would wait for them
        await super().shutdown(sockets)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise the signal again, before the service has closed."""
        yield

    def stop_on_signals(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)
