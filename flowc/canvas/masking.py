"""Finds keys in a canvas's data, and holds them as `SecretStr`, which flowc never shows."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import Any

from pydantic import SecretStr

from flowc.canvas.settings import NodeError
from flowc.state.codec import plain
from flowc.state.secrets import MASK

_NAMES = (
    r"(?:authorization|cookie|passw(?:or)?d|secret|(?<![a-z])token"
    r"|(?:api|access|auth|bearer|private|refresh|secret|session|subscription)[-_ ]?(?:key|token))"
)
_NAME = re.compile(_NAMES + "$", re.IGNORECASE)
#: What comes just before a key in a URL, a form, JSON text or a script.
_LEAD = rf"(?:{_NAMES}[\"']?\s?[:=]|[?&](?:key|sig|signature)=|\bBearer\b)"
_IN_TEXT = re.compile(rf"{_LEAD}|://[^/@\s]{{1,500}}@", re.IGNORECASE)
_ENDS_IN_LEAD = re.compile(rf"{_LEAD}\s?[\"']?$", re.IGNORECASE)
#: A shorter secret turns up in other text by chance.
_SHORTEST = 8


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    return bool(_NAME.search(name[-40:]))


def precedes_secret(text: str) -> bool:
    return bool(_ENDS_IN_LEAD.search(text[-40:]))


def masked(value: Any) -> Any:
    """Part of a canvas, such as a node's `data`, without any text that may hold a key."""
    return plain(Vault().conceal(value, scan=True))


class Vault:
    """Remembers the secrets that one piece of work has met, to conceal what it makes of them."""

    __slots__ = ("_known", "_limit", "_read")

    def __init__(self, limit: float = math.inf) -> None:
        self._known: set[str] = set()
        self._limit, self._read = limit, 0

    def conceal(self, value: Any, *, secret: bool = False, scan: bool = False) -> Any:
        """A copy in which secret text is `SecretStr`. `scan` also looks for keys inside text."""
        if isinstance(value, str):
            if value and (secret or (scan and _IN_TEXT.search(value))):
                self._learn(value)
                return SecretStr(value)
            derived = self._known and any(known in value for known in self._known)
            return SecretStr(value) if derived else value
        if isinstance(value, dict):
            return {
                # A schema or a bound value under a secret name still shows its type.
                name: self.conceal(
                    item, secret=(secret and name != "type") or is_secret_name(name), scan=scan
                )
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [self.conceal(item, secret=secret, scan=scan) for item in value]
        return value

    def reveal(self, value: Any) -> Any:
        """An ordinary copy. Raises `NodeError` once all that was revealed is past the limit."""
        if isinstance(value, SecretStr):
            self._learn(value := value.get_secret_value())
        self._read += len(value) + 8 if isinstance(value, str) else 8
        if self._read > self._limit:
            raise NodeError(
                f"It reads over {self._limit:,} bytes of values. "
                "Pass less, or raise Limits.read_bytes."
            )
        if isinstance(value, dict):
            self._read += sum(map(len, value))
            return {name: self.reveal(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.reveal(item) for item in value]
        return value

    def redact(self, text: str) -> str:
        for secret in sorted(self._known, key=len, reverse=True):
            text = text.replace(secret, MASK)
        return text

    def _learn(self, secret: str) -> None:
        # Bounded, as each later text is searched for each of them.
        if len(self._known) < 32:
            bare = secret.removeprefix("Bearer ").removeprefix("Basic ")
            self._known.update([bare] if len(bare) >= _SHORTEST else [])
