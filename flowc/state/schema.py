"""What a state model accepts, field by field, so that only what is written gets validated."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, get_args, get_origin

from pydantic import (
    BaseModel,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic_core import SchemaValidator

from flowc.errors import InvalidUpdate, Unstorable, a_type, did_you_mean, explain
from flowc.state import records
from flowc.state.annotations import alternatives, input_names, names_secret, outline
from flowc.state.codec import Codec, thaw
from flowc.state.frozen import FrozenFields, frozen_dict
from flowc.state.json_data import JsonData, validated, with_floats
from flowc.state.merge import Merge, Reset
from flowc.state.validators import Functions, Validators, functions_in, without

Values = dict[str, Any]
#: One node's checked writes: frozen values or `Reset`s, and lists for rules that accumulate.
Update = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Valid:
    """A write that has been through the checks of a sub-flow's field already."""

    write: Any
    #: None if those were all the checks of the field that it is for.
    passed: Functions | None = None


def declared_rules(model: type[BaseModel]) -> dict[str, Merge]:
    return {
        name: next((m for m in reversed(info.metadata) if isinstance(m, Merge)), Merge.replace)
        for name, info in model.model_fields.items()
    }


def _adapter(annotation: Any, model: type[BaseModel]) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(annotation, config=model.model_config)
    except PydanticUserError:  # the type brings its own config
        return TypeAdapter(annotation)


@lru_cache(maxsize=256)
def _parts_validator(field: Field, model: type[BaseModel], passed: Functions) -> SchemaValidator:
    return SchemaValidator(without(_adapter(field.parts_type, model).core_schema, passed))


def _validator(annotation: Any, model: type[BaseModel]) -> Callable[[Any], Any]:
    validator = _adapter(annotation, model).validator
    in_python = validator.validate_python
    return lambda v: validated(validator, annotation, v) if type(v) is JsonData else in_python(v)


class Field:
    """One field of the state."""

    def __init__(self, model: type[BaseModel], name: str, rule: Merge) -> None:
        info = model.model_fields[name]
        self.name, self.rule, self.kind = name, rule, rule.kind
        self.annotation = info.annotation
        self._config = model.model_config
        validators = model.__pydantic_decorators__.field_validators.values()
        self._declared = (info.annotation, info.metadata, info.discriminator)
        # By their functions, which two models share if they inherit them from one base.
        self._validators = [
            (getattr(each.func, "__func__", each.func), each.info.mode)
            for each in validators
            if {name, "*"} & set(each.info.fields)
        ]
        self._model = model
        #: Whether the model asks more of the field than its type.
        self.constrained = bool(
            info.frozen
            or info.discriminator
            or any(not isinstance(item, Merge) for item in info.metadata)
            or self._validators
        )

    def takes_as_valid(self, other: Field) -> bool:
        """Whether a value of another model's field has passed all the checks of this one."""
        same_checks = self._validators in ([], other._validators) and self._config == other._config
        return self._model is other._model or (same_checks and self._declared == other._declared)

    @cached_property
    def element(self) -> Any:
        """The type of a list field's items, or None if the field is not a list."""
        kinds = [kind for kind in alternatives(self.annotation) if kind is not type(None)]
        if len(kinds) != 1 or (get_origin(kinds[0]) or kinds[0]) is not list:
            return None
        return next(iter(get_args(kinds[0])), Any)

    @cached_property
    def takes_plain_items(self) -> bool:
        """Whether `validate_parts` alone says if an item can be written to this list."""
        return self.element not in (None, Any) and self.kind != "by" and not self.constrained

    @cached_property
    def validate_type(self) -> Callable[[Any], Any]:
        return _validator(self.annotation, self._model)

    @property
    def parts_type(self) -> Any:
        part = self.annotation if self.kind == "sum" else self.element
        return list[part]  # type: ignore[valid-type]

    @cached_property
    def validate_parts(self) -> Callable[[Any], Any]:
        return _validator(self.parts_type, self._model)


class Schema:
    """A state model with its merge rules, its codec, and the fields that callers set and get."""

    def __init__(
        self,
        model: type[BaseModel],
        rules: Mapping[str, Merge] | None = None,
        inputs: Collection[str] | None = None,
        outputs: Collection[str] | None = None,
    ) -> None:
        self.model = model
        rules = declared_rules(model) if rules is None else rules
        self.fields = {
            name: Field(model, name, rules.get(name, Merge.replace)) for name in model.model_fields
        }
        self.inputs, self.outputs = (
            {name: field for name, field in self.fields.items() if some is None or name in some}
            for some in (inputs, outputs)
        )
        self.input_names = input_names(model)
        self.codec = Codec()
        self.codec.classes.learn(model)
        self._validators = Validators(model)
        self._constrained = any(field.constrained for field in self.fields.values())
        self._has_model_validators = bool(model.__pydantic_decorators__.model_validators)
        self.spans_fields = self._has_model_validators or bool(
            self._constrained and self._validators.looking_around
        )
        self._has_private = bool(model.__pydantic_post_init__)
        self._all_set = set(self.fields)
        self._extra = frozen_dict({}) if model.model_config.get("extra") == "allow" else None
        self._validators_left: dict[tuple[str, Functions], Callable[[Any, Values], Any]] = {}
        self._view_class = records.read_only_class(model)

    def may_take_secret(self, key: Any) -> bool:
        """Whether an input may have a secret under this key. An unknown one may be a typo."""
        field = self.fields.get(self.input_names.get(key, ""))
        return field is None or names_secret(field.annotation)

    @cached_property
    def outline(self) -> dict[str, str]:
        """Each field's type and rule as text, to tell whether the model has changed."""
        return {
            name: f"{outline(field.annotation)}, {field.rule}"
            for name, field in self.fields.items()
        }

    @cached_property
    def input_model(self) -> type[BaseModel]:
        """For schemas and forms. The state's own model is what validates an input."""
        return self._narrowed(self.inputs, "Input")

    @cached_property
    def output_model(self) -> type[BaseModel]:
        return self._narrowed(self.outputs, "Output")

    def _narrowed(self, names: Collection[str], suffix: str) -> type[BaseModel]:
        model = self.model
        if len(names) == len(self.fields):
            return model
        infos: Any = {k: (v.annotation, v) for k, v in model.model_fields.items() if k in names}
        return create_model(model.__name__ + suffix, __config__=model.model_config, **infos)

    def instance(self, values: Values, *, frozen: bool = True) -> Any:
        """The model around these values, which are not validated again."""
        state = object.__new__(self._view_class if frozen else self.model)
        records.set_fields(state, frozen_dict(values, FrozenFields) if frozen else values)
        records.set_given(state, self._all_set if frozen else set(values))
        records.set_extra(state, self._extra)
        records.set_private(state, None)
        if self._has_private and (private := self._private(values)) is not None:
            records.set_private(state, frozen_dict(private) if frozen else private)
        return state

    def check(self, writes: Any, values: Values) -> Update:
        """A node's return value, validated and frozen. Raises `InvalidUpdate`."""
        if type(writes) is not dict and not isinstance(writes, Mapping):
            if writes is None:
                return {}
            raise _not_a_mapping(writes)
        update: Update = {}
        # A field's validators may look at the fields before it, so those go first.
        for name in self._in_field_order(writes) if self._constrained else writes:
            field, value = self.fields.get(name), writes[name]
            if field is None:
                fix = did_you_mean(name, self.fields)
                raise InvalidUpdate(f"{self.model.__name__} has no field {name!r}. {fix}")
            beside = values | _set_by(update, self) if field.constrained else values
            try:
                if type(value) is Valid:
                    update[name] = self._taken_as_valid(field, value, beside)
                elif type(value) is Reset:
                    update[name] = Reset(self.whole(field, value.value, beside))
                elif field.kind == "replace" or field.kind == "last":
                    update[name] = self.whole(field, value, beside)
                elif field.kind == "by":
                    update[name] = self.codec.freeze(
                        with_floats(value) if type(value) is JsonData else value
                    )
                else:
                    update[name] = self._parts(field, value, beside)
            except InvalidUpdate:
                raise
            except Exception as error:
                raise invalid(name, error) from None
        return update

    def whole(self, field: Field, value: Any, values: Values, *, merged: bool = False) -> Any:
        """A field's entire value, validated beside the other `values`, and frozen."""
        if not field.constrained:
            return self.codec.freeze(field.validate_type(value))
        return self.codec.freeze(self._validators.field(field.name, value, values, merged=merged))

    def check_together(self, values: Values, changed: Collection[str]) -> Values:
        """Holds a merged state to the rules that span fields, and returns what they correct."""
        for name in self._validators.looking_around:
            if name not in changed or len(changed) > 1:
                self._validators.recheck(name, values)
        if not self._has_model_validators:
            return {}
        checked = self._validators.model(values).__dict__
        return {
            name: self.codec.freeze(field.validate_type(checked[name]))
            for name, field in self.fields.items()
            if checked[name] is not values[name] and checked[name] != values[name]
        }

    def shared_validators(self, name: str, other: Schema) -> Functions:
        """Those that the field of this name has in both models."""
        return self._validators.functions[name] & other._validators.functions[name]

    def type_validators(self, name: str) -> Functions:
        """Those inside the field's type, such as of a list's items."""
        return functions_in(_adapter(self.fields[name].annotation, self.model).core_schema)

    def whole_after(self, name: str, value: Any, values: Values, passed: Functions) -> Any:
        """`whole`, without the validators that the value has passed. They may change it."""
        if (name, passed) not in self._validators_left:
            self._validators_left[name, passed] = self._validators.field_without(name, passed)
        return self.codec.freeze(self._validators_left[name, passed](value, values))

    def _taken_as_valid(self, field: Field, valid: Valid, values: Values) -> Any:
        write, passed = valid.write, valid.passed
        if type(write) is Reset or field.kind in ("replace", "last"):
            value = write.value if type(write) is Reset else write
            if passed is not None:
                value = self.whole_after(field.name, value, values, passed)
            return (
                Reset(self.codec.freeze(value))
                if type(write) is Reset
                else self.codec.freeze(value)
            )
        parts = [write] if field.kind == "sum" else write
        if passed is not None:
            parts = _parts_validator(field, self.model, passed).validate_python(parts)
        return self.codec.freeze(parts)

    def _parts(self, field: Field, write: Any, values: Values) -> Any:
        data = write.data if type(write) is JsonData else write
        parts: Any = data if isinstance(data, list) else [data]
        parts = parts if data is write else write.part(parts)
        try:
            parts = field.validate_parts(parts)
        except ValidationError:
            if not field.constrained or field.kind == "sum":
                raise
            parts = self.whole(field, parts, values)  # a before-validator may put them right
        parts = self.codec.freeze(parts)
        if field.kind == "keyed":
            _check_keys(field, parts)
        return parts

    def _in_field_order(self, writes: Mapping[str, Any]) -> list[str]:
        return [*(writes.keys() - self.fields), *(name for name in self.fields if name in writes)]

    def _private(self, values: Values) -> dict[str, Any] | None:
        """Private attributes are not stored, but derived from the fields as the model does it."""
        with suppress(ValueError):  # a route may see a state that siblings have yet to complete
            if self.model.__pydantic_custom_init__:
                return self.model(**thaw(values)).__pydantic_private__
            private: dict[str, Any] | None = self._validators.model(values).__pydantic_private__
            return private
        return self.model.model_construct(**thaw(values)).__pydantic_private__


def invalid(name: str, error: Exception) -> InvalidUpdate:
    """Any error from validating a field (or, with no name, the model), as an `InvalidUpdate`."""
    if isinstance(error, ValidationError):
        named = not name or error.errors()[0]["loc"][:1] == (name,)
        return InvalidUpdate(explain(error) if named else explain(error, name))
    cause = str(error) if isinstance(error, Unstorable) else f"{type(error).__name__}: {error}"
    return InvalidUpdate(f"{name}: {cause}" if name else cause)


def _set_by(update: Update, schema: Schema) -> Values:
    """The fields that an update sets outright, which a validator of a later field may look at."""
    return {
        name: value.value if type(value) is Reset else value
        for name, value in update.items()
        if type(value) is Reset or schema.fields[name].kind in ("replace", "last")
    }


def _check_keys(field: Field, items: list[Any]) -> None:
    try:
        for item in items:
            hash(field.rule.key_of(item))
    except Exception as error:
        raise InvalidUpdate(
            f"{field.name}: an item has no usable key for {field.rule} "
            f"({type(error).__name__}: {error})"
        ) from error


def _not_a_mapping(writes: Any) -> InvalidUpdate:
    if hasattr(writes, "__await__"):
        getattr(writes, "close", lambda: None)()
        return InvalidUpdate("The node returned an awaitable. Is an `await` missing?")
    return InvalidUpdate(
        f"The node returned {a_type(writes)}. "
        "Return a mapping of the fields to write, such as {'field': value}, or None."
    )
