"""Keeps the values of secrets out of messages, even when user code puts them there."""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

MASK = "**********"
_SHORTEST = 4  # masking anything shorter would garble ordinary words
_live: WeakValueDictionary[int, Any] = WeakValueDictionary()


def is_secret(cls: type) -> bool:
    return hasattr(cls, "get_secret_value")


def remember(secret: Any) -> None:
    _live[id(secret)] = secret


def redact(text: str) -> str:
    """`text` without any secret that a state or a call now holds."""
    if not _live:
        return text
    values = [secret.get_secret_value() for ref in _live.valuerefs() if (secret := ref())]
    known = {v.decode(errors="ignore") if isinstance(v, bytes) else str(v) for v in values}
    for value in sorted(known, key=len, reverse=True):
        if len(value) >= _SHORTEST:
            text = text.replace(value, MASK)
    return text


def describe(error: BaseException) -> str:
    """An error's type and message, fit to show."""
    return redact(f"{type(error).__name__}: {error}".removesuffix(": "))
