"""Fits a stored model or dataclass to a class that has changed since."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any
from zlib import crc32

from pydantic import ConfigDict, Field, TypeAdapter
from pydantic.fields import FieldInfo

from flowc.errors import Unstorable, why_refused
from flowc.state.annotations import members, outline
from flowc.state.records import kind_of, parts


@lru_cache(maxsize=4096)
def field_types(cls: type) -> dict[str, int]:
    """For each field, a number that changes with its type."""
    return {name: crc32(outline(hint).encode()) for name, hint in members(cls).items()}


def retyped(cls: type, stored: Mapping[str, Any], before: Mapping[str, int]) -> Iterator[str]:
    """Says which fields have changed from the `field_types` before, to one that refuses them."""
    for name, now in field_types(cls).items():
        if name in stored and before.get(name, now) != now:
            hint, config = members(cls)[name], ConfigDict(arbitrary_types_allowed=True)
            try:  # in a list, as a class that has a config of its own refuses another
                TypeAdapter(list[hint], config=config).validate_python([stored[name]], strict=True)  # type: ignore[valid-type]
            except Exception:
                yield f"{cls.__name__}.{name} has a new type, which its stored value is not of"


def refitted(cls: Any, stored: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Stored parts for a class that may have changed since: new fields take their defaults.

    The text says what is doubtful, if a new field has no default or may be an old one renamed.
    """
    defaults = _defaults(cls)
    private = getattr(cls, "__private_attributes__", {}).keys() - stored.get("$private", ())
    if defaults.keys() <= stored.keys() and kind_of(cls) in ("model", "dataclass") and not private:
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
    if not lacking and kind_of(cls) != "tuple":
        try:
            stored = _with_derived(cls, stored, fields)
        except Exception as error:
            doubt = f"{cls.__name__} has changed, and refuses its old fields ({why_refused(error)})"
    if kind_of(cls) == "dataclass":  # which may also hold attributes that are not fields
        return fields | stored, doubt
    fields |= {name: part for name, part in stored.items() if name[0] == "$"}
    if kind_of(cls) == "model":
        fields["$unset"] = " ".join([*fields.get("$unset", "").split(), *new])
    return fields, doubt


def _with_derived(cls: Any, stored: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """Has the class itself make what is new in it, as a hook may derive that from the rest.

    It sets the new ones of `fields`, and gives `stored` with any other new attributes.
    """
    if not _has_hooks(cls):
        return stored
    given = {name: stored[name] for name in fields if name in stored}
    if kind_of(cls) == "model":
        made = parts(cls.model_validate(given | stored.get("$extra", {}), by_name=True))
    else:
        taken = [each.name for each in dataclasses.fields(cls) if each.init]
        made = parts(cls(**{name: given[name] for name in taken if name in given}))
    fields |= {name: made[name] for name in fields if name not in stored}
    if "$private" in made:
        return stored | {"$private": made["$private"] | stored.get("$private", {})}
    return stored if kind_of(cls) == "model" else made | stored


def _has_hooks(cls: Any) -> bool:
    if kind_of(cls) != "model":
        return hasattr(cls, "__post_init__")
    return bool(
        cls.__pydantic_post_init__  # which private attributes set as well
        or cls.__pydantic_decorators__.model_validators
        or cls.model_config.get("validate_default")
        or any(info.validate_default for info in cls.model_fields.values())
    )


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
