"""Values as JSON for people, without what their models hide.

A model hides a field with `Field(exclude=True)`, or changes how it reads with a serializer. Only
such fields go through pydantic's serializer, which refuses some values that a state may hold.
"""

from __future__ import annotations

from collections.abc import Container, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, PlainSerializer, TypeAdapter, WrapSerializer
from pydantic.fields import FieldInfo
from typing_extensions import is_typeddict

from flowc.state.codec import Json, content_of, plain
from flowc.state.merge import Reset
from flowc.state.schema import Schema, Values
from flowc.state.secrets import MASK, Secrets
from flowc.state.state import State


def shown(value: Any) -> Json:
    """Like `plain`, but with the fields of each model as that model serializes them."""
    return plain(value, _shown_content)


def shown_state(schema: Schema, values: Values) -> dict[str, Json]:
    return dict(shown(shown_fields(schema, values, values)))


def shown_output(
    schema: Schema, values: Values, among: Container[str] | None = None
) -> dict[str, Json]:
    """The part of `shown_state` that the flow's callers get, or only some of that."""
    some = {name: values[name] for name in schema.outputs if among is None or name in among}
    return dict(shown(shown_fields(schema, values, some)))


def hides_fields(schema: Schema) -> bool:
    return bool(_customised_fields(schema.model))


def shown_fields(schema: Schema, values: Values, some: Mapping[str, Any]) -> dict[str, Any]:
    """`some` values or writes of a state's fields, excluded or serialized as its model says."""
    names = _customised_fields(schema.model) & some.keys()
    if not names:
        return dict(some)
    bare = {name: some[name].value if type(some[name]) is Reset else some[name] for name in names}
    dumped = _serialized(schema.instance(values | bare), names)
    if not isinstance(dumped, dict):
        dumped = dict.fromkeys(names, MASK)
    return {
        name: dumped[name] if name in names else value
        for name, value in some.items()
        if name in dumped or name not in names
    }


def shown_changes(state: State, delta: Mapping[str, Json]) -> dict[str, Json]:
    """A step's changes, where a field that has a serializer is `set` to how it now reads."""
    names = _customised_fields(state.schema.model)
    whole = shown_fields(state.schema, state.values, {k: state.values[k] for k in delta})
    return {name: {"set": whole[name]} if name in names else delta[name] for name in whole}


def _shown_content(record: Any) -> Any:
    content, names = content_of(record), _customised_fields(record.__class__)
    if not names:
        return content
    dumped = _serialized(record, names)
    if _has_model_serializer(record.__class__) or "root" in names or not isinstance(dumped, dict):
        return dumped
    kept = (name for name in content if name in dumped or name not in names)
    return {name: dumped[name] if name in names else content[name] for name in kept}


def _serialized(record: Any, names: frozenset[str]) -> Json:
    cls: Any = record.__class__
    include = None if "root" in names else set(names)
    try:
        dumped = _adapter(cls).dump_python(
            record, mode="json", include=include, by_alias=False, warnings=False
        )
    except Exception:  # the user's serializer has failed, so what it would hide stays hidden
        return dict.fromkeys(names, MASK)
    # A common use of a serializer is to reveal a `SecretStr`.
    return Secrets(record).redact_within(dumped)


_adapter = lru_cache(maxsize=256)(TypeAdapter[Any])


def _has_model_serializer(cls: Any) -> bool:
    return hasattr(cls, "__pydantic_decorators__") and bool(
        cls.__pydantic_decorators__.model_serializers
    )


@lru_cache(maxsize=4096)
def _customised_fields(cls: Any) -> frozenset[str]:
    """The fields that are excluded or have a serializer, in themselves or in their items."""
    fields: dict[str, Any] = getattr(cls, "__pydantic_fields__", None) or _hints(cls)
    named: set[str] = set()
    if decorators := getattr(cls, "__pydantic_decorators__", None):
        named.update(*(each.info.fields for each in decorators.field_serializers.values()))
    if "*" in named or _has_model_serializer(cls):
        return frozenset(fields)
    return frozenset(name for name in fields if name in named or _is_customised(fields[name], ()))


def _is_customised(hint: Any, inside: tuple[Any, ...]) -> bool:
    if isinstance(hint, PlainSerializer | WrapSerializer):
        return True
    if any(hint is outer for outer in inside):
        return False
    if isinstance(hint, FieldInfo):
        if hint.exclude or hint.exclude_if:
            return True
        parts = [hint.annotation, *hint.metadata]
    elif is_typeddict(get_origin(hint) or hint):  # its values do not know their class
        parts = list(_hints(get_origin(hint) or hint).values())
    elif type(hint).__name__ == "TypeAliasType":
        parts = [hint.__value__]
    else:
        parts = list(get_args(hint))
    return any(_is_customised(part, (*inside, hint)) for part in parts)


def _hints(cls: type) -> dict[str, Any]:
    if not issubclass(cls, BaseModel):
        with suppress(NameError):  # it names a class that is local to a function
            return get_type_hints(cls, include_extras=True)
    return {}
