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
_THOUGHT = re.compile(r"\s*<(think|thinking)>.*?(</\1>\s*|\Z)", re.DOTALL)
#: Within prose, a bracket starts a list only at the start of a line, as "[1]" may cite a source.
_JSON_START = re.compile(r"""\{(?=\s*["}])|^[ \t]*\[(?=\s*[]["{\d-])""", re.MULTILINE)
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
        if thought := _THOUGHT.match(text):
            text = text[thought.end() :]
            if not text:
                raise ValueError("It has reasoning, and no answer after that.")
        if self.schema is None:
            return text
        text = _json_within(text.strip())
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


def _json_within(text: str) -> str:
    """The one JSON value in a reply. Of several, none is taken, as any may be a draft."""
    with suppress(ValidationError):
        _ANY.validate_json(text)
        return text
    text = text.rpartition("</think>")[2].strip()  # a chat template may have opened the tag
    found, end = dict[str, str](), 0
    while start := _JSON_START.search(text, end):
        begin = start.end() - 1
        try:
            value, end = json.JSONDecoder().raw_decode(text, begin)
        except (ValueError, RecursionError):  # a part of a broken value must not pass for the whole
            return text[begin:].removesuffix("```")
        found[json.dumps(value, sort_keys=True)] = text[begin:end]
    if len(found) > 1:
        raise ValueError("It holds several JSON values. Give the final one alone.")
    fenced = _FENCED.search(text)
    return next(iter(found.values()), fenced[1].strip() if fenced else text)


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
