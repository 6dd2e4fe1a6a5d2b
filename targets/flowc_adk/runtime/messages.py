"""What ADK's clients send and see: the input, requests and their replies, and streamed text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from google.adk import Event
from google.genai import types

from flowc.engine import (
    Answer,
    FlowGraph,
    InputError,
    Json,
    JsonData,
    Reply,
    Request,
    ResumeError,
    as_json_data,
    as_json_reply,
    parse_json,
    plain,
    read_number,
    reply_from_dict,
)
from flowc.engine import Event as FlowEvent
from flowc_adk.runtime.compat import REQUEST_INPUT

#: Set beside the piece of a pause, if no reply to it can hold a secret.
PLAIN_REPLIES = "plain_replies"
#: How a request's message begins, if it is asked again because of a reply.
NONE_ACCEPTED, INVALID = "No answer was accepted.", "Invalid answer:"
#: How text begins if it was meant as a JSON object, well formed or not.
_OBJECT = re.compile(r"""(```\w*\s*)?\{\s*(["'\u2018\u201c}]|//|/\*)""")
_HOW_TO_DECIDE = 'Reply {"approve": true} or {"approve": false, "reason": "..."}.'


def read_input(graph: FlowGraph, given: Any) -> Any:
    """A run's input, from the user's message or from the node before a nested workflow."""
    if isinstance(given, types.Content):
        if any(part.text is None for part in given.parts or ()):
            raise InputError("The message holds a part that is not text. Send text or JSON only.")
        given = "".join(part.text or "" for part in given.parts or ())
    if not isinstance(given, str):
        return as_json_data(given, may_be_python=True)
    text = given.removeprefix("\ufeff").strip()
    if _OBJECT.match(text):
        return JsonData(parse_json(text, "The message", read_number))
    fields = graph.state.model_fields
    required = [name for name, info in fields.items() if info.is_required()]
    if len(required) == 1 and fields[required[0]].annotation is str:
        return {required[0]: given}
    if not text:
        return {}
    example = ", ".join(f'"{name}": ...' for name in required)
    raise InputError(f"Send a JSON object of {graph.state.__name__}'s fields: {{{example}}}.")


def asking(
    requests: Iterable[Request], refusals: Mapping[str, str], tag: str
) -> list[dict[str, Any]]:
    """The arguments of ADK's `RequestInput` for each request.

    There is no `response_schema`, as one reply that broke it would fail every later resume.
    """
    asked = []
    for request in requests:
        shown = request.to_dict() | {"id": request.id + tag}
        lines = [
            refusals.get(request.id),
            request.question or f"Approve {request.tool}?",
            # Some clients show only the message, and nobody should approve what they cannot see.
            None if request.payload is None else as_text(shown["payload"]),
            None if request.kind == "input" else _HOW_TO_DECIDE,
        ]
        message = plain("\n".join(filter(None, lines)))
        asked.append({"interruptId": shown["id"], "payload": shown, "message": message})
    return asked


def calls(asked: Iterable[dict[str, Any]]) -> types.Content:
    """One message for all the requests, so that a pause is stored whole or not at all."""
    made = (types.FunctionCall(id=a["interruptId"], name=REQUEST_INPUT, args=a) for a in asked)
    return types.Content(role="model", parts=[types.Part(function_call=call) for call in made])


def refusal_in(asked: Mapping[str, Any]) -> str | None:
    """Why a request is asked again, if a reply to it was refused."""
    message: str = asked["message"]
    is_refused = message.startswith((NONE_ACCEPTED, INVALID))
    return message if is_refused and message != asked["payload"]["question"] else None


def responding(replies: Mapping[str, Json]) -> list[types.Part]:
    return [
        types.Part(function_response=types.FunctionResponse(id=id, name=REQUEST_INPUT, response=r))
        for id, r in replies.items()
    ]


def read_reply(response: Any, request: Request) -> Reply:
    """Raises `ResumeError`."""
    return as_json_reply(_unwrapped_reply(response, request))


def is_bare_decision(response: Any) -> bool:
    """Whether it approves or denies, and carries no value."""
    with suppress(ResumeError):
        reply = reply_from_dict(response)
        return not isinstance(reply, Answer) and not getattr(reply, "edit", None)
    return False


def read_again(response: Any) -> Any:
    """A reply to a request that no longer waits, which only an equal one may follow."""
    with suppress(ResumeError):
        return reply_from_dict(response)
    return response


def _unwrapped_reply(response: Any, request: Request) -> Reply:
    """ADK's own clients wrap what a person types as `{"result": ...}`."""
    if not (isinstance(response, dict) and response.keys() == {"result"}):
        return reply_from_dict(response)
    typed = response["result"]
    with suppress(InputError, ResumeError):
        return reply_from_dict(
            parse_json(typed, "", read_number) if isinstance(typed, str) else typed
        )
    return Answer(typed) if request.kind == "input" else reply_from_dict(response)


def as_text(shown: Json) -> str:
    return shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)


def saying(shown: Json, *, thought: bool = False) -> types.Content:
    part = types.Part(text=as_text(shown), thought=thought or None)
    return types.Content(role="model", parts=[part])


def partial_event(event: FlowEvent) -> Event:
    """A token, or a progress message, which is marked as a thought to keep it out of the reply."""
    shown = event.to_dict()
    content = saying(shown["data"], thought=event.type == "progress")
    return Event(content=content, partial=True, custom_metadata={"flowc_event": shown})
