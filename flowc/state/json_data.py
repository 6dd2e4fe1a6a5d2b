"""Data that came as JSON, and is validated as pydantic validates JSON.

In that mode a strict model takes a date or an enum as text. Pydantic reads every JSON number with
a point as a float, though, so a number that is meant for a `Decimal` is passed to it as text.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from types import NoneType
from typing import Any, get_args, get_origin

from pydantic import RootModel, ValidationError
from pydantic_core import PydanticCustomError

from flowc.state.annotations import alternatives, input_names, members

#: A float holds any number of this many digits exactly.
_EXACT_DIGITS = 15
_LEAVES = (str, int, float, Decimal, bool, NoneType)
_DEEPEST = 200


@dataclass(frozen=True, slots=True, eq=False)
class JsonData:
    #: As `json.loads` gives it, but with the numbers that `read_number` gives.
    data: Any
    #: Set if an engine hands on both JSON and Python values, and does not say which these were.
    may_be_python: bool = False

    def __eq__(self, other: object) -> bool:
        return bool(self.data == (other.data if isinstance(other, JsonData) else other))

    def part(self, data: Any) -> JsonData:
        return JsonData(data, self.may_be_python)


def read_number(text: str) -> float | Decimal:
    """A JSON number with a point or an exponent: a `Decimal` if a float would not say the same."""
    return number if repr(number := float(text)) == text and not _is_long(text) else Decimal(text)


def as_json_data(data: Any, *, may_be_python: bool = False) -> Any:
    """`data` marked as JSON. If it holds what JSON has no form for, it is left as it is."""
    leaves = set(_LEAVES) - {Decimal} if may_be_python else set(_LEAVES)
    waiting = [(data, 0)]
    while waiting:
        value, depth = waiting.pop()
        if depth < _DEEPEST and type(value) is dict and all(type(key) is str for key in value):
            waiting += [(item, depth + 1) for item in value.values()]
        elif depth < _DEEPEST and type(value) is list:
            waiting += [(item, depth + 1) for item in value]
        elif type(value) not in leaves:
            return data
    return JsonData(data, may_be_python)


def with_floats(value: Any) -> Any:
    """JSON data as `json.loads` gives it."""
    return _numbers_for([], value.data if isinstance(value, JsonData) else value, ())


def validated(validator: Any, hint: Any, value: Any, **options: Any) -> Any:
    """What a pydantic validator of `hint` makes of a Python value, or of `JsonData`."""
    if type(value) is not JsonData:
        return validator.validate_python(value, **options)
    data = ready_for(hint, value)
    if value.may_be_python:
        try:
            return validator.validate_python(with_floats(value), **options)
        except ValidationError:
            pass
    try:
        return validator.validate_json(json.dumps(data), **options)
    except ValidationError as error:
        if error.errors()[0]["type"] != "json_invalid":
            raise
    return validator.validate_python(data, **options)  # it has text that pydantic's parser refuses


def ready_for(hint: Any, value: JsonData) -> Any:
    """The data with text for the numbers that `hint` takes as decimals, and floats for the rest."""
    return _numbers_for([hint], value.data, ())


def _numbers_for(hints: list[Any], data: Any, place: tuple[Any, ...]) -> Any:
    if not isinstance(data, float | Decimal | list | dict):
        return data
    kinds = [kind for hint in hints for kind in _kinds(hint)]
    if isinstance(data, dict):
        return {k: _numbers_for(_hints_at(kinds, k), v, (*place, k)) for k, v in data.items()}
    if isinstance(data, list):
        return [_numbers_for(_hints_at(kinds, i), v, (*place, i)) for i, v in enumerate(data)]
    # With `str` beside it, the text would be taken for text.
    if Decimal not in kinds or any(kind in kinds for kind in (float, str, Any)):
        return float(data)
    if isinstance(data, float) and _is_long(repr(data)):
        said = "The number has lost digits on its way here. Send it as text, in quotes"
        problem: Any = {"type": PydanticCustomError("decimal_digits", said), "loc": place}
        raise ValidationError.from_exception_data("JSON", [problem | {"input": data}])
    return str(data)


def _kinds(hint: Any) -> list[Any]:
    kinds = alternatives(hint)
    roots = [k for k in kinds if isinstance(k, type) and issubclass(k, RootModel)]
    return kinds + [kind for root in roots for kind in alternatives(members(root)["root"])]


def _hints_at(kinds: list[Any], key: str | int) -> list[Any]:
    """What each kind of container or model takes under this key or index."""
    found: list[Any] = []
    for kind in kinds:
        cls, args = get_origin(kind) or kind, get_args(kind)
        if not isinstance(cls, type):
            continue
        if fields := _fields_by_key(cls):
            found += [fields[key]] if key in fields else []
        elif cls is tuple and ... not in args and isinstance(key, int):
            found += args[key : key + 1]
        else:
            found += args[-1:] if issubclass(cls, Mapping) else args[:1]
    return found


@lru_cache(maxsize=4096)
def _fields_by_key(cls: Any) -> dict[str | int, Any]:
    hints = members(cls)
    names = input_names(cls) if hasattr(cls, "__pydantic_fields__") else {n: n for n in hints}
    by_position: dict[Any, Any] = dict(enumerate(hints.values())) if issubclass(cls, tuple) else {}
    return {**by_position, **{key: hints[name] for key, name in names.items() if name in hints}}


def _is_long(number: str) -> bool:
    return len(number.lower().partition("e")[0].replace(".", "").strip("-0")) > _EXACT_DIGITS
