"""Keeps secrets out of the user's own messages, which ADK stores before any node sees them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from google.adk import Context, Event
from google.adk.agents import InvocationContext
from google.adk.plugins import BasePlugin, PluginManager
from google.genai import types

from flowc.engine import FlowGraph, InputError, MissingKey, ResumeError, is_sealed
from flowc_adk.runtime import compat, requests
from flowc_adk.runtime.history import envelope_of
from flowc_adk.runtime.inputs import Input, keys_in
from flowc_adk.runtime.masked_messages import MaskedMessage
from flowc_adk.runtime.program import Program
from flowc_adk.runtime.refusals import with_status
from flowc_adk.runtime.session_state import CallerState

#: The one key of a sealed message's JSON. It can be no field's name.
SEALED = "flowc:sealed"
_INPUT = ""


class SealSecrets(BasePlugin):
    """Seals an input or a reply that may hold a secret, whether or not it is valid.

    ADK skips the plugins after one that returns a message, so this one calls them itself.
    """

    def __init__(self, program: Program) -> None:
        super().__init__(name="flowc_seal_secrets")
        self._program = program

    async def on_user_message_callback(
        self, *, invocation_context: InvocationContext, user_message: types.Content
    ) -> types.Content | None:
        graph, events = self._program.graph, invocation_context.session.events
        if replies := _replies_in(user_message):
            private = [reply for reply in replies if reply_may_hold_secret(events, reply)]
            masked = MaskedMessage.of_replies(user_message, private) if private else None
        else:
            is_private = input_may_hold_secret(graph, user_message)
            masked = MaskedMessage.of_input(user_message, graph) if is_private else None
        if masked is None:
            return None
        plugins = invocation_context.plugin_manager.plugins
        later, shown = PluginManager(plugins[plugins.index(self) + 1 :]), masked.shown()
        replaced = await later.run_on_user_message_callback(
            invocation_context=invocation_context, user_message=shown
        )
        try:
            return self._sealed(invocation_context, masked.restore(replaced or shown))
        except MissingKey as refusal:
            return compat.refusing(with_status(refusal))

    def _sealed(self, invocation: InvocationContext, message: types.Content) -> types.Content:
        if _replies_in(message):
            sealed = [self._reply(invocation, part) for part in message.parts or ()]
        elif input_may_hold_secret(self._program.graph, message):
            whole = message.model_dump(mode="json", exclude_none=True)
            sealed = [types.Part(text=json.dumps(self._seal(invocation, _INPUT, whole)))]
        else:
            return message
        return types.Content(role="user", parts=sealed)

    def _reply(self, invocation: InvocationContext, part: types.Part) -> types.Part:
        reply = part.function_response
        if not (reply and reply.id and reply_may_hold_secret(invocation.session.events, reply)):
            return part
        whole = reply.model_dump(mode="json", include={"response"})["response"]
        sealed = reply.model_copy(update={"response": self._seal(invocation, reply.id, whole)})
        return types.Part(function_response=sealed)

    def _seal(self, invocation: InvocationContext, id: str, data: Any) -> dict[str, str]:
        text = json.dumps({"for": _purpose(invocation, id), "data": data})
        return {SEALED: self._program.deployment.sealer.seal(text)}


def _replies_in(message: types.Content) -> list[types.FunctionResponse]:
    return [part.function_response for part in message.parts or () if part.function_response]


def input_may_hold_secret(graph: FlowGraph, message: types.Content) -> bool:
    """A message that cannot be read, or that has an unknown key, may have been meant for one."""
    schema = graph.schema
    if not any(map(schema.may_take_secret, schema.fields)):
        return False
    try:
        keys = keys_in(message)
        Input(graph, CallerState(), {}).read(message)
    except InputError:
        return True
    return any(map(schema.may_take_secret, keys))


def reply_may_hold_secret(events: Iterable[Event], reply: types.FunctionResponse) -> bool:
    """A pause says if its replies are plain. One of format 1 does not, so those are sealed."""
    if requests.is_bare_decision(reply.response):
        return False
    pauses = (e for e in events if reply.id in (e.long_running_tool_ids or ()))
    return any(
        not each.get(requests.PLAIN_REPLIES) for each in filter(None, map(envelope_of, pauses))
    )


def unsealed_input(program: Program, ctx: Context, given: Any) -> Any:
    match given:
        case types.Content(parts=[types.Part(text=str(text))]) if text.startswith(f'{{"{SEALED}"'):
            with suppress(json.JSONDecodeError):
                message = _unsealed(program, ctx, _INPUT, json.loads(text), InputError)
                return types.Content.model_validate_json(json.dumps(message))
    return given


def unsealed_response(program: Program, ctx: Context, id: str, response: Any) -> Any:
    is_wrapped = isinstance(response, Mapping) and SEALED in response
    return _unsealed(program, ctx, id, response, ResumeError) if is_wrapped else response


def _unsealed(
    program: Program, ctx: Context, id: str, wrapped: Mapping[str, Any], error: type[Exception]
) -> Any:
    """Raises `MissingKey`, or the `error`."""
    if is_sealed(text := wrapped[SEALED]):
        opened = json.loads(program.deployment.sealer.unseal(text))
        if isinstance(opened, dict) and opened["for"] == _purpose(ctx.get_invocation_context(), id):
            return opened["data"]
    raise error("A sealed message counts only where it was first sent. Send the values themselves.")


def _purpose(invocation: InvocationContext, id: str) -> list[str]:
    """Or a client could send what it has read in a session to a field that is shown."""
    session = invocation.session
    return [session.app_name, session.user_id, session.id, invocation.invocation_id, id]
