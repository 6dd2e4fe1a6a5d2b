"""Decides which values a run can hold, and turns them into JSON and back without loss.

A value that JSON has no exact form for is stored as `{"$": tag, "v": content}`.
"""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, time
from enum import Enum
from types import NoneType
from typing import Any

from pydantic import RootModel
from pydantic_core import to_jsonable_python

from flowc.errors import Unstorable, a_type
from flowc.state import records, secrets
from flowc.state.changed_classes import field_types, refitted, retyped
from flowc.state.classes import Classes
from flowc.state.frozen import FrozenDict, FrozenList, frozen_dict, frozen_list
from flowc.state.scalars import BY_TAG, SCALARS, is_text_class, with_standard_zone
from flowc.state.sets import FrozenSet, SortedFrozenset, SortedSet, frozen_set, in_order

Json = Any
MAX_DEPTH = 100
_LARGEST_EXACT_INT = 2**53
_SURROGATE = re.compile("[\ud800-\udfff]")
_ATOMS = frozenset({NoneType, bool, *SCALARS} - {datetime, time})
_FROZEN = _ATOMS | {FrozenList, FrozenDict, FrozenSet}
_GROUPS: dict[type, str] = {
    tuple: "tuple",
    **dict.fromkeys((set, SortedSet, FrozenSet), "set"),
    **dict.fromkeys((frozenset, SortedFrozenset), "frozenset"),
}
_GROUP_TYPES = {"tuple": tuple, "set": set, "frozenset": frozenset}
_FROZEN_GROUPS: dict[str, Any] = {"tuple": tuple, "set": frozen_set, "frozenset": SortedFrozenset}

#: Compact ASCII text, which no database reorders, rounds or refuses.
dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_canonical = json.JSONEncoder(separators=(",", ":"), check_circular=False, sort_keys=True).encode


def digest(data: Json, size: int = 6) -> str:
    return hashlib.blake2b(_canonical(data).encode(), digest_size=size).hexdigest()


def _too_deep() -> Unstorable:
    return Unstorable(f"The value holds itself, or is nested over {MAX_DEPTH} deep. Flatten it.")


@dataclass
class Doubts:
    """Collects the changes of a stored value's classes that defaults do not make up for."""

    #: As `encode_with_types` gave them.
    types: Mapping[str, Json]
    found: list[str] = field(default_factory=list)


class Codec:
    """Freezes, encodes and decodes the values of one flow."""

    def __init__(self) -> None:
        self.classes = Classes()
        self._records_encoded = 0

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
            return _FROZEN_GROUPS[_GROUPS[cls]]([freeze(item, depth) for item in value])
        if cls in SCALARS:
            return with_standard_zone(value)
        if records.is_record(cls):
            self.classes.name(cls := value.__class__)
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
        self._records_encoded += tag == "record"
        name = self.classes.name(value.__class__)
        return {"$": tag, "class": name, "v": encode(content, masked=masked, depth=depth)}

    def encode_with_types(self, value: Any) -> tuple[Json, dict[str, Json]]:
        """Also gives the field types of the value's classes, by which `Doubts` sees a change."""
        before, data = self._records_encoded, self.encode(value)
        names = () if self._records_encoded == before else sorted(set(_record_classes(data)))
        return data, {name: field_types(self.classes.find(name)) for name in names}

    def decode_leniently(self, data: Json) -> Any:
        """For showing: plain content stands in for a class that has changed, or is not loaded."""
        try:
            return self.decode(data)
        except Unstorable:
            return self.decode(data, loose=True)

    def decode(self, data: Json, *, loose: bool = False, doubts: Doubts | None = None) -> Any:
        """The value that `encode` was given. A field that its class has gained takes its default.

        With `loose`, the user's classes give way to their content, to be validated afresh.
        """
        if type(data) is list:
            return [self.decode(item, loose=loose, doubts=doubts) for item in data]
        if type(data) is not dict:
            return data
        if "$" not in data:
            return {k: self.decode(item, loose=loose, doubts=doubts) for k, item in data.items()}
        tag = data["$"]
        if tag in BY_TAG:
            return BY_TAG[tag].load(data["v"])
        hashed = tag in ("set", "frozenset")
        content = self.decode(data["v"], loose=loose and not hashed, doubts=doubts)
        if tag == "dict":
            return dict(content)
        if tag in _GROUP_TYPES:
            return _GROUP_TYPES[tag](content)
        if loose and tag in ("enum", "record"):
            return _public(content) if tag == "record" else content
        cls = self.classes.find(data["class"])
        if _tag_of(cls) != tag:
            raise Unstorable(f"The run holds a {data['class']} as a {tag}, which it no longer is.")
        if tag != "record":
            self.classes.include_secrets |= tag == "secret"
            return cls(content)
        fields, doubt = refitted(cls, content)
        if doubts is not None:
            doubts.found += [doubt] if doubt else []
            doubts.found += retyped(cls, content, doubts.types.get(data["class"], {}))
        return records.build(cls, fields)


def _record_classes(data: Json) -> Iterator[str]:
    if type(data) is dict and data.get("$") == "record":
        yield data["class"]
    for part in data.values() if type(data) is dict else data if type(data) is list else ():
        yield from _record_classes(part)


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
    if records.is_record(cls):
        return records.build(value.__class__, thaw(records.parts(value)))
    return value


def content_of(record: Any) -> Any:
    """A model's or a dataclass's fields by name, or a root model's value."""
    return record.root if isinstance(record, RootModel) else _public(records.parts(record))


def as_text(value: Any) -> str:
    """A value as a model reads it: the same in every process, and with secrets masked."""
    data = plain(value)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def plain(value: Any, content: Callable[[Any], Any] = content_of) -> Json:
    """Any value as JSON for other programs: not exact, and with secrets masked."""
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
        return plain(value.value, content)
    if isinstance(value, Mapping):
        keys = [key if isinstance(key, str) else dumps(key) for key in map(plain, value)]
        return dict(zip(keys, [plain(item, content) for item in value.values()], strict=True))
    if isinstance(value, list | tuple):
        return [plain(item, content) for item in value]
    if isinstance(value, set | frozenset):
        return [plain(item, content) for item in in_order(value)]
    if records.is_record(cls):
        return plain(content(value), content)
    if secrets.is_secret(cls):
        return secrets.MASK
    return to_jsonable_python(value) if cls in SCALARS else str(value)
