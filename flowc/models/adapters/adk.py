"""An ADK model: a `BaseLlm`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

from google.adk.models import Gemini
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types

from flowc.models.failures import BrokenReply, as_model_error, finish_of, keys_of
from flowc.models.messages import (
    calls_in,
    media_of,
    parts_of,
    provider_fields,
    text_of,
    with_media_after_results,
    with_schema_in_prompt,
)
from flowc.models.prices import list_price
from flowc.models.protocol import Message, Model, ModelReply, ModelRequest, OnToken, ToolRequest

_ADAPTER = "adk"
_CHOICES = {"required": "ANY", "auto": "AUTO", "none": "NONE"}


class AdkModel(Model):
    provider = "adk"

    def __init__(self, model: Any, **options: Any) -> None:
        super().__init__(**{"name": model.model, **options})
        self._model = model

    async def complete(self, request: ModelRequest, on_token: OnToken | None) -> ModelReply:
        request = with_schema_in_prompt(request)
        contents, config = _contents(request.messages), _config(request)
        asked = LlmRequest(model=self._model.model, contents=contents, config=config)
        whole, is_streamed = list[LlmResponse](), False
        try:
            responses = self._model.generate_content_async(asked, stream=bool(on_token))
            async with aclosing(responses):
                async for response in responses:
                    if not response.partial:
                        whole.append(response)
                    elif on_token and (text := _text(_parts(response))):
                        on_token(text)
                        is_streamed = True
            reply = await self._reply(whole)
        except Exception as error:
            raise as_model_error(error, f"Model {self.name!r}", keys_of(self._model)) from None
        if on_token and reply.text and not is_streamed:
            on_token(reply.text)
        return reply

    async def _reply(self, responses: Sequence[LlmResponse]) -> ModelReply:
        if not responses:
            raise BrokenReply("it ended before the model had finished.")
        last, parts = responses[-1], [part for each in responses for part in _parts(each)]
        usual = None if isinstance(self._model, Gemini) else "stop"  # others may give no reason
        reason = last.error_code or last.finish_reason or usual
        try:
            finish = finish_of(getattr(reason, "value", reason))
        except BrokenReply as error:
            raise BrokenReply(f"{error} {last.error_message or ''}".strip()) from None
        called = [part.function_call for part in parts if part.function_call]
        usage = last.usage_metadata or types.GenerateContentResponseUsageMetadata()
        written = (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
        tokens = usage.prompt_token_count or 0, written
        kept = [part.model_dump(mode="json", exclude_none=True) for part in parts]
        return ModelReply(
            _text(parts),
            tuple(ToolRequest(c.name or "", c.args or {}, c.id or "") for c in called),
            finish,
            *tokens,
            await list_price(self.name, *tokens, usage.cached_content_token_count or 0),
            {_ADAPTER: kept} if any(p.thought or p.thought_signature for p in parts) else None,
        )


def _parts(response: LlmResponse) -> list[types.Part]:
    return (response.content.parts or []) if response.content else []


def _text(parts: Sequence[types.Part]) -> str:
    return "".join(part.text or "" for part in parts if not part.thought)


def _config(request: ModelRequest) -> types.GenerateContentConfig:
    settings = dict(request.settings)
    if "max_tokens" in settings:
        settings["max_output_tokens"] = settings.pop("max_tokens")
    if choice := settings.pop("tool_choice", None):
        settings["tool_config"] = {
            "function_calling_config": {"mode": _CHOICES.get(choice, choice)}
        }
    if system := [text_of(each) for each in request.messages if each["role"] == "system"]:
        settings["system_instruction"] = "\n\n".join(system)
    declared = [
        types.FunctionDeclaration(
            name=tool["name"],
            description=tool["description"],
            parameters_json_schema=tool["parameters"],
        )
        for tool in request.tools
    ]
    if declared:
        settings["tools"] = [types.Tool(function_declarations=declared), *settings.get("tools", ())]
    if request.schema:
        settings |= {
            "response_mime_type": "application/json",
            "response_json_schema": request.schema,
        }
    return types.GenerateContentConfig(**settings)


def _contents(messages: Sequence[Message]) -> list[types.Content]:
    contents: list[types.Content] = []
    names: dict[str, str] = {}
    results: list[types.Part] = []
    for message in with_media_after_results(messages):
        if message["role"] == "assistant":
            names |= {call.id: call.name for call in calls_in(message)}
            contents.append(types.Content(role="model", parts=_models_parts(message)))
            results = []
        elif message["role"] == "tool":  # Gemini wants all of a turn's results in one content
            id, result = message["tool_call_id"], {"result": text_of(message)}
            response = types.FunctionResponse(id=id, name=names.get(id), response=result)
            results.append(types.Part(function_response=response))
            contents[len(contents) - (len(results) > 1) :] = [types.UserContent(list(results))]
        elif message["role"] != "system":
            contents.append(
                types.Content(role="user", parts=[*map(_users_part, parts_of(message))])
            )
    return contents


def _models_parts(message: Message) -> list[types.Part]:
    """The provider's own parts, unless the message has been edited since."""
    text = text_of(message)
    calls = [types.FunctionCall(id=c.id, name=c.name, args=c.arguments) for c in calls_in(message)]
    kept = [types.Part.model_validate(part) for part in provider_fields(message, _ADAPTER) or ()]
    calling = [part for part in kept if part.function_call]
    if kept and _text(kept) == text and len(calling) == len(calls):
        for part, call in zip(calling, calls, strict=True):
            part.function_call = call
        return kept
    return [types.Part(text=text)] * bool(text) + [types.Part(function_call=c) for c in calls]


def _users_part(part: dict[str, Any]) -> types.Part:
    if part.get("type") == "text":
        return types.Part(text=part["text"])
    if (media := media_of(part)).url:
        return types.Part(file_data=types.FileData(file_uri=media.url))
    return types.Part.from_bytes(data=media.data, mime_type=media.media_type)
