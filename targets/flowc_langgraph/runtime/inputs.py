"""A run's input. LangGraph stores and traces it, so it is sealed if it may hold a secret."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

from langgraph.types import Overwrite

from flowc.engine import Reset, Unstorable, as_json_data, dumps, holds_secret, unpack
from flowc_langgraph.runtime.calls import TICKET, GraphCall
from flowc_langgraph.runtime.messages import merged_by_id, taken
from flowc_langgraph.runtime.program import Program
from flowc_langgraph.runtime.state_view import StateView

_SEALED, _OVERWRITE = "flowc:sealed", "__overwrite__"


def may_hold_secret(input: Any, program: Program) -> bool:
    """Text for a secret field is plain until it is validated, so the state's model decides."""
    schema = program.graph.schema
    if input is None or not schema.codec.classes.include_secrets:
        return False
    try:
        text = dumps(schema.codec.encode(input))
    except Unstorable:  # nor could LangGraph store it
        return False
    is_open = isinstance(input, dict) and not any(map(schema.may_take_secret, input))
    return not is_open or holds_secret(text)


def sealed_input(input: Any, program: Program) -> dict[str, str]:
    return {_SEALED: program.sealer.seal(dumps(program.graph.schema.codec.encode(input)))}


def _is_overwrite(write: Any) -> bool:
    return isinstance(write, Mapping) and write.keys() == {_OVERWRITE}


def _with_resets(writes: Any) -> Any:
    if not (isinstance(writes, Mapping) and any(map(_is_overwrite, writes.values()))):
        return writes
    return {k: Reset(w[_OVERWRITE]) if _is_overwrite(w) else w for k, w in writes.items()}


def with_messages(given: Any, program: Program) -> Any:
    """An input or an update, with its chat messages in flowc's form, and `Overwrite` as JSON."""
    if isinstance(given, Mapping) and Overwrite in map(type, given.values()):
        given = {k: {_OVERWRITE: w.value} if type(w) is Overwrite else w for k, w in given.items()}
    if not isinstance(given, Mapping) or program.message_fields.isdisjoint(given):
        return given
    writes = dict(given)
    for name in program.message_fields & writes.keys():
        field, write = program.graph.schema.fields[name], writes[name]
        if type(write) is Reset:
            writes[name] = Reset(taken(name, write.value, field.element))
        elif _is_overwrite(write):
            writes[name] = {_OVERWRITE: taken(name, write[_OVERWRITE], field.element)}
        elif write is not None:
            writes[name] = taken(name, write, field.element)
    return writes


def onto_thread(writes: Any, program: Program, thread: StateView, kept: Container[str]) -> Any:
    """After `with_messages`: those that a `kept` field has already are not added again."""
    writes = _with_resets(writes)
    if not isinstance(writes, Mapping) or program.message_fields.isdisjoint(writes):
        return writes
    writes = dict(writes)
    for name in program.message_fields & writes.keys():
        if isinstance(writes[name], list):
            adds = name in kept and program.graph.merges[name].kind == "append"
            stored = (adds and thread.with_drafts(name)) or []
            shown = thread.shown_with_drafts(name) if stored else []
            writes[name] = merged_by_id(writes[name], stored, shown)
    return writes


def read_input(stored: Any, program: Program, call: GraphCall, thread: StateView) -> Any:
    if isinstance(stored, dict) and stored.keys() == {_SEALED}:
        stored = program.graph.schema.codec.decode(unpack(stored[_SEALED], program.sealer))
    elif isinstance(stored, dict) and stored.keys() == {TICKET}:
        stored = call.given.get(stored[TICKET], stored)
    stored = onto_thread(stored, program, thread, program.graph.remember)
    return as_json_data(stored, may_be_python=True)
