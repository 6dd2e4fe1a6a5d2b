"""Finds keys in a canvas's data, and holds them as `SecretStr`, which flowc never shows."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Set
from functools import lru_cache
from typing import Any

from pydantic import SecretStr

from flowc.canvas.settings import NodeError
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
_MOST_SOUGHT = 32


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    return bool(_NAME.search(str(name)[-40:]))


def precedes_secret(text: str) -> bool:
    return bool(_ENDS_IN_LEAD.search(text[-40:]))


class Vault:
    """Remembers the secrets that one piece of work has met, to conceal what it makes of them."""

    __slots__ = ("_known", "_limit", "_sought", "read")

    def __init__(self, limit: float = math.inf) -> None:
        self._known: set[str] = set()
        #: Those that are also looked for inside other text.
        self._sought: list[str] = []
        self._limit, self.read = limit, 0

    def conceal(self, value: Any, *, secret: bool = False, scan: bool = False) -> Any:
        """A copy in which secret text is `SecretStr`. `scan` also looks for keys inside text."""
        if isinstance(value, str):
            if value and (secret or (scan and _IN_TEXT.search(value))):
                self._learn(value)
                return SecretStr(value)
            derived = self._known and (
                value in self._known or any(known in value for known in self._sought)
            )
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

    def conceal_named(self, values: Mapping[str, Any], names: Set[str]) -> dict[str, Any]:
        """Like `conceal`, where the values under `names` are secrets as well."""
        hidden = {
            name: self.conceal(values[name], secret=True)
            for name in sorted(names)
            if name in values
        }
        return self.conceal({**values, **hidden})  # type: ignore[no-any-return]

    def reveal(self, value: Any) -> Any:
        """An ordinary copy. Raises `NodeError` once all that was revealed is past the limit."""
        if isinstance(value, SecretStr):
            self._learn(value := value.get_secret_value())
        self.read += len(value) + 8 if isinstance(value, str) else 8
        if self.read > self._limit:
            raise NodeError(
                f"It reads over {self._limit:,} bytes of values. "
                "Pass less, or raise Limits.read_bytes."
            )
        if isinstance(value, dict):
            self.read += sum(len(str(name)) for name in value)
            return {name: self.reveal(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.reveal(item) for item in value]
        return value

    def redact(self, text: str) -> str:
        for secret in sorted(self._sought, key=len, reverse=True):
            text = text.replace(secret, MASK)
        return text

    def _learn(self, secret: str) -> None:
        bare = secret.removeprefix("Bearer ").removeprefix("Basic ")
        if (
            secret not in self._known
            and len(bare) >= _SHORTEST
            and len(self._sought) < _MOST_SOUGHT
        ):
            self._sought.append(bare)
        self._known.add(secret)
