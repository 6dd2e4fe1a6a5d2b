"""A run's input. LangGraph stores and traces it, so it is sealed if it may hold a secret."""

from __future__ import annotations

from typing import Any

from flowc.engine import Unstorable, as_json_data, dumps, holds_secret, unpack
from flowc_langgraph.runtime.program import Program

_SEALED = "flowc:sealed"


def sealed_input(input: Any, program: Program) -> Any:
    """Text for a secret field is plain until it is validated, so the state's model decides."""
    codec = program.graph.schema.codec
    if not codec.classes.include_secrets:
        return input
    try:
        text = dumps(codec.encode(input))
    except Unstorable:  # nor could LangGraph store it
        return input
    is_open = isinstance(input, dict) and not any(map(program.graph.schema.may_take_secret, input))
    return input if is_open and not holds_secret(text) else {_SEALED: program.sealer.seal(text)}


def read_input(stored: Any, program: Program) -> Any:
    if isinstance(stored, dict) and stored.keys() == {_SEALED}:
        stored = program.graph.schema.codec.decode(unpack(stored[_SEALED], program.sealer))
    return as_json_data(stored, may_be_python=True)
