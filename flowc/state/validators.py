"""Runs parts of a model's validation by themselves, cut out of its core schema.

Validating the whole model would cost more as the state grows, and would put values that are
already valid through validators that change them, such as one that escapes text.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel
from pydantic_core import SchemaValidator, core_schema

from flowc.errors import ReadOnlyError
from flowc.state.codec import thaw
from flowc.state.json_data import JsonData, validated

Values = dict[str, Any]
#: The user's validator functions, each with the keys that lead to it through containers.
Functions = frozenset[tuple[tuple[str, ...], Any]]
_INNER = ("schema", "items_schema", "keys_schema", "values_schema")
#: An instance of these is not validated again.
_INSTANCES = ("model", "dataclass")


class Validators:
    def __init__(self, model: type[BaseModel]) -> None:
        self._model = model

    def field(self, name: str, value: Any, values: Values, *, merged: bool = False) -> Any:
        """One field's constraints and validators. A `merged` list's items are valid already."""
        if type(value) is JsonData:
            return self._field_from_json(name, value, values)
        validator = self._of_merged_fields if merged else self._of_fields
        assigned: Any = validator.validate_assignment(dict(values), name, value)
        return assigned[0][name]

    @cached_property
    def functions(self) -> dict[str, Functions]:
        return {name: functions_in(field) for name, field in self._layers[-1]["fields"].items()}

    def field_without(self, name: str, passed: Functions) -> Callable[[Any, Values], Any]:
        """`field`, for a value that has been through these of its validators already."""
        fields = self._layers[-1]["fields"]
        fields = fields | {name: without(fields[name], passed)}
        validator: Any = self._validator(self._layers[-1] | {"fields": fields})
        return lambda value, values: validator.validate_assignment(dict(values), name, value)[0][
            name
        ]

    def _field_from_json(self, name: str, value: JsonData, values: Values) -> Any:
        """Assignment has no JSON mode. So all fields are validated, the others as constants."""

        def constant(held: Any) -> Any:
            schema = core_schema.any_schema()
            return core_schema.model_field(
                core_schema.with_default_schema(schema, default_factory=lambda: held)
            )

        own = self._layers[-1]["fields"][name]
        fields = {
            k: own if k == name else constant(values.get(k)) for k in self._layers[-1]["fields"]
        }
        validator = self._validator(self._layers[-1] | {"fields": fields})
        return validated(validator, self._model, value.part({name: value.data}), by_name=True)[0][
            name
        ]

    def model(self, values: Values) -> Any:
        """An instance that has been through `model_post_init` and the model's own validators."""
        try:
            return self._of_model.validate_python(dict(values))
        except ReadOnlyError:  # they tidy a field in place
            return self._of_model.validate_python(thaw(values))

    def recheck(self, name: str, values: Values) -> None:
        """Runs those of an unchanged field's validators that look at the fields before it."""
        field = self._model.model_fields[name]
        if values[name] == field.default:  # pydantic does not validate a default
            return
        before = list(values)[: list(values).index(name)]
        info = SimpleNamespace(
            data={other: values[other] for other in before},
            field_name=name,
            config=self._config,
            context=None,
            mode="python",
        )
        for check in self.looking_around[name]:
            check(values[name], info)

    @cached_property
    def looking_around(self) -> dict[str, list[Callable[..., Any]]]:
        """For each field that has any, the after-validators that take `info`."""
        found: dict[str, list[Callable[..., Any]]] = {}
        for name, field in self._layers[-1]["fields"].items():
            schema = field["schema"]
            while "schema" in schema and schema["type"] != "model":
                if schema["type"] == "function-after" and schema["function"]["type"] == "with-info":
                    found.setdefault(name, []).insert(0, schema["function"]["function"])
                schema = schema["schema"]
        return found

    @cached_property
    def _definitions(self) -> list[Any]:
        schema: Any = self._model.__pydantic_core_schema__
        return list(schema.get("definitions", []))

    @cached_property
    def _layers(self) -> list[Any]:
        """The core schema from the outside in, down to the fields."""
        layers: list[Any] = []
        schema: Any = self._model.__pydantic_core_schema__
        while schema["type"] != "model-fields":
            if schema["type"] == "definition-ref":
                schema = next(d for d in self._definitions if d["ref"] == schema["schema_ref"])
                continue
            if schema["type"] != "definitions":
                layers.append(schema)
            schema = schema["schema"]
        return [*layers, schema]

    @cached_property
    def _config(self) -> Any:
        return next(layer.get("config") for layer in self._layers if layer["type"] == "model")

    @cached_property
    def _of_fields(self) -> SchemaValidator:
        return self._validator(self._layers[-1])

    @cached_property
    def _of_merged_fields(self) -> SchemaValidator:
        fields = {name: _any_items(field) for name, field in self._layers[-1]["fields"].items()}
        return self._validator(self._layers[-1] | {"fields": fields})

    def _validator(self, schema: Any) -> SchemaValidator:
        whole = core_schema.definitions_schema(schema, self._definitions)
        return SchemaValidator(whole, self._config)

    @cached_property
    def _of_model(self) -> SchemaValidator:
        schema: Any = core_schema.any_schema()
        for layer in reversed(self._layers[:-1]):
            if layer["type"] == "model":
                schema = core_schema.no_info_after_validator_function(self._construct, schema)
                continue
            function = layer["function"]
            if layer["type"] == "function-before":
                function = function | {"function": _only_checking(function["function"])}
            schema = {"type": layer["type"], "function": function, "schema": schema}
        return SchemaValidator(schema)

    def _construct(self, values: Values) -> Any:
        return self._model.model_construct(**values)


def functions_in(schema: Any, path: tuple[str, ...] = ()) -> Functions:
    found = frozenset([(path, function)] if (function := _users_function(schema)) else [])
    return found.union(*(functions_in(schema[k], at) for k, at in _inner(schema, path).items()))


def without(schema: Any, passed: Functions, path: tuple[str, ...] = ()) -> Any:
    """A copy of a core schema that lacks these validators."""
    inner = {key: without(schema[key], passed, at) for key, at in _inner(schema, path).items()}
    if (path, _users_function(schema)) in passed:
        return inner.get("schema", core_schema.any_schema())
    return schema | inner


def _inner(schema: Any, path: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    keys = [key for key in _INNER if type(schema.get(key)) is dict]
    paths = {key: path if key == "schema" else (*path, key) for key in keys}
    return {} if schema["type"] in _INSTANCES else paths


def _users_function(schema: Any) -> Any:
    """Of a classmethod, its function, which two models share if they inherit it from one base."""
    function = schema.get("function", {}).get("function")
    function = getattr(function, "__func__", function)
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return None if module.startswith("pydantic") else function


def _any_items(schema: Any) -> Any:
    if schema["type"] == "list":
        return schema | {"items_schema": core_schema.any_schema()}
    if "schema" in schema and schema["type"] != "model":
        return schema | {"schema": _any_items(schema["schema"])}
    return schema


def _only_checking(validator: Callable[..., Any]) -> Callable[..., Any]:
    """A before-validator is written for raw input. It may refuse a state, but not reshape it."""

    def check(values: Values, *info: Any) -> Values:
        with suppress(AttributeError, LookupError, TypeError):
            validator(dict(values), *info)
        return values

    return check
