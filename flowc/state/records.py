"""Takes models, dataclasses and named tuples apart, and rebuilds them without validation."""

from __future__ import annotations

import dataclasses
from typing import Any

from pydantic import BaseModel, RootModel

from flowc.state.frozen import FrozenFields, frozen_dict, refuse

_set = object.__setattr__


def is_record(cls: type) -> bool:
    if issubclass(cls, tuple):
        return hasattr(cls, "_fields")
    if dataclasses.is_dataclass(cls):
        # With slots there is no __dict__ to mark as read-only, so the class itself must be.
        return "__slots__" not in vars(cls) or vars(cls)["__dataclass_params__"].frozen
    return issubclass(cls, BaseModel)


def is_frozen(record: Any) -> bool:
    return type(getattr(record, "__dict__", None)) is FrozenFields


def parts(record: Any) -> dict[str, Any]:
    """The record's fields. What else a model holds goes under keys that start with "$"."""
    if isinstance(record, tuple):
        return dict(zip(record._fields, record, strict=True))  # type: ignore[attr-defined]
    if not isinstance(record, BaseModel):
        declared = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
        derived = getattr(record, "__dict__", {})
        return declared | {key: derived[key] for key in derived if not hasattr(type(record), key)}
    held, fields = record.__dict__, type(record).__pydantic_fields__
    found = {name: held[name] for name in fields if name in held}
    given = record.__pydantic_fields_set__
    if len(given) < len(found):
        found["$unset"] = [name for name in found if name not in given]
    if record.__pydantic_extra__ is not None:
        found["$extra"] = record.__pydantic_extra__
    if record.__pydantic_private__ is not None:
        found["$private"] = record.__pydantic_private__
    return found


def build(cls: Any, fields: dict[str, Any], *, frozen: bool = False) -> Any:
    """The inverse of `parts`. It takes `fields` over."""
    if issubclass(cls, tuple):
        return tuple.__new__(cls, fields.values())
    record = object.__new__(cls)
    if issubclass(cls, BaseModel):
        unset, extra = fields.pop("$unset", ()), fields.pop("$extra", None)
        private = fields.pop("$private", None)
        _set(record, "__pydantic_fields_set__", {*fields, *(extra or ())}.difference(unset))
        if not issubclass(cls, RootModel):
            _set(record, "__pydantic_extra__", extra)
        if private is not None or not issubclass(cls, RootModel):
            _set(record, "__pydantic_private__", private)
    elif "__slots__" in vars(cls):
        for name, value in fields.items():
            _set(record, name, value)
        return record
    if frozen:
        guard(cls)
    _set(record, "__dict__", frozen_dict(fields, FrozenFields) if frozen else fields)
    return record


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
