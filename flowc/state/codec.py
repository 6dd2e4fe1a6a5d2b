"""Decides which values a run can hold, and turns them into JSON and back without loss.

A value that JSON has no exact form for is stored as `{"$": tag, "v": content}`.
"""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Mapping
from datetime import datetime, time
from enum import Enum
from types import NoneType
from typing import Any

from pydantic import RootModel
from pydantic_core import to_jsonable_python

from flowc.errors import Unstorable, a_type
from flowc.state import records, secrets
from flowc.state.classes import Classes
from flowc.state.frozen import (
    FrozenDict,
    FrozenList,
    FrozenSet,
    frozen_dict,
    frozen_list,
    frozen_set,
)
from flowc.state.scalars import BY_TAG, SCALARS, is_text_class, with_standard_zone

Json = Any
MAX_DEPTH = 100
_LARGEST_EXACT_INT = 2**53
_SURROGATE = re.compile("[\ud800-\udfff]")
_ATOMS = frozenset({NoneType, bool, *SCALARS} - {datetime, time})
_FROZEN = _ATOMS | {FrozenList, FrozenDict, FrozenSet}
_GROUPS: dict[type, str] = {tuple: "tuple", set: "set", FrozenSet: "set", frozenset: "frozenset"}
_GROUP_TYPES = {"tuple": tuple, "set": set, "frozenset": frozenset}

#: Compact ASCII text, which no database reorders, rounds or refuses.
dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_canonical = json.JSONEncoder(separators=(",", ":"), check_circular=False, sort_keys=True).encode


def digest(data: Json, size: int = 6) -> str:
    return hashlib.blake2b(_canonical(data).encode(), digest_size=size).hexdigest()


def _too_deep() -> Unstorable:
    return Unstorable(f"The value holds itself, or is nested over {MAX_DEPTH} deep. Flatten it.")


class Codec:
    """Freezes, encodes and decodes the values of one flow."""

    def __init__(self) -> None:
        self.classes = Classes()

    def freeze(self, value: Any, depth: int = 0) -> Any:
        """A read-only copy that shares whatever is read-only already. Raises `Unstorable`."""
        cls = type(value)
        if cls in _FROZEN:
            return value
        if depth > MAX_DEPTH:
            raise _too_deep()
        freeze, depth = self.freeze, depth + 1
        if cls is list:
            return frozen_list([v if type(v) in _FROZEN else freeze(v, depth) for v in value])
        if cls is dict:
            copy = frozen_dict(value)
            for key, item in value.items():
                if type(key) not in _ATOMS:
                    freeze(key, depth)
                if type(item) not in _FROZEN:
                    dict.__setitem__(copy, key, freeze(item, depth))
            return copy
        if cls in _GROUPS:
            return (frozen_set if cls is set else cls)([freeze(item, depth) for item in value])
        if cls in SCALARS:
            return with_standard_zone(value)
        if records.is_record(cls):
            self.classes.name(cls)
            if records.is_frozen(value):
                return value
            fields = records.parts(value)
            for name, part in fields.items():
                if type(part) not in _FROZEN:
                    fields[name] = freeze(part, depth)
            return records.build(cls, fields, frozen=True)
        self.encode(value, depth=depth)
        return value

    def encode(self, value: Any, *, masked: bool = False, depth: int = 0) -> Json:
        """JSON data that `decode` turns back into an equal value of the same type."""
        cls = type(value)
        if cls is str:
            if value.isascii() or not _SURROGATE.search(value):
                return value
        elif cls is int:
            if -_LARGEST_EXACT_INT <= value <= _LARGEST_EXACT_INT:
                return value
        elif value is None or cls is bool or (cls is float and math.isfinite(value)):
            return value
        if scalar := SCALARS.get(cls):
            return {"$": scalar.tag, "v": scalar.dump(value)}
        if depth > MAX_DEPTH + 10:  # the margin is for the records that wrap a frozen value
            raise _too_deep()
        encode, depth = self.encode, depth + 1
        if cls is list or cls is FrozenList:
            return [encode(item, masked=masked, depth=depth) for item in value]
        if cls is dict or cls is FrozenDict:
            for key in value:
                if type(key) is not str or key == "$" or not key.isprintable():
                    break
            else:
                return {k: encode(item, masked=masked, depth=depth) for k, item in value.items()}
            pairs = [list(pair) for pair in value.items()]
            return {"$": "dict", "v": encode(pairs, masked=masked, depth=depth - 1)}
        if cls in _GROUPS:
            items = [encode(item, masked=masked, depth=depth) for item in value]
            return {"$": _GROUPS[cls], "v": items if cls is tuple else sorted(items, key=dumps)}
        tag, content = _unwrap(value)
        if tag == "secret" and masked:
            content = secrets.MASK
        name = self.classes.name(cls)
        return {"$": tag, "class": name, "v": encode(content, masked=masked, depth=depth)}

    def decode(self, data: Json, *, loose: bool = False) -> Any:
        """The value that `encode` was given.

        With `loose`, the user's classes give way to their content, to be validated afresh.
        """
        if type(data) is list:
            return [self.decode(item, loose=loose) for item in data]
        if type(data) is not dict:
            return data
        if "$" not in data:
            return {key: self.decode(item, loose=loose) for key, item in data.items()}
        tag = data["$"]
        if tag in BY_TAG:
            return BY_TAG[tag].load(data["v"])
        content = self.decode(data["v"], loose=loose and tag not in ("set", "frozenset"))
        if tag == "dict":
            return dict(content)
        if tag in _GROUP_TYPES:
            return _GROUP_TYPES[tag](content)
        if loose and tag in ("enum", "record"):
            return _public(content) if tag == "record" else content
        cls = self.classes.find(data["class"])
        if _tag_of(cls) != tag:
            raise Unstorable(f"The run holds a {data['class']} as a {tag}, which it no longer is.")
        value = records.build(cls, content) if tag == "record" else cls(content)
        if tag == "secret":
            secrets.remember(value)
        return value


def _tag_of(cls: type) -> str | None:
    if records.is_record(cls):
        return "record"
    if issubclass(cls, Enum):
        return "enum"
    return "secret" if secrets.is_secret(cls) else "text" if is_text_class(cls) else None


def _unwrap(value: Any) -> tuple[str, Any]:
    match _tag_of(type(value)):
        case "record":
            return "record", records.parts(value)
        case "enum":
            return "enum", value.value
        case "secret":
            secrets.remember(value)
            return "secret", value.get_secret_value()
        case "text":
            return "text", str(value)
    kind = f"A{a_type(value)[1:]}"
    if hasattr(value, "__await__"):
        raise Unstorable(f"{kind} cannot be stored. Is an `await` missing?")
    raise Unstorable(
        f"{kind} cannot be stored. Use plain data, a pydantic model or a dataclass "
        "(frozen, if it has slots); pass clients and connections as `deps`."
    )


def _public(fields: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in fields.items() if k[0] != "$"} | dict(fields.get("$extra", {}))


def thaw(value: Any) -> Any:
    """An ordinary copy of a frozen value."""
    cls = type(value)
    if cls in _ATOMS:
        return value
    if cls is FrozenList or cls is list:
        return [item if type(item) in _ATOMS else thaw(item) for item in value]
    if cls is FrozenDict or cls is dict:
        return {k: item if type(item) in _ATOMS else thaw(item) for k, item in value.items()}
    if cls in _GROUPS:
        return _GROUP_TYPES[_GROUPS[cls]](map(thaw, value))
    return records.build(cls, thaw(records.parts(value))) if records.is_record(cls) else value


def in_order(items: Any) -> list[Any]:
    """A set's items in an order that is the same in every process."""
    try:
        if not any(isinstance(item, frozenset) for item in items):
            return sorted(items)
    except TypeError:
        pass
    return sorted(items, key=lambda item: dumps(plain(item)))


def plain(value: Any) -> Json:
    """Any value as JSON for people and other programs: not exact, and with secrets masked."""
    cls = type(value)
    if value is None or cls is bool or (cls is int and value.bit_length() < 14_000):
        return value
    if cls is int:  # Python refuses to print more digits
        return hex(value)
    if cls is str:
        return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
    if cls is float:
        return value if math.isfinite(value) else json.dumps(value)
    if cls is bytes:
        return value.decode(errors="backslashreplace")
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, Mapping):
        keys = [key if isinstance(key, str) else dumps(key) for key in map(plain, value)]
        return dict(zip(keys, map(plain, value.values()), strict=True))
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(plain, value if isinstance(value, list | tuple) else in_order(value)))
    if records.is_record(cls):
        return plain(value.root if isinstance(value, RootModel) else _public(records.parts(value)))
    if secrets.is_secret(cls):
        return secrets.MASK
    return to_jsonable_python(value) if cls in SCALARS else str(value)
