"""The current values of one run's fields, and the merging of a superstep's writes into them."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from flowc.errors import (
    InputError,
    InvalidUpdate,
    MergeConflict,
    Unstorable,
    a_type,
    did_you_mean,
    explain,
)
from flowc.state.codec import Json
from flowc.state.frozen import frozen_list
from flowc.state.json_data import JsonData, ready_for, validated
from flowc.state.merge import Reset
from flowc.state.schema import Field, Schema, Update, Values, invalid


class Patch:
    """What a merge did to a list: its length before, and the items that it overwrote."""

    __slots__ = ("length", "replaced")

    def __init__(self, length: int) -> None:
        self.length = length
        self.replaced: dict[int, Any] = {}

    def reverted(self, items: list[Any]) -> list[Any]:
        return frozen_list(self.replaced.get(i, items[i]) for i in range(self.length))


#: For each field that a merge changed, its earlier value or a `Patch`.
Changes = dict[str, Any]
#: Each writer's name with its update, in merge order.
Updates = Sequence[tuple[str, Update]]


def _references(values: Values, name: str) -> int:
    return sys.getrefcount(values[name])


_UNSHARED = _references({"": []}, "")


class State:
    """Frozen field values. Nodes see them through `view`, an instance of the user's model."""

    __slots__ = ("_positions", "_view", "schema", "values")

    def __init__(self, schema: Schema, values: Values) -> None:
        self.schema = schema
        self.values = values
        self._view: Any = None
        self._positions: dict[str, dict[Any, int]] = {}  # of each key, in keyed fields

    @classmethod
    def begin(cls, schema: Schema, input: Any, remembered: Values | None = None) -> State:
        """A run's first state. Input sets fields, or merges onto those in `remembered`."""
        source = input if type(input) is JsonData else None
        given = _given(schema, source.data if source else input)
        kept = cls._carried_on(schema, remembered, given, source) if remembered else {}
        fields, validator = schema.model.model_fields, schema.model.__pydantic_validator__
        needed = {k: v for k, v in kept.items() if schema.spans_fields or fields[k].is_required()}
        try:
            if isinstance(input, schema.model) and not kept and schema.inputs == schema.fields:
                model = input
            elif source is None:
                model = validator.validate_python(given | needed if needed else given, by_name=True)
            elif needed:  # JSON beside Python values: lax mode takes all that either mode does
                given = ready_for(schema.model, source.part(given)) | needed
                model = validator.validate_python(given, by_name=True, strict=False)
            else:
                model = validated(validator, schema.model, source.part(given), by_name=True)
        except ValidationError as error:
            raise InputError(f"Invalid input: {explain(error)}") from None
        # What is remembered stays as it is, even if a validator would change it once more.
        values, held, freeze = {}, model.__dict__ | kept, schema.codec.freeze
        for name in schema.fields:
            try:
                values[name] = freeze(held[name])
            except Unstorable as error:
                raise InputError(f"Invalid input: {name}: {error}") from None
        return cls(schema, values)

    @classmethod
    def _carried_on(
        cls, schema: Schema, remembered: Values, given: dict[str, Any], source: JsonData | None
    ) -> Values:
        """The remembered fields with their input merged on, which is taken out of `given`."""
        names = schema.input_names
        onto = {names[key]: given.pop(key) for key in list(given) if names[key] in remembered}
        onto = {name: source.part(data) for name, data in onto.items()} if source else onto
        return cls.merged_onto(schema, remembered, onto)

    @classmethod
    def merged_onto(cls, schema: Schema, some: Values, writes: Mapping[str, Any]) -> Values:
        """`some` fields after the writes, each checked by itself. Raises `InputError`."""
        past = cls(schema, dict(schema.codec.freeze(some)))
        changes: Changes = {}
        try:
            updates = [("input", schema.check(writes, past.values))]
            for field in past._combine(updates, changes):
                past._check(field, changes, updates, True)
        except InvalidUpdate as error:
            raise InputError(f"Invalid input: {error}") from None
        return past.values

    @classmethod
    def decode(cls, schema: Schema, stored: Mapping[str, Json]) -> State:
        codec = schema.codec
        return cls(
            schema, {name: codec.freeze(codec.decode(stored[name])) for name in schema.fields}
        )

    @property
    def view(self) -> Any:
        if self._view is None:
            self._view = self.schema.instance(self.values)
        return self._view

    def fork(self) -> State:
        fork = State(self.schema, dict(self.values))
        for name, positions in self._positions.items():
            fork._positions[name] = dict(positions)
        return fork

    def merge(self, updates: Updates, *, enforce: bool = True) -> Changes:
        """Merges checked updates in order, all or none. Raises `InvalidUpdate`.

        Without `enforce`, a broken constraint passes: other writes are still to come.
        """
        self._view = None
        changes: Changes = {}
        try:
            for field in self._combine(updates, changes):
                self._check(field, changes, updates, enforce)
            if self.schema.spans_fields and changes:
                self._check(None, changes, updates, enforce)
        except BaseException:
            self.undo(changes)
            raise
        return changes

    def undo(self, changes: Changes) -> None:
        self._view = None
        self._positions.clear()
        for name, before in changes.items():
            self.values[name] = (
                before.reverted(self.values[name]) if type(before) is Patch else before
            )

    def delta(self, changes: Changes | None = None, encode: Any = None) -> dict[str, Json]:
        """The latest merge's `changes` (by default, every field) as JSON, for `apply_delta`."""
        encode, delta = encode or self.schema.codec.encode, {}
        for name, before in (dict.fromkeys(self.values) if changes is None else changes).items():
            value = self.values[name]
            if type(before) is not Patch:
                delta[name] = {"set": encode(value)}
                continue
            delta[name] = {"add": encode(value[before.length :])}
            if before.replaced:
                delta[name]["put"] = [[index, encode(value[index])] for index in before.replaced]
        return delta

    def apply(self, delta: Mapping[str, Json]) -> None:
        """Takes on another process's `delta`. No rule or validator runs again."""
        codec, values = self.schema.codec, self.values
        self._view = None
        for name, change in delta.items():
            self._positions.pop(name, None)
            parts = {key: codec.freeze(codec.decode(part)) for key, part in change.items()}
            if "set" in parts:
                values[name] = parts["set"]
            else:
                grown = {name: list(values[name])}
                apply_delta(grown, {name: parts})
                values[name] = frozen_list(grown[name])

    def _combine(self, updates: Updates, changes: Changes) -> list[Field]:
        """Applies each field's rule, and returns the fields whose merged value needs a check."""
        values, fields = self.values, self.schema.fields
        resetters: dict[str, str] = {}
        for node, update in updates:
            for name, value in update.items():
                if type(value) is Reset:
                    if name in resetters:
                        raise _conflict(
                            name, resetters[name], node, "reset", "Let one node reset it."
                        )
                    resetters[name] = node
                    self._set(name, value.value, changes)
        writers: dict[str, str] = {}
        unchecked = []
        for node, update in updates:
            for name, value in update.items():
                if type(value) is Reset:
                    continue
                field = fields[name]
                kind = field.kind
                if kind == "replace" or kind == "last":
                    if kind == "replace" and name in writers:
                        fix = "Give the field a merge rule, such as Merge.last or Merge.append."
                        raise _conflict(name, writers[name], node, "wrote", fix)
                    changes.setdefault(name, values[name])
                    values[name] = value
                else:
                    try:
                        self._accumulate(field, value, changes)
                    except Exception as error:
                        raise InvalidUpdate(str(invalid(name, error)), [node]) from error
                    if (field.constrained or kind == "by") and name not in writers:
                        unchecked.append(field)
                writers[name] = node
        return unchecked

    def _accumulate(self, field: Field, write: Any, changes: Changes) -> None:
        name, values = field.name, self.values
        if field.kind == "by":
            # It is validated and frozen after the field's last write.
            self._set(name, field.rule.argument(values[name], write), changes)
            return
        if field.kind == "sum":
            changes.setdefault(name, values[name])
            for part in write:
                values[name] += part
            return
        if values[name] is None:
            self._set(name, frozen_list(()), changes)
        elif _references(values, name) != _UNSHARED:
            # A list grows in place only while nobody else can see it, so that no copy is needed.
            values[name] = frozen_list(values[name])
        items = values[name]
        if name not in changes:
            changes[name] = Patch(len(items))
        if field.kind == "append":
            list.extend(items, write)
            return
        key_of, patch = field.rule.key_of, changes[name]
        if name not in self._positions:
            self._positions[name] = {key_of(items[i]): i for i in reversed(range(len(items)))}
        for item in write:
            position = self._positions[name].setdefault(key_of(item), len(items))
            if type(patch) is Patch and position < patch.length:
                patch.replaced.setdefault(position, items[position])
            list.__setitem__(items, slice(position, position + 1), [item])

    def _check(
        self, field: Field | None, changes: Changes, updates: Updates, enforce: bool
    ) -> None:
        """Holds a merged field, or with no field the whole state, to the model's rules."""
        name = field.name if field else ""
        try:
            if field is None:
                corrected = self.schema.check_together(self.values, changes)
            else:
                merged, value = field.kind != "by", self.values[name]
                corrected = {name: self.schema.whole(field, value, self.values, merged=merged)}
        except Exception as error:
            if not enforce:
                return
            nodes = [node for node, update in updates if (name in update if name else update)]
            raise InvalidUpdate(f"After merging, {invalid(name, error)}", nodes) from None
        for name, value in corrected.items():
            if type(changes.get(name)) is not Patch or value != self.values[name]:
                self._set(name, value, changes)

    def _set(self, name: str, value: Any, changes: Changes) -> None:
        before = changes.setdefault(name, self.values[name])
        if type(before) is Patch:
            changes[name] = before.reverted(self.values[name])
        self.values[name] = value
        self._positions.pop(name, None)


def apply_delta(stored: dict[str, Json], delta: Mapping[str, Json]) -> None:
    """Brings stored values up to date, in place. It needs neither the flow nor its classes."""
    for name, change in delta.items():
        if "set" in change:
            value = change["set"]
            stored[name] = list(value) if type(value) is list else value
            continue
        for index, item in change.get("put", ()):
            stored[name][index] = item
        stored[name].extend(change["add"])


def _given(schema: Schema, input: Any) -> dict[str, Any]:
    if isinstance(input, BaseModel):
        fields, given = input.__class__.model_fields, input.model_fields_set
        # A value from a default factory cannot be told from one that was changed in place.
        known = {k: v for k, v in fields.items() if k in schema.inputs or not v.default_factory}
        input = {k: v for k, v in input if k in given or (k in known and v != known[k].default)}
    elif input is None:
        input = {}
    elif type(input) is not dict and not isinstance(input, Mapping):
        raise InputError(
            f"The input is {a_type(input)}. "
            f"Give a mapping of {schema.model.__name__}'s fields, such as {{'field': value}}."
        )
    for key in input:
        if key not in schema.input_names:
            fix = did_you_mean(key, schema.inputs)
            raise InputError(f"Invalid input: {schema.model.__name__} has no field {key!r}. {fix}")
        if schema.input_names[key] not in schema.inputs:
            raise InputError(
                f"Invalid input: {key!r} is not an input of this flow, which takes "
                f"{', '.join(schema.inputs) or 'none'}. Leave it out, or add it to inputs=."
            )
    return dict(input)


def _conflict(field: str, first: str, second: str, verb: str, fix: str) -> MergeConflict:
    who = f"Two items of {first!r}" if first == second else f"{first!r} and {second!r}"
    return MergeConflict(f"{who} both {verb} {field!r} in one superstep. {fix}", [first, second])
