"""The fix for errors that people often meet in a node, whose own message does not give it."""

from __future__ import annotations

import re

from flowc.errors import did_you_mean
from flowc.state.schema import Schema


def advice(error: BaseException, schema: Schema) -> str:
    """A sentence to add to the error's message, or nothing."""
    if not isinstance(error, TypeError | AttributeError):
        return ""
    text, state = str(error), f"{schema.model.__name__!r} object"
    missing = re.fullmatch(rf"{re.escape(state)} has no attribute '(\w+)'", text)
    if text == f"{state} is not subscriptable" or (missing and missing[1] == "get"):
        return ". The state is a model: write state.field."
    if missing:
        return f". {did_you_mean(missing[1], schema.fields)}"
    if text.startswith("Context.call() takes"):
        return ". Give a tool's arguments by name: ctx.call(tool, name=value)."
    if "'coroutine'" in text and "await" not in text:
        return ". Is an `await` missing?"
    return ""
