"""The state's sets, which iterate in the same order in every process.

Python's own order depends on the process, so a call made from it could not be replayed in another.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from flowc.state.frozen import read_only

_OPERATORS = [f"__{side}{name}__" for name in ("and", "or", "sub", "xor") for side in ("", "r")]
_METHODS = ["difference", "intersection", "symmetric_difference", "union"]


def in_order(items: Iterable[Any]) -> list[Any]:
    """A set's items, sorted by their own order if they have one, or else by their JSON."""
    items = list(items)
    try:
        if not any(map(_is_unordered, items)):
            return sorted(items)
    except TypeError:
        pass
    from flowc.state.codec import dumps, plain  # which itself sorts sets

    return sorted(items, key=lambda item: (dumps(plain(item)), type(item).__name__))


def _is_unordered(item: Any) -> bool:
    """Sets and NaN compare without an error, but have no place in an order."""
    if isinstance(item, tuple):
        return any(map(_is_unordered, item))
    return isinstance(item, frozenset) or bool(item != item)


def _sorted(base: Any) -> Any:
    def decorate(cls: Any) -> Any:
        def giving_sorted(method: Any) -> Any:
            def call(self: Any, *others: Any) -> Any:
                result = method(self, *others)
                return result if result is NotImplemented else cls(result)

            return call

        for name in _OPERATORS + _METHODS:  # as in `list(state.wanted - state.done)`
            setattr(cls, name, giving_sorted(getattr(base, name)))
        cls.__iter__ = lambda self: iter(in_order(base.__iter__(self)))
        cls.__reduce_ex__ = lambda self, _protocol: (base, (list(self),))
        cls.__name__ = base.__name__
        return cls

    return decorate


@_sorted(set)
class SortedSet(set[Any]):
    __slots__ = ()

    def __repr__(self) -> str:
        return f"{{{repr(list(self))[1:-1]}}}" if self else "set()"


@_sorted(frozenset)
class SortedFrozenset(frozenset[Any]):
    __slots__ = ()

    def __repr__(self) -> str:
        return f"frozenset({SortedSet(self) or ''})"


@read_only(
    set,
    "add clear discard pop remove update difference_update intersection_update "
    "symmetric_difference_update __ior__ __iand__ __isub__ __ixor__",
)
class FrozenSet(SortedSet):
    __slots__ = ()


def frozen_set(items: Iterable[Any]) -> FrozenSet:
    made = set.__new__(FrozenSet)
    set.update(made, items)
    return made
