"""Values as they are compared (the codec's exact JSON), and as they are shown and saved."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Sequence
from typing import Any

from flowc.errors import Unstorable
from flowc.state.codec import Codec, Json, plain
from flowc.state.scalars import BY_TAG
from flowc.state.secrets import MASK, Secrets

_DIGEST = re.compile(r"-[0-9a-f]{12}(?=-\d)")
_DIFF_LINES = 16
_LINE_WIDTH = 160


def stem(id: str) -> str:
    """An id without the digests of arguments, which may hold a field that rightly varies."""
    return _DIGEST.sub("", id)


def exact(value: Any, codec: Codec) -> Json:
    try:
        return codec.encode(value)
    except Unstorable:  # a tool's default argument may be anything
        if isinstance(value, dict):
            return {name: exact(item, codec) for name, item in value.items()}
        return f"<{type(value).__name__}>"


def is_ignored(path: Sequence[str], ignore: Sequence[str]) -> bool:
    """`id` matches a field of that name at any depth, and `orders.id` one inside `orders`."""
    for pattern in ignore:
        *outer, last = pattern.split(".")
        above = iter(path[:-1])
        if last == path[-1] and all(name in above for name in outer):
            return True
    return False


def without(data: Json, ignore: Sequence[str], path: tuple[str, ...] = ()) -> Json:
    if not ignore or not isinstance(data, list | dict):
        return data
    if isinstance(data, list):
        return [without(item, ignore, path) for item in data]
    if "$" in data and "v" in data:
        return data | {"v": without(data["v"], ignore, path)}
    kept = (name for name in data if not is_ignored((*path, name), ignore))
    return {name: without(data[name], ignore, (*path, name)) for name in kept}


def masked(data: Json, secrets: Secrets) -> Json:
    """Exact JSON without secrets, which can still be decoded."""
    match data:
        case str():
            return secrets.redact_within(data)
        case list():
            return [masked(item, secrets) for item in data]
        case {"$": "secret"}:
            return data | {"v": MASK}
        case {"$": "bytes", "v": content}:
            form = BY_TAG["bytes"]
            return data | {"v": form.dump(secrets.redact_within(form.load(content)))}
        case {"$": _, "v": _}:
            return data | {"v": masked(data["v"], secrets)}
        case dict():
            return {masked(name, secrets): masked(item, secrets) for name, item in data.items()}
    return data


def readable(data: Json, secrets: Secrets) -> Json:
    """Exact JSON without its types and its secrets."""
    return _untyped(masked(data, secrets))


def _untyped(data: Json) -> Json:
    match data:
        case list():
            return list(map(_untyped, data))
        case {"$": "record", "class": "flowc.state.json_data:JsonData", "v": content}:
            return _untyped(content["data"])
        case {"$": tag, "v": content}:
            return plain(BY_TAG[tag].load(content)) if tag in BY_TAG else _untyped(content)
        case dict():
            return {name: _untyped(item) for name, item in data.items() if name != "$unset"}
    return data


def clipped(text: str, width: int = _LINE_WIDTH) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def pretty(data: Json, *, sort_keys: bool = False) -> str:
    return json.dumps(data, indent=2, ensure_ascii=False, sort_keys=sort_keys)


def short_diff(names: tuple[str, str], left: str, right: str) -> str:
    """The first lines in which two texts differ, with a little of what surrounds them."""
    # A line break within a value is a good place to break the line that shows it.
    old, new = (re.split(r"\n|(?<=\\n)", text) for text in (left, right))
    start = max(_common_length(old, new) - 2, 0)
    old, new = old[start : start + 4 * _DIFF_LINES], new[start : start + 4 * _DIFF_LINES]
    same = _common_length(old, new)
    if same < min(len(old), len(new)):
        column = _common_length(old[same], new[same])
        if column > _LINE_WIDTH - 40:
            old[same], new[same] = (f"…{lines[same][column - 40 :]}" for lines in (old, new))
    hunks = list(difflib.unified_diff(old, new, n=2, lineterm=""))[3:]
    lines = ["  …" if line.startswith("@@") else clipped(f"{line[0]} {line[1:]}") for line in hunks]
    more = ["  …"] if len(lines) > _DIFF_LINES else []
    return "\n".join([f"--- {names[0]}", f"+++ {names[1]}", *lines[:_DIFF_LINES], *more])


def _common_length(left: Sequence[str], right: Sequence[str]) -> int:
    pairs = enumerate(zip(left, right, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(left), len(right)))
