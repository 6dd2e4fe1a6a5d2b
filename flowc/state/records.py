"""Takes models, dataclasses and named tuples apart, and rebuilds them without validation."""

from __future__ import annotations

import dataclasses
import operator
from abc import ABCMeta
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal

from pydantic import BaseModel

from flowc.state.frozen import FrozenFields, frozen_dict, refuse

_set = object.__setattr__
# Models are built at every superstep, and their slots' own setters are the quickest way in.
set_fields, set_given, set_extra, set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)


@lru_cache(maxsize=4096)  # issubclass is slow on models, and this is asked of every value
def kind_of(cls: type) -> Literal["model", "dataclass", "slots", "tuple"] | None:
    if issubclass(cls, BaseModel):
        return "model"
    if issubclass(cls, tuple):
        return "tuple" if hasattr(cls, "_fields") else None
    if not dataclasses.is_dataclass(cls):
        return None
    if "__slots__" not in vars(cls):
        return "dataclass"
    # There is no __dict__ to mark as read-only, so the class itself must be.
    return "slots" if vars(cls)["__dataclass_params__"].frozen else None


def is_record(cls: type) -> bool:
    return kind_of(cls) is not None


def is_frozen(record: Any) -> bool:
    return type(getattr(record, "__dict__", None)) is FrozenFields


def parts(record: Any) -> dict[str, Any]:
    """The record's fields. What else a model holds goes under keys that start with "$"."""
    cls: Any = record.__class__
    kind = kind_of(cls)
    if kind == "tuple":
        return dict(zip(record._fields, record, strict=True))
    if kind == "dataclass" or kind == "slots":
        declared = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
        derived = getattr(record, "__dict__", {})
        return declared | {key: derived[key] for key in derived if not hasattr(cls, key)}
    held, given = record.__dict__, record.__pydantic_fields_set__
    found = {name: held[name] for name in cls.__pydantic_fields__ if name in held}
    if not given.issuperset(found):
        found["$unset"] = " ".join([name for name in found if name not in given])
    if record.__pydantic_extra__ is not None:
        found["$extra"] = record.__pydantic_extra__
    if record.__pydantic_private__ is not None:
        found["$private"] = record.__pydantic_private__
    return found


def build(cls: Any, fields: dict[str, Any], *, frozen: bool = False) -> Any:
    """The inverse of `parts`. It takes `fields` over."""
    kind = kind_of(cls)
    if kind == "tuple":
        return tuple.__new__(cls, fields.values())
    record = object.__new__(read_only_class(cls) if frozen else cls)
    if kind == "slots":
        for name, value in fields.items():
            _set(record, name, value)
        return record
    if kind == "model":
        unset, extra = fields.pop("$unset", ""), fields.pop("$extra", None)
        private = fields.pop("$private", None)
        given = {*fields, *extra} if extra else set(fields)
        set_given(record, given.difference(unset.split()) if unset else given)
        set_extra(record, extra)
        set_private(record, private)
    _set(record, "__dict__", frozen_dict(fields, FrozenFields) if frozen else fields)
    return record


class ReadOnly:
    """The first base of a `read_only_class`."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        """Keeps the user's own hook from running, which may register each subclass."""

    def __setattr__(self, name: str, value: Any) -> None:
        (refuse if is_frozen(self) else super().__setattr__)(name, value)

    def __delattr__(self, name: str) -> None:
        (refuse if is_frozen(self) else super().__delattr__)(name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _of_its_own_class(self).__reduce_ex__(protocol)


def _of_its_own_class(value: Any) -> Any:
    return build(value.__class__, parts(value)) if isinstance(value, ReadOnly) else value


def _comparison(name: str) -> Callable[[Any, Any], Any]:
    """A comparison that is written by hand often starts with `type(self) is type(other)`."""
    return lambda self, other: getattr(_of_its_own_class(self), name)(_of_its_own_class(other))


def with_own_classes(value: Any) -> Any:
    """The value, with a copy in place of each instance of a `read_only_class` that it holds."""
    return with_replaced(value, _of_its_own_class) if ReadOnly.__subclasses__() else value


def with_replaced(value: Any, replace: Callable[[Any], Any]) -> Any:
    """The value after `replace` at every depth. Only what holds a replaced part is copied."""
    if is_record(type(value := replace(value))):
        fields = with_replaced(before := parts(value), replace)
        return value if fields is before else build(value.__class__, fields)
    if isinstance(value, dict):
        items = with_replaced(old := list(value.values()), replace)
        return value if items is old else dict(zip(value, items, strict=True))
    if isinstance(value, list | tuple):
        new = [with_replaced(item, replace) for item in value]
        return value if all(map(operator.is_, new, value)) else type(value)(new)
    return value


@lru_cache(maxsize=4096)
def read_only_class(cls: Any) -> Any:
    """The class of the read-only instances of `cls`.

    That is `cls` itself, unless assignment gets past an instance's `__dict__`, as it does in a
    dataclass and with `validate_assignment`. Then it is a subclass that passes for `cls`.
    """
    if issubclass(cls, BaseModel):
        if not cls.model_config.get("validate_assignment"):
            return cls
    elif cls.__dataclass_params__.frozen:
        return cls
    body = {
        "__class__": property(lambda _: cls),
        "__hash__": cls.__hash__,
        "__module__": cls.__module__,
        "__qualname__": cls.__qualname__,
        **{name: _comparison(name) for name in ("__eq__", "__lt__", "__le__", "__gt__", "__ge__")},
    }
    # Not through the class's own metaclass, which would build a model afresh.
    make: Any = ABCMeta.__new__ if isinstance(cls, ABCMeta) else type.__new__
    return make(type(cls), cls.__name__, (ReadOnly, cls), body)
