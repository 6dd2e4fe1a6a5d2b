"""What ADK's clients send and see: the input, requests and their replies, and streamed text."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from google.adk import Event
from google.genai import types

from flowc import events
from flowc.errors import InputError, ResumeError
from flowc.ir.graph import FlowGraph
from flowc.requests import Answer, Reply, Request, reply_from_dict
from flowc.state.codec import dumps, plain

REQUEST_INPUT = "adk_request_input"
_HOW_TO_DECIDE = 'Reply {"approve": true} or {"approve": false, "reason": "..."}.'


def read_input(graph: FlowGraph, given: Any) -> Any:
    """A run's input, from the user's message or from the node before a nested workflow."""
    if isinstance(given, types.Content):
        if any(part.text is None for part in given.parts or ()):
            raise InputError("The message holds a part that is not text. Send text or JSON only.")
        given = "".join(part.text or "" for part in given.parts or ())
    if not isinstance(given, str):
        return given
    text = given.removeprefix("\ufeff").strip()
    try:
        if isinstance(parsed := json.loads(text), dict):
            return parsed
    except ValueError as error:
        if "".join(text[:80].split()).startswith(('{"', "{'", "{\u201c")):
            raise InputError(f"The message looks like JSON, but is not: {error}.") from None
    fields = graph.state.model_fields
    required = [name for name, info in fields.items() if info.is_required()]
    if len(required) == 1 and fields[required[0]].annotation is str:
        return {required[0]: given}
    if not text:
        return {}
    example = ", ".join(f'"{name}": ...' for name in required)
    raise InputError(f"Send a JSON object of {graph.state.__name__}'s fields: {{{example}}}.")


def asking(requests: Iterable[Request], refusals: Mapping[str, str]) -> types.Content:
    """ADK's `RequestInput` calls, in one message, so that a pause is stored whole or not at all.

    They have no `response_schema`: a reply that broke it would fail every later resume.
    """
    parts = []
    for request in requests:
        message = request.question or f"Approve {request.tool}? {_HOW_TO_DECIDE}"
        if request.id in refusals:
            message = f"{refusals[request.id]}\n{message}"
        args = {"interruptId": request.id, "payload": request.to_dict(), "message": plain(message)}
        call = types.FunctionCall(id=request.id, name=REQUEST_INPUT, args=args)
        parts.append(types.Part(function_call=call))
    return types.Content(role="model", parts=parts)


def read_reply(response: Any, request: Request) -> Reply:
    """Raises `ResumeError`. ADK's own clients wrap what a person types as `{"result": ...}`."""
    if not (isinstance(response, dict) and response.keys() == {"result"}):
        return reply_from_dict(response)
    typed = response["result"]
    with suppress(ValueError, ResumeError):
        return reply_from_dict(json.loads(typed) if isinstance(typed, str) else typed)
    return Answer(typed) if request.kind == "input" else reply_from_dict(response)


def partial_event(event: events.Event) -> Event:
    """A token, or a progress message, which is marked as a thought to keep it out of the reply."""
    shown = event.to_dict()
    text = shown["data"] if isinstance(shown["data"], str) else dumps(shown["data"])
    part = types.Part(text=text, thought=event.type == "progress" or None)
    content = types.Content(role="model", parts=[part])
    return Event(content=content, partial=True, custom_metadata={"flowc_event": shown})
