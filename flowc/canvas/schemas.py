"""The editor's schemas: a subset of JSON Schema, with the types `map` and `date-time` added."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from flowc.canvas.settings import NodeError

Schema = Mapping[str, Any]
#: Of JSON values. The state holds them a few levels further down, within its own limit.
MAX_DEPTH = 90


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def as_time(value: Any) -> datetime | None:
    """The instant that ISO 8601 text names. Without a zone it is in UTC."""
    if not isinstance(value, str) or value[4:5] != "-":
        return None
    try:
        time = datetime.fromisoformat(value)
    except ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


_FITS: dict[str, Callable[[Any], bool]] = {
    "string": lambda value: isinstance(value, str),
    "boolean": lambda value: isinstance(value, bool),
    "number": is_number,
    "integer": lambda value: is_number(value) and value % 1 == 0,
    "object": lambda value: isinstance(value, dict),
    "array": lambda value: isinstance(value, list),
    "map": lambda value: isinstance(value, dict),
    "date-time": lambda value: as_time(value) is not None,
}
_PARTS = {"type": str, "properties": dict, "items": dict, "required": list, "enum": list}


def type_of(value: Any) -> str:
    if value is None:
        return "null"
    return next((name for name, fits in _FITS.items() if fits(value)), type(value).__name__)


def strict_json(text: str) -> Any:
    """A value that is held as text. Raises `ValueError` for anything but strict JSON."""

    def refuse(word: str) -> None:
        raise ValueError(f"{word} is not a JSON value")

    with suppress(RecursionError):
        if not is_too_deep(value := json.loads(text, parse_constant=refuse)):
            return value
    raise ValueError(f"it is nested over {MAX_DEPTH} deep")


def is_too_deep(value: Any) -> bool:
    layer: list[Any] = [[value]]
    for _ in range(MAX_DEPTH + 1):
        inside = (holder.values() if isinstance(holder, dict) else holder for holder in layer)
        if not (layer := [v for values in inside for v in values if isinstance(v, dict | list)]):
            return False
    return True


def from_editor(value: Any, schema: Schema) -> Any:
    """The editor saves a constant or a default that is an object or an array as JSON text."""
    if isinstance(value, str) and schema.get("type") in ("object", "map", "array"):
        with suppress(ValueError):
            return strict_json(value) if value.strip() else None
    return value


def default_of(schema: Schema) -> Any:
    return from_editor(schema.get("default"), schema)


def properties(schema: Schema) -> Mapping[str, Schema]:
    return schema.get("properties") or {}


def required(schema: Schema) -> list[str]:
    return schema.get("required") or []


def schema_faults(schema: Any, where: str) -> Iterator[str]:
    """What is wrong with the schema itself."""
    if not isinstance(schema, dict):
        yield f"{where} must be an object"
        return
    bad = [key for key, kind in _PARTS.items() if not isinstance(schema.get(key), kind | None)]
    yield from (f"{where}.{key} must be of type {type_of(_PARTS[key]())}" for key in bad)
    if bad:
        return
    if not all(isinstance(name, str) for name in required(schema)):
        yield f"{where}.required must be a list of names"
    for name, inner in properties(schema).items():
        yield from schema_faults(inner, f"{where}.{name}")
    if schema.get("items"):
        yield from schema_faults(schema["items"], f"{where}.items")


def conform(value: Any, schema: Schema, where: str, faults: list[str]) -> Any:
    """The value with its defaults. Each misfit is added to `faults`. Null counts as absent."""
    if value is None and (value := default_of(schema)) is None:
        return None
    kind = schema.get("type")
    if kind in _FITS and not _FITS[kind](value):
        faults.append(f"{where} must be of type {kind}, not {type_of(value)}")
    elif schema.get("enum") and value not in schema["enum"]:
        faults.append(f"{where} must be one of {json.dumps(schema['enum'], ensure_ascii=False)}")
    elif isinstance(value, list) and (items := schema.get("items")):
        return [conform(item, items, f"{where}[{i}]", faults) for i, item in enumerate(value)]
    elif isinstance(value, dict):
        value = dict(value)
        for name, inner in properties(schema).items():
            if (found := conform(value.get(name), inner, f"{where}.{name}", faults)) is not None:
                value[name] = found
        faults += [f"{where}.{n} is required" for n in required(schema) if value.get(n) is None]
    elif kind == "integer":
        return int(value)
    return value


def checked(values: dict[str, Any], schema: Schema, where: str) -> dict[str, Any]:
    """A node's inputs or outputs with their defaults. Raises `NodeError`."""
    if not schema:
        return values
    faults: list[str] = []
    complete: dict[str, Any] = conform(values, schema, where, faults)
    if faults:
        raise NodeError(f"{summary(faults)}.")
    return complete


def summary(faults: list[str]) -> str:
    return "; ".join(faults[:10]) + (f"; and {len(faults) - 10} more" if faults[10:] else "")
