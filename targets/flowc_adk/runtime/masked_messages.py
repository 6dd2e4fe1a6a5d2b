"""A user's message that may hold a secret, as the app's own plugins get it."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from google.genai import types

from flowc.engine import MASK, FlowGraph, InputError
from flowc_adk.runtime.contents import text_of
from flowc_adk.runtime.inputs import (
    Input,
    chat_history,
    is_marked,
    looks_like_fields,
    may_show_secret,
    parsed_fields,
)
from flowc_adk.runtime.session_state import CallerState


class _MaskedPart(NamedTuple):
    shown: types.Part
    original: types.Part
    #: The values of the fields that are masked.
    secrets: dict[str, Any] = {}


class MaskedMessage:
    def __init__(self, parts: Sequence[_MaskedPart]) -> None:
        self._parts = parts

    @classmethod
    def of_replies(
        cls, message: types.Content, private: Collection[types.FunctionResponse]
    ) -> MaskedMessage:
        def masked(part: types.Part) -> types.Part:
            if not (reply := part.function_response) or reply not in private:
                return part
            shown = reply.model_copy(update={"response": {"result": MASK}})
            return types.Part(function_response=shown)

        return cls([_MaskedPart(masked(part), part) for part in message.parts or ()])

    @classmethod
    def of_input(cls, message: types.Content, graph: FlowGraph) -> MaskedMessage:
        parts = list(message.parts or ())
        typed = [part for part in parts if part.text and not is_marked(part)]
        if not looks_like_fields(text := text_of(typed)) or _is_chat_text(graph, text):
            typed = []
        elif len(typed) > 1:  # one object may span them
            parts = [part for part in parts if part not in typed]
            parts += (typed := [types.Part(text=text)])
        return cls(
            [
                _masked_fields(graph, p) if is_marked(p) or p in typed else _MaskedPart(p, p)
                for p in parts
            ]
        )

    def shown(self) -> types.Content:
        """A copy, as a plugin may change it in place."""
        parts = [each.shown.model_copy(deep=True) for each in self._parts]
        return types.Content(role="user", parts=parts)

    def restore(self, changed: types.Content) -> types.Content:
        """What the plugins have made of it, with the real values wherever they have left a mask."""
        unused, parts = list(self._parts), []
        for part in changed.parts or ():
            if same := next((each for each in unused if each.shown == part), None):
                unused.remove(same)
            parts.append(same.original if same else self._with_secrets(part))
        return types.Content(role="user", parts=parts)

    def _with_secrets(self, part: types.Part) -> types.Part:
        secrets = {key: value for each in self._parts for key, value in each.secrets.items()}
        with suppress(InputError):
            fields = parsed_fields(part.text or "")
            if left := {key: secrets[key] for key in secrets if fields.get(key) == MASK}:
                return _with_fields(part, fields | left)
        return part


def _is_chat_text(graph: FlowGraph, text: str) -> bool:
    """Whether the flow takes it as text, though it looks like JSON. A guard must see all of it."""
    if chat_history(graph):
        return not may_show_secret(graph, text)
    with suppress(InputError):
        return text in Input(graph, CallerState(), {}).read(text).data.values()
    return False


def _masked_fields(graph: FlowGraph, part: types.Part) -> _MaskedPart:
    try:
        fields = parsed_fields(part.text or "")
    except InputError:
        return _MaskedPart(part.model_copy(update={"text": MASK}), part)
    secrets = {key: value for key, value in fields.items() if graph.schema.may_take_secret(key)}
    shown = _with_fields(part, fields | dict.fromkeys(secrets, MASK)) if secrets else part
    return _MaskedPart(shown, part, secrets)


def _with_fields(part: types.Part, fields: dict[str, Any]) -> types.Part:
    text = json.dumps(fields, ensure_ascii=False, default=_exactly)
    return part.model_copy(update={"text": text})


def _exactly(number: Decimal) -> float | str:
    """As text, if a float would lose digits."""
    return float(number) if Decimal(repr(float(number))) == number else str(number)
