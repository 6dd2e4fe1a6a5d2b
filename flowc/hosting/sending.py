"""Inputs and replies as an engine's client sends them: JSON, whose numbers are floats.

A number that a `Decimal` is to take goes as text, so that it keeps its digits and its zeros.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Union, get_args, get_origin

from flowc.errors import FlowcError
from flowc.ir.graph import FlowGraph
from flowc.kernel.journal import Journal
from flowc.requests import Reply, reply_to_dict
from flowc.state.annotations import alternatives
from flowc.state.codec import Json
from flowc.state.hints import load_hint
from flowc.state.json_data import JsonData, ready_for

_DEEPEST = 200


class Inexpressible(FlowcError):
    """The engine's own client has no way to ask for this. The message says why."""


def input_as_sent(input: Any, graph: FlowGraph) -> Json:
    data = input.data if isinstance(input, JsonData) else input
    if type(data) is not dict or not all(type(key) is str for key in data):
        return _as_sent(input, graph.state, "input") or {}
    sent = {}
    for key, value in data.items():
        name = graph.schema.input_names.get(key, "")
        hint: Any = graph.schema.fields[name].annotation if name else Any
        if name in graph.remember:  # one item may be given for a list that it is merged onto
            lists = [kind for kind in alternatives(hint) if get_origin(kind) is list]
            hint = Union[(hint, *(get_args(kind)[0] for kind in lists))]
        sent[key] = _as_sent(value if data is input else input.part(value), hint, f"input.{key}")
    return sent


def reply_as_sent(reply: Reply, id: str, journal: Journal, graph: FlowGraph) -> Json:
    """The request with this id says what type its answer or edit has."""
    sent, codec = reply_to_dict(reply), graph.schema.codec
    stored = journal.get(id).get("request", {})  # the engine refuses an id that has none
    kind = stored.get("fields", {}).get("kind")
    is_known = bool(stored.get("whole"))
    if "value" in sent:
        hint = load_hint(stored["expects"], codec) if kind == "input" else Any
        return {"value": _as_sent(sent["value"], hint, "answer", is_known=is_known)}
    if "edit" not in sent:
        return sent
    hints: Mapping[str, Any] = {}
    if kind == "tool":
        hints = {k: load_hint(v, codec) for k, v in stored["expects"]["parameters"].items()}
    elif kind == "node":
        named = {"class": stored["expects"]["model"], "args": []}
        model = load_hint(named, codec) if stored["expects"]["frame"] else graph.state
        is_known = model is not Any
        hints = {k: info.annotation for k, info in getattr(model, "model_fields", {}).items()}
    edit = {
        name: _as_sent(value, hints.get(name, Any), f"edit.{name}", is_known=is_known)
        for name, value in sent["edit"].items()
    }
    return sent | {"edit": edit}


def _as_sent(value: Any, hint: Any, place: str, *, is_known: bool = True) -> Json:
    """`is_known` is false if `hint` may lack a part of the type that the value will be given."""
    is_json = isinstance(value, JsonData)
    data = value.data if is_json else value
    ready = ready_for(hint, JsonData(_checked(data, place)))

    def sent(given: Any, ready: Any, place: str) -> Json:
        if type(given) is dict:
            return {key: sent(item, ready[key], f"{place}.{key}") for key, item in given.items()}
        if type(given) is list:
            return [sent(item, ready[i], f"{place}[{i}]") for i, item in enumerate(given)]
        if type(given) is Decimal:
            given = ready
            if type(given) is float and not (is_json and is_known):
                fix = "Give it as text or as a float"
                raise _refusal(place, "a Decimal where none is declared", fix)
        if type(given) is float and not math.isfinite(given):
            raise _refusal(place, "not a finite number", "Give it as text")
        return given

    return sent(data, ready, place)


def _checked(data: Any, place: str, depth: int = 0) -> Any:
    """The data with no values but its decimals, as the rest is sent as it is."""
    if depth > _DEEPEST:
        raise _refusal(f"{place[:40]}...", "nested too deeply", "Flatten it")
    if type(data) is dict and all(type(key) is str for key in data):
        return {key: _checked(item, f"{place}.{key}", depth + 1) for key, item in data.items()}
    if type(data) is list:
        return [_checked(item, f"{place}[{i}]", depth + 1) for i, item in enumerate(data)]
    if type(data) is dict:
        raise _refusal(place, "a dict with a key that is not text", "Give its keys as text")
    if type(data) not in (str, int, float, Decimal, bool, type(None)):
        fix = "Give it as text, a number, a list or a dict"
        raise _refusal(place, f"a Python {type(data).__name__}", fix)
    return data if type(data) is Decimal else None


def _refusal(place: str, what: str, fix: str) -> Inexpressible:
    """It names the value's place and not its content, which may be a secret."""
    return Inexpressible(f"A client sends JSON, and `{place}` is {what}. {fix}.")
