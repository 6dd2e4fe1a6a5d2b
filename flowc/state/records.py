"""Takes models, dataclasses and named tuples apart, and rebuilds them without validation."""

from __future__ import annotations

import dataclasses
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
    cls: Any = type(record)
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
    record = object.__new__(cls)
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
    if frozen:
        guard(cls)
    _set(record, "__dict__", frozen_dict(fields, FrozenFields) if frozen else fields)
    return record


@lru_cache(maxsize=4096)
def guard(cls: Any) -> None:
    """Makes read-only instances refuse assignment where it would get past their `__dict__`.

    That is so for dataclasses and with `validate_assignment`. Other instances act as before.
    """
    assign = cls.__setattr__
    if hasattr(assign, "guards_state"):
        return
    if issubclass(cls, BaseModel) and not cls.model_config.get("validate_assignment"):
        return

    def guarded(self: Any, name: str, value: Any) -> None:
        if is_frozen(self):
            refuse()
        assign(self, name, value)

    guarded.guards_state = True  # type: ignore[attr-defined]
    cls.__setattr__ = guarded
