"""A paused run's requests as ADK's clients see them, and the replies that they send."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from google.adk import Event
from google.genai import types

from flowc.engine import (
    Answer,
    InputError,
    Json,
    Reply,
    Request,
    ResumeError,
    as_json_reply,
    parse_json,
    plain,
    read_number,
    reply_from_dict,
)
from flowc_adk.runtime import forms
from flowc_adk.runtime.compat import REQUEST_CONFIRMATION, REQUEST_INPUT
from flowc_adk.runtime.contents import as_text

#: Set beside the piece of a pause, if no reply to it can hold a secret.
PLAIN_REPLIES = "plain_replies"
#: How a request's message begins, if it is asked again because of a reply.
NONE_ACCEPTED, INVALID = "No answer was accepted.", "Invalid answer:"
_HOW_TO_DECIDE = 'Reply {"approve": true} or {"approve": false, "reason": "..."}.'
_ORIGINAL = "originalFunctionCall"
_LATER_TRY = re.compile(r"~\d+$")


class Asking:
    """How one run shows its requests."""

    def __init__(self) -> None:
        #: Why replies were refused, by request id.
        self.refusals: dict[str, str] = {}
        #: How many replies each has had, by its id and tag.
        self.tries = Counter[str]()
        self.has_forms = False
        #: The id that a model gave each call that may need approval, by the call's own id.
        self.model_ids: dict[str, str] = {}

    def refuse(self, ids: Iterable[str], why: object) -> None:
        """The run asks again, and says why."""
        self.refusals = dict.fromkeys(ids, f"{NONE_ACCEPTED} {why}")

    def recall(self, events: Sequence[Event], tag: str) -> None:
        """Takes note of what the run has asked before, and of the replies."""
        responses = (each for event in events for each in event.get_function_responses())
        self.tries = Counter(first_id(each.id or "") for each in responses)
        for id, asked in asked_in(events).items():
            if original := asked.get(_ORIGINAL):
                self.model_ids[first_id(id).removesuffix(tag)] = original["id"]

    def arguments(self, request: Request, tag: str, rejection: str | None) -> dict[str, Any]:
        """Those of its function call. `rejection` is why its node has refused a reply."""
        id = request.id + tag
        if tries := self.tries[id]:  # `adk web` shows no form for a call that has a response
            id += f"~{tries + 1}"
        shown = request.to_dict() | {"id": id}
        refusal = self.refusals.get(request.id) or (rejection and f"{INVALID} {rejection}")
        lines = [
            refusal,
            request.question or f"Approve {request.tool}?",
            # Some clients show only the message, and nobody should approve what they cannot see.
            None if request.payload is None else as_text(shown["payload"]),
            None if request.kind == "input" else _HOW_TO_DECIDE,
        ]
        message = plain("\n\n".join(filter(None, lines)))
        asked = {"interruptId": id, "payload": shown, "message": message}
        if request.kind == "tool" and request.id in self.model_ids:  # as an `LlmAgent` asks
            call = {"id": self.model_ids[request.id], "name": request.tool}
            asked[_ORIGINAL] = call | {"args": shown["payload"]}
            hint = plain("\n\n".join(filter(None, lines[:3])))
            asked["toolConfirmation"] = {"hint": hint, "confirmed": False}
        elif self.has_forms:
            asked["response_schema"] = forms.form_of(request)
        return asked


def first_id(id: str) -> str:
    """The id under which a request was first asked. A reply may have that, or any later one."""
    return _LATER_TRY.sub("", id)


def calls(asked: Iterable[dict[str, Any]]) -> types.Content:
    """One message for all the requests, so that a pause is stored whole or not at all."""
    parts = []
    for args in asked:
        name = REQUEST_CONFIRMATION if _ORIGINAL in args else REQUEST_INPUT
        call = types.FunctionCall(id=args["interruptId"], name=name, args=args)
        parts.append(types.Part(function_call=call))
    return types.Content(role="model", parts=parts)


def asked_in(events: Iterable[Event]) -> dict[str, Any]:
    """The arguments of each request, by the id of its function call."""
    pauses = (event for event in events if event.long_running_tool_ids)
    made = (call for event in pauses for call in event.get_function_calls())
    return {call.id or "": call.args for call in made if call.args and "interruptId" in call.args}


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
    return as_json_reply(_unwrapped_reply(forms.read_form(response, request.schema), request))


def is_bare_decision(response: Any) -> bool:
    """Whether it approves or denies, and carries no value."""
    reply = read_again(response)
    is_decision = isinstance(reply, Reply) and not isinstance(reply, Answer)
    return is_decision and not getattr(reply, "edit", None)


def read_again(response: Any) -> Any:
    """A reply to a request that no longer waits, which only an equal one may follow."""
    with suppress(ResumeError):
        return reply_from_dict(forms.read_form(response, None))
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
    if request.kind != "input":
        return reply_from_dict(response)
    return Answer(forms.as_meant(typed, request.schema or {}, request.schema or {}))
