"""Who may use a server: the names it answers to, the pages that may call it, and its token."""

from __future__ import annotations

import hmac
import ipaddress
from collections.abc import Collection
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from flowc.errors import UsageError

TOKEN_VARIABLE = "FLOWC_TOKEN"


@dataclass(frozen=True, kw_only=True)
class Access:
    token: str | None = field(default=None, repr=False)
    #: What a `Host` header may name, besides loopback and, with a token, any IP address.
    names: Collection[str] = ()
    #: Where a calling page may come from, besides this server and any port of loopback.
    origins: Collection[str] = ()

    def __post_init__(self) -> None:
        token = self.token
        if token is not None and not (token and all("!" <= each <= "~" for each in token)):
            raise UsageError("A token is ASCII letters, digits and signs, without spaces.")
        for origin in self.origins:
            if not (origin.startswith(("http://", "https://")) and _hostname(origin)):
                raise UsageError(f"Write the origin {origin!r} as in https://editor.example:8443.")
        for name in self.names:
            if "/" in name or not _hostname(f"//{name}"):
                raise UsageError(f"Write the server name {name!r} as in flows.example.")
            self.check_address(str(_hostname(f"//{name}")))

    def check_address(self, address: str) -> None:
        """Raises `UsageError` unless the server may be reached there."""
        if self.token is None and not is_loopback(address):
            raise UsageError(
                f"Other machines could reach {address or 'every address'}, so the server needs a "
                f"token. Set {TOKEN_VARIABLE} to a long random text."
            )

    def allows_host(self, header: str) -> bool:
        """A foreign name would be a site that has pointed its DNS here."""
        name = _hostname(f"//{header}")
        return name is not None and (
            is_loopback(name)
            or any(name == _hostname(f"//{known}") for known in self.names)
            or (self.token is not None and _address(name) is not None)
        )

    def allows_origin(self, origin: str, host: str) -> bool:
        """`host` is the request's `Host` header, which has been allowed."""
        origin, name = origin.lower(), _hostname(origin)
        return (
            name is not None
            and origin.startswith(("http://", "https://"))
            and (
                is_loopback(name)
                or origin.partition("://")[2] == host.lower()
                or any(origin == known.lower().rstrip("/") for known in self.origins)
            )
        )

    def accepts(self, authorization: str) -> bool:
        if self.token is None:
            return True
        scheme, _, given = authorization.partition(" ")
        matches = hmac.compare_digest(given.strip().encode(), self.token.encode())
        return matches and scheme.lower() == "bearer"


def is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name.lower() == "localhost"


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _hostname(url: str) -> str | None:
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    return None if "@" in parts.netloc else parts.hostname
