"""Keeps the values of secrets out of messages, even when user code puts them there."""

from __future__ import annotations

from itertools import islice
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

MASK = "**********"
_SHORTEST = 4  # masking anything shorter would garble ordinary words
_WIDEST = 200
_live: WeakValueDictionary[int, Any] = WeakValueDictionary()


def is_secret(cls: type) -> bool:
    return hasattr(cls, "get_secret_value")


def remember(secret: Any) -> None:
    _live[id(secret)] = secret


def remember_within(holder: Any, depth: int = 3) -> None:
    """Remembers the secrets in an object such as `deps`, among its items or attributes."""
    if is_secret(type(holder)):
        remember(holder)
    elif depth and not isinstance(holder, type | ModuleType):
        parts = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
        for part in list(islice(parts.values(), _WIDEST)):
            remember_within(part, depth - 1)


def redact(text: str) -> str:
    """`text` without any secret that a state, a call or `deps` now holds."""
    if not _live:
        return text
    values = [secret.get_secret_value() for ref in _live.valuerefs() if (secret := ref())]
    known = {v.decode(errors="ignore") if isinstance(v, bytes) else str(v) for v in values}
    # Errors often quote a value, and most often one with a stray line break.
    known |= {form for value in known for form in (value.strip(), repr(value)[1:-1])}
    for value in sorted(known, key=len, reverse=True):
        if len(value) >= _SHORTEST:
            text = text.replace(value, MASK)
    return text


def redact_within(data: Any) -> Any:
    """A copy of a call's arguments or result to show, as they may hold a secret's bare value."""
    if not _live:
        return data
    if isinstance(data, dict):
        return {key: redact_within(item) for key, item in data.items()}
    if isinstance(data, list):
        return list(map(redact_within, data))
    return redact(data) if type(data) is str else data


def scrub(error: BaseException) -> None:
    """Masks secrets in an error's own text, which a traceback would show."""
    if _live:
        error.args = tuple(redact(arg) if type(arg) is str else arg for arg in error.args)


def describe(error: BaseException) -> str:
    """An error's type and message, fit to show. A group is told by its first error."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return redact(f"{type(error).__name__}: {error}".removesuffix(": "))
