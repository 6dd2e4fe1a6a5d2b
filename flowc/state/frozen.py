"""Containers that refuse changes. Copies of them are ordinary lists, dicts and sets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from flowc.errors import ReadOnlyError


def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
    raise ReadOnlyError(
        "The state is read-only. Return an update instead, such as {'field': new_value}; "
        "list(x), dict(x) and copy.deepcopy(x) give copies that you can change."
    )


def read_only(base: type, methods: str) -> Any:
    """Decorates a subclass of the container `base`, so that these methods of it refuse."""

    def decorate(cls: Any) -> Any:
        for method in methods.split():
            setattr(cls, method, refuse)
        # Libraries copy with type(x)(items). What they build is unchecked, so it must be ordinary.
        cls.__new__ = staticmethod(lambda _cls, *args, **kwargs: base(*args, **kwargs))
        cls.__reduce_ex__ = lambda self, _protocol: (base, (base(self),))
        cls.__name__ = base.__name__
        return cls

    return decorate


@read_only(
    list,
    "append clear extend insert pop remove reverse sort __setitem__ __delitem__ __iadd__ __imul__",
)
class FrozenList(list[Any]):
    __slots__ = ()


@read_only(dict, "clear pop popitem setdefault update __setitem__ __delitem__ __ior__")
class FrozenDict(dict[Any, Any]):
    __slots__ = ()


class FrozenFields(FrozenDict):
    """The `__dict__` of a read-only object. New keys pass, so `cached_property` still works."""

    __slots__ = ()

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self:
            refuse()
        dict.__setitem__(self, key, value)


def frozen_list(items: Iterable[Any]) -> FrozenList:
    made = list.__new__(FrozenList)
    list.extend(made, items)
    return made


def frozen_dict(items: Mapping[Any, Any], kind: type[FrozenDict] = FrozenDict) -> FrozenDict:
    made = dict.__new__(kind)
    dict.update(made, items)
    return made
