"""Reads a model's text as the type that was asked for."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError, create_model

from flowc.errors import explain
from flowc.state.json_data import JsonData, read_number, validated

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_ANY = TypeAdapter[Any](Any, config=ConfigDict(defer_build=True))


class Output:
    """Text, or JSON that is validated as `hint`."""

    def __init__(self, hint: Any) -> None:
        #: What the model is shown. None for text.
        self.schema: dict[str, Any] | None = None
        if hint is str:
            return
        self._hint, self._adapter = hint, TypeAdapter[Any](hint)
        self.schema = self._adapter.json_schema()
        # Servers want an object with properties at the top, so anything else goes inside one.
        self._wrapper: Any = None
        if "properties" not in self.schema:
            self._wrapper = create_model("Reply", value=(hint, ...))
            self.schema = self._wrapper.model_json_schema()

    def read(self, text: str) -> Any:
        """Raises `ValueError`, in words that the model can act on."""
        if self.schema is None:
            return text
        text = text.strip()
        if not text.startswith(("{", "[", '"')) and (fenced := _FENCED.search(text)):
            text = fenced[1]
        try:
            data = _parsed(text)
            if self._wrapper and isinstance(data.data, dict) and data.data.keys() == {"value"}:
                return validated(self._wrapper.__pydantic_validator__, self._wrapper, data).value
            return validated(self._adapter, self._hint, data)
        except ValidationError as error:
            if self._wrapper:  # a choice, which a model may give without its quotes
                with suppress(ValidationError):
                    return self._adapter.validate_python(text)
            raise ValueError(explain(error)) from None


def _parsed(text: str) -> JsonData:
    _ANY.validate_json(text)  # whose errors the model is shown, and which bounds the nesting
    return JsonData(json.loads(text, parse_float=read_number))


_cached = lru_cache(maxsize=256)(Output)


def output_of(hint: Any) -> Output:
    try:
        hash(hint)
    except TypeError:
        return Output(hint)
    return _cached(hint)
