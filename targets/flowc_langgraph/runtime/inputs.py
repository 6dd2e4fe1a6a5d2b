"""A run's input. LangGraph stores and traces it, so it is sealed if it may hold a secret."""

from __future__ import annotations

from typing import Any

from flowc.engine import Unstorable, as_json_data, dumps, holds_secret, unpack
from flowc_langgraph.runtime.calls import TICKET, GraphCall
from flowc_langgraph.runtime.program import Program

_SEALED = "flowc:sealed"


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


def read_input(stored: Any, program: Program, call: GraphCall) -> Any:
    if isinstance(stored, dict) and stored.keys() == {_SEALED}:
        stored = program.graph.schema.codec.decode(unpack(stored[_SEALED], program.sealer))
    elif isinstance(stored, dict) and stored.keys() == {TICKET}:
        stored = call.given.get(stored[TICKET], stored)
    return as_json_data(stored, may_be_python=True)
