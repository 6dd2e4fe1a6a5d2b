"""A flow's inputs and outputs as the JSON schemas that ADK shows to models and clients."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue


class _Lenient(GenerateJsonSchema):
    """A state may hold what JSON cannot describe, and its workflow must still load."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}


def json_schema(model: type[BaseModel], mode: JsonSchemaMode) -> dict[str, Any]:
    """Not the model itself, with which ADK would validate values again, and quote secrets."""
    by_alias = mode == "validation"  # an output has each field under its own name
    return model.model_json_schema(by_alias=by_alias, schema_generator=_Lenient, mode=mode)
