"""Network addresses, as a scenario allows them and as a finding shows them."""

from __future__ import annotations

from typing import NamedTuple
from urllib.parse import urlsplit

ANY_HOST = "*"
_DEFAULT_PORTS = {"http": 80, "https": 443}


class Address(NamedTuple):
    #: A name, an IP address, or the path of a Unix socket.
    host: str
    #: None stands for any port.
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Address:
        """From `host`, `host:port`, a URL, or a socket's path. Raises `ValueError`."""
        text = text.strip()
        if text.startswith(("/", ".", "@")):
            return cls(text)
        try:
            url = urlsplit(text if "://" in text else f"//{text}")
            if url.hostname and " " not in url.hostname:
                return cls(url.hostname, url.port or _DEFAULT_PORTS.get(url.scheme))
        except ValueError:
            pass
        raise ValueError(f"{text!r} is no address. Give HOST, HOST:PORT or a Unix socket's path")

    def __str__(self) -> str:
        if self.port is None:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
