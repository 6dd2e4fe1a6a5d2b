"""What every request passes first: its host, its origin and its token."""

from __future__ import annotations

from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flowc.serve.access import Access
from flowc.serve.http.messages import refusal

#: The page's and the docs' own files, which hold no data. Their scripts then send the token.
_OPEN_FILES = ("/page/", "/static-offline-docs/")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_ALWAYS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
]


@dataclass
class Guard:
    app: ASGIApp
    access: Access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        headers, path, access = Headers(scope=scope), scope["path"], self.access
        host, origin, added = headers.get("host", ""), headers.get("origin"), [*_ALWAYS]
        app = self.app
        if not access.allows_host(host):
            app = refusal(path, 403, "This server does not go by that name. See --server-name.")
        elif origin is not None and not access.allows_origin(origin, host):
            app = refusal(path, 403, "A page from there may not call. See --allow-origin.")
        else:
            if origin is not None:
                added.append((b"access-control-allow-origin", origin.encode("latin-1")))
            if scope.get("method") == "OPTIONS":
                app = _preflight(headers)
            elif not (_is_open(path) or access.accepts(headers.get("authorization", ""))):
                app = refusal(path, 401, "Send the server's token as `Authorization: Bearer ...`.")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *added]
            await send(message)

        await app(scope, receive, send_with_headers)


def _is_open(path: str) -> bool:
    return path in ("/", "/docs") or path.startswith(_OPEN_FILES)


def _preflight(headers: Headers) -> Response:
    allowed = {
        "access-control-allow-methods": "GET, POST, PUT",
        "access-control-allow-headers": headers.get("access-control-request-headers", ""),
        "access-control-max-age": "600",
    }
    return Response(status_code=204, headers=allowed)
