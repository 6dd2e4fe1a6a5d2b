"""The operators of conditions. An absent value is None."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from flowc.canvas.schemas import as_time, from_editor, is_number, type_of
from flowc.canvas.settings import NodeError
from flowc.canvas.values import as_text

Test = Callable[[Any, Any], bool]
_ORDERINGS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_ALIASES = {
    **dict.fromkeys(("", "=", "==", "===", "equals"), "eq"),
    **dict.fromkeys(("ne", "!=", "!==", "<>"), "neq"),
    ">": "gt",
    ">=": "gte",
    "<": "lt",
    "<=": "lte",
}


def operator_name(written: str) -> str:
    name = written.strip().lower()
    return _ALIASES.get(name, name)


def holds(name: str, left: Any, right: Any, *, typed: bool) -> bool:
    """Raises `NodeError` for operands of the wrong type.

    Unless `typed`, text is read as the number or boolean that the comparison needs.
    """
    try:
        return OPERATORS[name](*((left, right) if typed else _coerced(name, left, right)))
    except TypeError:
        types = f"{type_of(left)} and {type_of(right)}"
        raise NodeError(f"The operator {name!r} cannot compare {types}.") from None


def _coerced(name: str, left: Any, right: Any) -> tuple[Any, Any]:
    if left is None or right is None:
        return left, right
    equality = name in ("eq", "neq")
    if name in _ORDERINGS or (equality and (is_number(left) or is_number(right))):
        with suppress(ValueError):
            return tuple(float(v) if isinstance(v, str) else v for v in (left, right))  # type: ignore[return-value]
    textual = name in ("starts_with", "ends_with") or ("contains" in name and type(left) is str)
    if textual or (equality and type_of(left) != type_of(right)):
        return as_text(left), as_text(right)
    return left, right


def _same(left: Any, right: Any) -> bool:
    """Equal as JSON, where true is not 1."""
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def _equal(left: Any, right: Any) -> bool:
    if left is not None and right is not None and type_of(left) != type_of(right):
        raise TypeError
    time = as_time(left)
    return _same(left, right) or (time is not None and time == as_time(right))


def _ordering(compare: Test) -> Test:
    def test(left: Any, right: Any) -> bool:
        if left is None or right is None:
            return False
        if is_number(left) and is_number(right):
            return compare(left, right)
        return compare(as_time(left), as_time(right))  # None for either is a TypeError

    return test


def _contains(left: Any, right: Any) -> bool:
    if isinstance(left, list):
        return any(_same(item, right) for item in left)
    return left is not None and right is not None and right in left


def _is_in(left: Any, right: Any) -> bool:
    options = from_editor(right, {"type": "array"})
    if not isinstance(options, list | None):
        raise TypeError
    return _contains(options, left)


def _affix(method: Test) -> Test:
    return lambda left, right: left is not None and right is not None and method(left, right)


def _is_empty(left: Any, _right: Any) -> bool:
    return left in (None, "", [], {})


def _truthy(left: Any, _right: Any) -> bool:
    return bool(left) and not (isinstance(left, str) and left.strip().lower() in ("false", ""))


def _negated(test: Test) -> Test:
    return lambda left, right: not test(left, right)


OPERATORS: dict[str, Test] = {
    "eq": _equal,
    "neq": _negated(_equal),
    **{name: _ordering(compare) for name, compare in _ORDERINGS.items()},
    "contains": _contains,
    "not_contains": _negated(_contains),
    "in": _is_in,
    "nin": _negated(_is_in),
    "starts_with": _affix(str.startswith),
    "ends_with": _affix(str.endswith),
    "is_empty": _is_empty,
    "is_not_empty": _negated(_is_empty),
    "is_true": lambda left, _: _equal(left, True),
    "is_false": lambda left, _: _equal(left, False),
    "truthy": _truthy,
    "falsy": _negated(_truthy),
    "default": lambda _left, _right: True,
}
