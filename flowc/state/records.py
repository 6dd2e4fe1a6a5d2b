"""Takes models, dataclasses and named tuples apart, and rebuilds them without validation."""

from __future__ import annotations

import dataclasses
from abc import ABCMeta
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Literal

from pydantic import BaseModel, Field
from pydantic.fields import FieldInfo

from flowc.errors import Unstorable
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


def refitted(cls: Any, stored: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Stored parts for a class that may have changed since: new fields take their defaults.

    The text says what is doubtful, if a new field has no default or may be an old one renamed.
    """
    defaults = _defaults(cls)
    if defaults.keys() <= stored.keys() and kind_of(cls) in ("model", "dataclass"):
        return stored, ""
    new = [name for name in defaults if name not in stored]
    gone = [name for name in stored if name not in defaults and name[0] != "$"]
    fields: dict[str, Any] = {}
    for name, make in defaults.items():
        if name in stored or make:
            fields[name] = make(fields) if make and name in new else stored[name]
    doubt = ""
    if lacking := [name for name in new if name not in fields]:
        doubt = f"{cls.__name__} has a new field, {lacking[0]!r}, with no default"
        if kind_of(cls) == "tuple":  # its other values would move up a place
            raise Unstorable(f"{doubt}. Give it one.")
    elif new and gone:
        doubt = f"{cls.__name__} has lost {gone[0]!r} and gained {new[0]!r}, as by a renaming"
    if kind_of(cls) == "dataclass":  # which may also hold attributes that are not fields
        return fields | stored, doubt
    fields |= {name: part for name, part in stored.items() if name[0] == "$"}
    if kind_of(cls) == "model":
        fields["$unset"] = " ".join([*fields.get("$unset", "").split(), *new])
    return fields, doubt


@lru_cache(maxsize=4096)
def _defaults(cls: Any) -> dict[str, Callable[[dict[str, Any]], Any] | None]:
    """For each field, what makes its default from the fields before it. None if it has none."""

    def of_field(info: FieldInfo, before: dict[str, Any]) -> Any:
        return info.get_default(call_default_factory=True, validated_data=before)

    infos: dict[str, FieldInfo] = getattr(cls, "__pydantic_fields__", {})
    if kind_of(cls) == "tuple":
        infos = {name: Field(cls._field_defaults.get(name, ...)) for name in cls._fields}
    elif kind_of(cls) != "model":
        infos = {
            field.name: infos.get(field.name) or _info(field) for field in dataclasses.fields(cls)
        }
    return {
        name: None if info.is_required() else partial(of_field, info)
        for name, info in infos.items()
    }


def _info(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return Field(default_factory=field.default_factory)
    return Field(... if field.default is dataclasses.MISSING else field.default)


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
        return build(self.__class__, parts(self)).__reduce_ex__(protocol)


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
    }
    # Not through the class's own metaclass, which would build a model afresh.
    make: Any = ABCMeta.__new__ if isinstance(cls, ABCMeta) else type.__new__
    return make(type(cls), cls.__name__, (ReadOnly, cls), body)
