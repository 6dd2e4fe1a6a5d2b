"""The HTTP client for hosts that a canvas names."""

from __future__ import annotations

import asyncio
import socket
import ssl
from functools import cache

import httpx2

from flowc.canvas.addresses import may_connect
from flowc.canvas.masking import is_secret_name
from flowc.canvas.settings import NodeError, Settings

MAX_REDIRECTS = 10


def guarded_client(settings: Settings) -> httpx2.AsyncClient:
    """A client that takes no proxy or credentials from the environment."""
    return httpx2.AsyncClient(
        transport=_Guarded(settings),
        trust_env=False,
        follow_redirects=True,
        max_redirects=MAX_REDIRECTS,
        timeout=None,
    )


async def resolve_host(host: str, port: int) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


class _Guarded(httpx2.AsyncBaseTransport):
    """Checks each request, redirects included, and connects to the very address it checked."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, headers = request.url, request.headers.copy()
        *others, last = await self._addresses(url)
        first = request.extensions.setdefault("first_url", url)
        upgraded = (first.port, url.port, url.scheme) == (None, None, "https")
        if first.host != url.host or not (upgraded or _port(first) == _port(url)):
            for name in filter(is_secret_name, list(headers)):
                del headers[name]
        for address in others:
            try:
                return await self._send(request, headers, address)
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                continue
        return await self._send(request, headers, last)

    async def _addresses(self, url: httpx2.URL) -> list[str]:
        if url.scheme not in ("http", "https") or not url.host:
            raise NodeError("The URL must start with http:// or https:// and name a host.")
        host, port, settings = url.raw_host.decode(), _port(url), self._settings
        if not 0 < port < 65536:
            raise NodeError(f"The URL has the port {port}. Give one from 1 to 65535.")
        try:
            found = await resolve_host(host, port)
        except (OSError, UnicodeError) as error:
            raise httpx2.ConnectError(f"{host} cannot be resolved ({error})") from None
        rules = settings.allowed_hosts, bool(settings.allow_private)
        if not (addresses := [ip for ip in found if may_connect(host, port, ip, *rules)]):
            raise NodeError(
                f"A canvas may not reach {url.netloc.decode()}, which is not a public address. "
                "The operator can add it to the allowed hosts."
            )
        return addresses

    async def _send(
        self, request: httpx2.Request, headers: httpx2.Headers, address: str
    ) -> httpx2.Response:
        url, limit = request.url, self._settings.limits.response_bytes
        pinned = httpx2.Request(
            request.method,
            url.copy_with(host=address),
            headers=headers,
            stream=request.stream,
            extensions={"sni_hostname": url.raw_host.decode(), "timeout": {"connect": 10.0}},
        )
        # No pool is shared, as a connection is good only for the name that it was verified for.
        async with httpx2.AsyncHTTPTransport(verify=_tls()) as transport:
            response, body = await transport.handle_async_request(pinned), bytearray()
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > limit:
                    raise NodeError(
                        f"The response is over {limit:,} bytes. "
                        "Ask for less, or raise Limits.response_bytes."
                    )
        if response.headers.pop("content-encoding", None):  # the body is decoded now
            response.headers.pop("content-length", None)
        return httpx2.Response(response.status_code, headers=response.headers, content=bytes(body))


def _port(url: httpx2.URL) -> int:
    return url.port if url.port is not None else 443 if url.scheme == "https" else 80


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
