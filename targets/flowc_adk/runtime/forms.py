"""The form that `adk web` draws for a request, and the reply that the form stands for.

ADK checks each stored reply against its request's schema on every resume, so one wrong reply would
fail them all. A form's schema therefore takes any object: nothing is required, and each type is
inside `anyOf`, where only the page looks. `AdmitReplies` makes every reply an object.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from google.adk import Context
from google.adk.agents import InvocationContext
from google.adk.plugins import BasePlugin
from google.genai import types

from flowc.engine import InputError, Request, ResumeError, parse_json, read_number
from flowc_adk.runtime import compat
from flowc_adk.runtime.contents import as_text
from flowc_adk.runtime.refusals import with_status

Schema = Mapping[str, Any]
#: A second key beside `result` keeps ADK from unwrapping what a person has typed.
_TYPED = "flowc:typed"
#: How the names of a form's boxes begin, if the answer is an object.
_PART = "value."
#: The keys of ADK's `ToolConfirmation`. Its payload never changes a call's arguments.
_CONFIRMATION = {"confirmed", "payload", "hint"}
_HAS_PLUGIN = "flowc_admits_replies"
#: The page would round 1.5 down in a box for integers.
_BOXES = {"boolean": "boolean", "integer": "number", "number": "number"}


class AdmitReplies(BasePlugin):
    def __init__(self) -> None:
        super().__init__(name="flowc_admit_replies")

    async def on_user_message_callback(
        self, *, invocation_context: InvocationContext, user_message: types.Content
    ) -> types.Content | None:
        if any(part.function_call for part in user_message.parts or ()):
            why = "A message cannot hold a function call. Answer with a function response."
            return compat.refusing(with_status(InputError(why)))
        # In place, as ADK would skip the app's other plugins if this returned a message.
        for reply in (part.function_response for part in user_message.parts or ()):
            if reply and reply.name == compat.REQUEST_INPUT:
                given = reply.response or {}
                reply.response = given | {_TYPED: True} if given.keys() == {"result"} else given
        return None

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        compat.invocation_scratch(Context(invocation_context))[_HAS_PLUGIN] = True


def are_safe(ctx: Context) -> bool:
    """Whether requests can have forms, which needs the app's plugin."""
    return _HAS_PLUGIN in compat.invocation_scratch(ctx)


def form_of(request: Request) -> dict[str, Any]:
    root = request.schema or {}
    if request.kind != "input":
        what = "arguments" if request.kind == "tool" else "fields"
        boxes = {
            "approve": _box("Approve", {"type": "boolean"}),
            "reason": _box("Reason", {"description": "If you do not approve."}),
            "edit": _box("Edit", {"description": f"A JSON object of {what} to change."}),
        }
    elif parts := _resolved(root, root).get("properties"):
        boxes = {_PART + name: _box(name, _resolved(part, root)) for name, part in parts.items()}
    else:
        boxes = {"value": _box("Answer", _resolved(root, root))}
    return {"type": "object", "properties": boxes}


def read_form(response: Any, schema: Schema | None) -> Any:
    """A form's values as the reply that they mean. Any other stays. Raises `ResumeError`."""
    if not (isinstance(response, dict) and response):
        return response
    if _TYPED in response:
        return {key: value for key, value in response.items() if key != _TYPED}
    if isinstance(response.get("confirmed"), bool) and response.keys() <= _CONFIRMATION:
        return {"approve": response["confirmed"]}
    root = schema or {}
    if response.keys() == {"approve", "reason", "edit"}:
        filled = {key: value for key, value in response.items() if value is not None}
        if filled.get("approve") is True:
            filled.pop("reason", None)
        try:
            return filled | {"edit": _parsed(filled["edit"])} if "edit" in filled else filled
        except InputError as error:
            raise ResumeError(str(error)) from None
    if response.keys() == {"value"}:
        return {"value": as_meant(response["value"], root, root)}
    if all(key.startswith(_PART) for key in response):
        parts = _resolved(root, root).get("properties", {})
        given = {k.removeprefix(_PART): value for k, value in response.items() if value is not None}
        return {"value": {k: as_meant(v, parts.get(k, {}), root) for k, v in given.items()}}
    return response


def _box(title: str, schema: Schema) -> dict[str, Any]:
    hints = [schema.get("description")]
    if choices := schema.get("enum"):
        hints.append(f"One of: {', '.join(map(as_text, choices))}.")
    if _is_typed_as_json(schema):
        hints.append(f"A JSON {schema['type']}.")
    kind = _BOXES.get(str(schema.get("type")), "string")
    return {"title": title, "description": " ".join(filter(None, hints)), "anyOf": [{"type": kind}]}


def _resolved(schema: Schema, root: Schema) -> Schema:
    """What a reference points to, or the one type besides null."""
    kinds = [kind for kind in schema.get("anyOf", ()) if kind.get("type") != "null"]
    schema = {**kinds[0], **schema} if len(kinds) == 1 else schema
    return {**root.get("$defs", {}).get(schema.get("$ref", "").rpartition("/")[2], {}), **schema}


def _is_typed_as_json(schema: Schema) -> bool:
    return schema.get("type") in ("array", "object")


def as_meant(value: Any, schema: Schema, root: Schema) -> Any:
    """What a person has typed. For a list or an object, that is JSON."""
    with suppress(InputError):  # the question's own type then says what is wrong
        return _parsed(value) if _is_typed_as_json(_resolved(schema, root)) else value
    return value


def _parsed(value: Any) -> Any:
    return parse_json(value, "The edit", read_number) if isinstance(value, str) else value
