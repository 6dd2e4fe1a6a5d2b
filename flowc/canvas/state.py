"""A canvas's state: a field for each of its inputs, what its nodes gave, and its outputs."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable
from functools import lru_cache, partial
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, create_model
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import PydanticCustomError

from flowc.canvas.masking import Vault, is_secret_name
from flowc.canvas.schemas import (
    MAX_DEPTH,
    Schema,
    conform,
    default_of,
    is_too_deep,
    properties,
    required,
    summary,
)
from flowc.ir.validation import is_name
from flowc.state.merge import Merge

_SCALARS = {"string": str, "date-time": str, "integer": int, "boolean": bool}


def add_outputs(current: dict[str, Any], write: dict[str, Any]) -> dict[str, Any]:
    """If several End nodes run, the result has the outputs of them all."""
    return {**current, **write}


class Iteration(BaseModel):
    """One pass through a loop's body."""

    model_config = ConfigDict(protected_namespaces=())

    #: For each node that has run: its `id`, its `outputs` and, for a condition, its `branch`.
    canvas_nodes: Annotated[list[Any], Merge.append, SkipJsonSchema()] = []


class CanvasState(Iteration):
    canvas_outputs: Annotated[dict[str, Any], Merge.by(add_outputs), SkipJsonSchema()] = {}


def identifiers(texts: Iterable[str], taken: Collection[str] = ()) -> dict[str, str]:
    """A distinct identifier for each text: the text itself, wherever that will do."""
    texts = list(texts)
    names = {t: t for t in texts if is_name(t) and t[0] != "_" and t not in taken}
    used = {*names, *taken}
    for text in texts:
        if text not in names:
            name = re.sub(r"\W", "_", text, flags=re.ASCII)
            stem = name = name if name[:1].isalpha() else f"n_{name}"
            count = len(used)
            while name in used:
                name, count = f"{stem}_{count}", count + 1
            used.add(names.setdefault(text, name))
    return names


def state_model(schema: Schema, names: Iterable[str], secret: Iterable[str]) -> type[CanvasState]:
    """The model for a start node's schema. Those of `names` that it lacks take any value."""
    inputs = dict(properties(schema))
    inputs |= {name: {} for name in sorted(names) if name not in inputs}
    return _model(json.dumps([inputs, required(schema), sorted(secret)]))


def input_fields(model: type[BaseModel]) -> dict[str, str]:
    """The field that holds each input."""
    return {
        info.validation_alias: name
        for name, info in model.model_fields.items()
        if isinstance(info.validation_alias, str)
    }


@lru_cache(maxsize=512)
def _model(description: str) -> type[CanvasState]:
    inputs, needed, secret = json.loads(description)
    fields: dict[str, Any] = {}
    for name, field in identifiers(inputs, _RESERVED).items():
        schema, hidden = inputs[name], name in secret or is_secret_name(name)
        optional = name not in needed or default_of(schema) is not None
        hint: Any = Any if hidden else _SCALARS.get(schema.get("type"), Any)
        # An input that is left out starts as None, for which `_accept` gives its default.
        absent: Any = (
            {"default_factory": lambda: None, "validate_default": True} if optional else {}
        )
        fields[field] = Annotated[
            hint | None if optional and hint is not Any else hint,
            Field(validation_alias=name, **absent),
            BeforeValidator(partial(_accept, name, schema, optional, hidden)),
            WithJsonSchema(_json_schema(schema, hidden)),
        ]
    return create_model("Canvas", __base__=CanvasState, **fields)


_RESERVED = frozenset({*dir(CanvasState), *CanvasState.model_fields, "Config"})


def _accept(name: str, schema: Schema, optional: bool, secret: bool, value: Any) -> Any:
    vault = Vault()
    faults = [f"{name} is nested over {MAX_DEPTH} deep"] if is_too_deep(value) else []
    if not faults:
        value = vault.conceal(conform(vault.reveal(value), schema, name, faults), secret=secret)
    if value is None and not optional:
        faults.append(f"{name} is required")
    if faults:
        text = summary(faults)
        # The error's location names the input already.
        context = {"faults": text, "brief": text.removeprefix(f"{name} ")}
        raise PydanticCustomError("canvas_input", "{brief}", context)
    return value


def _json_schema(schema: Schema, secret: bool) -> dict[str, Any]:
    """Enough for a form or an OpenAPI page to ask for the input."""
    shown = {
        key: schema[key] for key in ("type", "enum", "title", "description") if schema.get(key)
    }
    if shown.get("type") == "map":
        shown["type"] = "object"
    elif shown.get("type") == "date-time":
        shown |= {"type": "string", "format": "date-time"}
    if (
        not secret
        and (default := default_of(schema)) is not None
        and Vault().conceal(default) == default
    ):
        shown["default"] = default
    return shown
