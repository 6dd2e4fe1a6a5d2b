"""A run's input. LangGraph stores and traces it, so it is sealed if it may hold a secret."""

from __future__ import annotations

from typing import Any

from flowc.engine import Unstorable, as_json_data, dumps, holds_secret, unpack
from flowc_langgraph.runtime.calls import TICKET, GraphCall
from flowc_langgraph.runtime.program import Program

_SEALED = "flowc:sealed"


def hidden_input(input: Any, program: Program, call: GraphCall, *, is_stored: bool) -> Any:
    """Text for a secret field is plain until it is validated, so the state's model decides."""
    codec = program.graph.schema.codec
    if not codec.classes.include_secrets:
        return input
    try:
        text = dumps(codec.encode(input))
    except Unstorable:  # nor could LangGraph store it
        return input
    is_open = isinstance(input, dict) and not any(map(program.graph.schema.may_take_secret, input))
    if is_open and not holds_secret(text):
        return input
    return {_SEALED: program.sealer.seal(text)} if is_stored else call.ticket_for(input)


def read_input(stored: Any, program: Program, call: GraphCall) -> Any:
    if isinstance(stored, dict) and stored.keys() == {_SEALED}:
        stored = program.graph.schema.codec.decode(unpack(stored[_SEALED], program.sealer))
    elif isinstance(stored, dict) and stored.keys() == {TICKET}:
        stored = call.given.get(stored[TICKET], stored)
    return as_json_data(stored, may_be_python=True)
