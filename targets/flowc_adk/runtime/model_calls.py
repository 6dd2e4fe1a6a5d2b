"""A model's call as ADK's `LlmRequest` and `LlmResponse`, with the plugins' model callbacks."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from google.adk import Event
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types

from flowc.engine import MASK, Json, Proceed, as_message, as_reply, shown
from flowc.engine import Event as FlowEvent
from flowc_adk.runtime.callbacks import Exchange
from flowc_adk.runtime.contents import as_content, text_of
from flowc_adk.runtime.final_event import tells_of_a_secret
from flowc_adk.runtime.model_requests import ModelRequest
from flowc_adk.runtime.outbox import partial_event

_FINISHES = {
    "done": types.FinishReason.STOP,
    "cut_off": types.FinishReason.MAX_TOKENS,
    "refusal": types.FinishReason.SAFETY,
}


class ModelExchange(Exchange):
    _request: LlmRequest | None = None
    #: A plugin's answer in the model's place.
    _answer: LlmResponse | None = None
    #: What a plugin has raised at a piece of the reply.
    _error: Exception | None = None

    async def before(self) -> Any:
        self._answer_open_calls()
        if self.has_plugins:
            request = ModelRequest(self._model, self.call.args, self.masked(self.call.args))
            self._request = request.for_adk
            self._answer = await self._callback("before_model", llm_request=self._request)
            if self._answer is not None:
                return _as_result(self._answer)
            self.call.args = request.as_changed()
        self.outbox.ctx.get_invocation_context().increment_llm_call_count()
        return None

    async def around(self, proceed: Proceed[Any]) -> Any:
        try:
            result = await proceed()
        except Exception as error:
            if self._request is None or not self.is_admitted:
                raise
            answer = await self._callback("on_model_error", llm_request=self._request, error=error)
            if answer is None:
                raise
            result = _as_result(answer)
        try:
            response = self._response(result)
        except (TypeError, ValueError):  # a hook has answered with no reply, and fails the node
            return result
        metadata = self._answer.custom_metadata if self._answer else None
        if self.has_plugins and self._answer is None:
            await self.outbox.drained()
            if self._error:
                raise self._error
            before = _as_result(response)
            response = await self._callback("after_model", llm_response=response) or response
            if changes := {k: v for k, v in _as_result(response).items() if v != before[k]}:
                if "tool_calls" in changes:  # the provider has signed the calls that it made
                    changes["provider_fields"] = None
                result = dataclasses.replace(as_reply(result), **changes)
            response, metadata = self._response(result), response.custom_metadata
        self._post(response, metadata)
        return result

    def stream(self, event: FlowEvent) -> None:
        """As an `LlmAgent` does: only if the client asks, and each piece past the plugins."""

        async def streamed() -> Event | None:
            piece = partial_event(event)
            if not self.has_plugins or event.type != "token":
                return piece
            try:
                response = LlmResponse(content=piece.content, partial=True)
                response = await self._callback("after_model", llm_response=response) or response
            except Exception as error:
                self._error = error
            if self._error:
                return None
            text = text_of((response.content and response.content.parts) or ())
            return partial_event(event, text) if text else None

        config = self.outbox.ctx.run_config
        if config and config.streaming_mode.value == "sse":
            self.outbox.post(streamed)

    @property
    def _model(self) -> str:
        return self.call.name.removeprefix("model.")

    async def _callback(self, name: str, **arguments: Any) -> LlmResponse | None:
        answer = await self.callback(name, callback_context=self.context(), **arguments)
        return answer if isinstance(answer, LlmResponse) else None

    def _response(self, result: Any) -> LlmResponse:
        reply, place = as_reply(result), self.call.message
        usage = types.GenerateContentResponseUsageMetadata(
            prompt_token_count=reply.input_tokens,
            candidates_token_count=reply.output_tokens,
            total_token_count=reply.input_tokens + reply.output_tokens,
        )
        return LlmResponse(
            content=as_content(self.masked(as_message(reply, place.numbering if place else 0)), {}),
            finish_reason=_FINISHES[reply.finish],
            usage_metadata=usage,
            model_version=self._model,
        )

    def _post(self, response: LlmResponse, metadata: Mapping[str, Any] | None) -> None:
        storable, args = self.invocation.fields.storable, self.call.args
        parts = (response.content and response.content.parts) or []
        if self.result_is_private or tells_of_a_secret(args.get("schema")):
            parts = [part for part in parts if part.text is None]
        schemas = {tool["name"]: tool.get("parameters") or {} for tool in args.get("tools") or ()}
        for part in parts:
            part.text = storable(part.text)
            if call := part.function_call:
                call.args = storable(_without_secrets(call.args, schemas.get(call.name, {})))
                self.outbox.open_calls[call.id or ""] = call.name or ""
        event = Event(
            content=types.Content(role="model", parts=parts) if parts else None,
            finish_reason=response.finish_reason,
            usage_metadata=response.usage_metadata,
            model_version=response.model_version,
            custom_metadata=dict(metadata) if metadata else None,
        )
        self.outbox.post(event)
        is_final = not event.get_function_calls()
        self.invocation.last_said = text_of(parts) if is_final else None

    def _answer_open_calls(self) -> None:
        """The conversation itself answers a call of an unknown tool, or one that is not JSON."""
        open_calls = self.outbox.open_calls
        for message in reversed(self.call.args.get("messages", ())) if open_calls else ():
            if message.get("role") != "tool":
                break
            if name := open_calls.pop(id := message.get("tool_call_id", ""), None):
                said = self.invocation.fields.storable(self.masked(message["content"]))
                response = types.FunctionResponse(id=id, name=name, response={"error": said})
                self.outbox.post_result(types.Part(function_response=response))


def _as_result(response: LlmResponse) -> dict[str, Any]:
    """The fields of a `ModelReply`. An error in the place of a reply counts as a refusal."""
    parts = (response.content and response.content.parts) or []
    calls = [part.function_call for part in parts if part.function_call]
    finish = "cut_off" if response.finish_reason == types.FinishReason.MAX_TOKENS else "done"
    is_refused = response.error_code or response.finish_reason == types.FinishReason.SAFETY
    if is_refused and not (response.error_code and parts):
        finish = "refusal"
    usage = response.usage_metadata
    return {
        "text": text_of(parts) or response.error_message or "",
        "tool_calls": [
            {"name": call.name or "", "arguments": shown(call.args or {}), "id": call.id or ""}
            for call in calls
        ],
        "finish": finish,
        "input_tokens": (usage and usage.prompt_token_count) or 0,
        "output_tokens": (usage and usage.candidates_token_count) or 0,
    }


def _without_secrets(args: Mapping[str, Json] | None, schema: Json) -> dict[str, Json]:
    """The tool has yet to validate them, so the run does not know its secrets among them."""
    if not tells_of_a_secret(schema):
        return dict(args or {})
    known = schema.get("properties", {})
    plain = {k for k, v in known.items() if not (tells_of_a_secret(v) or "$ref" in str(v))}
    return {name: value if name in plain else MASK for name, value in (args or {}).items()}
