"""Reads a model's text as the type that was asked for."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError, create_model
from pydantic_core import from_json

from flowc.errors import explain

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class Output:
    """Text, or JSON that is validated as `hint`."""

    def __init__(self, hint: Any) -> None:
        #: What the model is shown. None for text.
        self.schema: dict[str, Any] | None = None
        if hint is str:
            return
        self._adapter: TypeAdapter[Any] = TypeAdapter(hint)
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
            if self._wrapper and _is_wrapped(text):
                return self._wrapper.model_validate_json(text).value
            return self._adapter.validate_json(text)
        except ValidationError as error:
            if self._wrapper:  # a choice, which a model may give without its quotes
                with suppress(ValidationError):
                    return self._adapter.validate_python(text)
            raise ValueError(explain(error)) from None


def _is_wrapped(text: str) -> bool:
    with suppress(ValueError):
        data = from_json(text)
        return isinstance(data, dict) and data.keys() == {"value"}
    return False


_cached = lru_cache(maxsize=256)(Output)


def output_of(hint: Any) -> Output:
    try:
        hash(hint)
    except TypeError:
        return Output(hint)
    return _cached(hint)
