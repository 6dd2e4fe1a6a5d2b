"""Comparison that is stricter than `==`: types, order, zones and NaN all count."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, SecretStr

_SHOWN = 2000
_BRACKETS: dict[type, str] = {list: "[{}]", dict: "{{{}}}"}


def exact(value: Any) -> str:
    """A text that two values share only if they are alike in every way."""
    kind = type(value)
    if isinstance(value, BaseModel):
        parts = [f"{name}={exact(item)}" for name, item in value]
    elif dataclasses.is_dataclass(kind):
        parts = [f"{f.name}={exact(getattr(value, f.name))}" for f in dataclasses.fields(kind)]
    elif isinstance(value, Mapping):
        parts = [f"{exact(key)}: {exact(item)}" for key, item in value.items()]
    elif isinstance(value, set | frozenset):
        parts = sorted(map(exact, value))
    elif isinstance(value, list | tuple):
        parts = [exact(item) for item in value]
    elif isinstance(value, SecretStr):
        parts = [repr(value.get_secret_value())]
    else:
        return repr(value)
    return _BRACKETS.get(kind, kind.__name__ + "({})").format(", ".join(parts))


def differences(wanted: Mapping[str, Any], found: Mapping[str, Any]) -> list[str]:
    """A line for each wanted fact that was not found as it is."""
    pairs = {name: (exact(value), exact(found.get(name))) for name, value in wanted.items()}
    return [
        f"{name}: expected {a:.{_SHOWN}}, got {b:.{_SHOWN}}"
        for name, (a, b) in pairs.items()
        if a != b
    ]
