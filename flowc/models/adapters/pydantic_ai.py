"""A pydantic-ai model, or text that names one, through that library's direct API."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

from flowc.errors import MissingExtra
from flowc.models.connections import Connections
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
from flowc.models.protocol import (
    Finish,
    Message,
    Model,
    ModelError,
    ModelReply,
    ModelRequest,
    OnToken,
    ToolRequest,
)

_ADAPTER = "pydantic_ai"
_KEPT = ("kind", "parts", "model_name", "provider_name", "provider_url")


class PydanticAIModel(Model):
    def __init__(self, model: Any, **options: Any) -> None:
        is_named = isinstance(model, str)
        provider, name = model.split(":", 1) if is_named else (model.system, model.model_name)
        super().__init__(**{"name": name, **options})
        self.provider, self._given = provider, model
        # A model that flowc makes has a client of its own, which belongs to one event loop.
        self._made = Connections(self._make, _close) if is_named else None

    async def complete(self, request: ModelRequest, on_token: OnToken | None) -> ModelReply:
        model = await self._made.client() if self._made else self._given
        from pydantic_ai import direct, exceptions

        request = with_schema_in_prompt(request)
        messages = _messages(request.messages)
        # Retries are the executor's. Bedrock's client cannot be told so.
        once = {"max_retries": 0} if hasattr(getattr(model, "client", None), "max_retries") else {}
        options: dict[str, Any] = {
            "model_settings": {**once, **request.settings},
            "model_request_parameters": _parameters(request, model),
            "instrument": False,  # flowc makes the call's span
        }
        try:
            if on_token:
                async with direct.model_request_stream(model, messages, **options) as stream:
                    async for event in stream:
                        if text := _text_in(event):
                            on_token(text)
                response = stream.get()
            else:
                response = await direct.model_request(model, messages, **options)
            return await asyncio.to_thread(_reply, response)  # which may load the price table
        except exceptions.ContentFilterError as error:
            return ModelReply(error.message, finish="refusal")
        except exceptions.OutputTokenLimitExceeded:
            return ModelReply(finish="cut_off")
        except Exception as error:
            failure = as_model_error(error, f"Model {self.name!r}", keys_of(model))
            failure.retryable &= not isinstance(error, exceptions.UserError)
            raise failure from None

    def _make(self) -> Any:
        try:
            import_module("pydantic_ai.direct")
        except ImportError:
            raise MissingExtra(f"The model {self._given!r}", "models") from None
        from pydantic_ai.exceptions import UserError
        from pydantic_ai.models import infer_model

        try:
            return infer_model(self._given)
        except (UserError, ValueError, ImportError) as error:
            message = f"Model {self._given!r} cannot be used: {error}"
            raise ModelError(message, retryable=False) from None


async def _close(model: Any) -> None:
    async with model:  # leaving closes its client
        pass


def _parameters(request: ModelRequest, model: Any) -> Any:
    from pydantic_ai.models import ModelRequestParameters
    from pydantic_ai.output import OutputObjectDefinition
    from pydantic_ai.tools import ToolDefinition

    tools = [
        ToolDefinition(
            name=tool["name"],
            description=tool["description"],
            parameters_json_schema=tool["parameters"],
        )
        for tool in request.tools
    ]
    with suppress(NotImplementedError):  # a fallback chain has no one profile
        if request.schema and model.profile.get("supports_json_schema_output"):
            wanted = OutputObjectDefinition(dict(request.schema), "reply")
            return ModelRequestParameters(output_mode="native", output_object=wanted)
    return ModelRequestParameters(function_tools=tools)


def _messages(messages: Sequence[Message]) -> list[Any]:
    from pydantic_ai import messages as its

    converted: list[Any] = []
    names: dict[str, str] = {}
    for message in with_media_after_results(messages):
        part: Any
        if message["role"] == "assistant":
            names |= {call.id: call.name for call in calls_in(message)}
            converted.append(_response(message))
            continue
        if message["role"] == "tool":
            id = message["tool_call_id"]
            part = its.ToolReturnPart(names.get(id, ""), text_of(message), id)
        elif message["role"] in ("system", "developer"):
            part = its.SystemPromptPart(text_of(message))
        else:
            part = its.UserPromptPart(list(_user_content(message)))
        if not (converted and isinstance(converted[-1], its.ModelRequest)):
            converted.append(its.ModelRequest([]))
        converted[-1].parts.append(part)
    return converted


def _user_content(message: Message) -> Iterator[Any]:
    from pydantic_ai import BinaryContent, DocumentUrl, ImageUrl

    for part in parts_of(message):
        if part.get("type") == "text":
            yield part["text"]
        elif (media := media_of(part)).url:
            yield ImageUrl(media.url) if "image_url" in part else DocumentUrl(media.url)
        else:
            yield BinaryContent(media.data, media_type=media.media_type)


def _response(message: Message) -> Any:
    """The provider's own parts, unless the message has been edited since."""
    from pydantic_ai import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart

    text, calls = text_of(message), list(calls_in(message))
    if kept := provider_fields(message, _ADAPTER):
        response: Any = ModelMessagesTypeAdapter.validate_python([kept])[0]
        if (response.text or "") == text and len(response.tool_calls) == len(calls):
            for part, call in zip(response.tool_calls, calls, strict=True):
                part.tool_call_id, part.tool_name, part.args = call
            return response
    parts = [ToolCallPart(call.name, call.arguments, call.id) for call in calls]
    return ModelResponse([TextPart(text), *parts] if text else parts)


def _text_in(event: Any) -> str:
    part, delta = getattr(event, "part", None), getattr(event, "delta", None)
    if event.event_kind == "part_start" and part and part.part_kind == "text":
        return str(part.content)
    return str(delta.content_delta) if delta and delta.part_delta_kind == "text" else ""


def _reply(response: Any) -> ModelReply:
    from pydantic_ai import ModelMessagesTypeAdapter

    calls = [ToolRequest(c.tool_name, c.args or "", c.tool_call_id) for c in response.tool_calls]
    usage, kept = response.usage, None
    if any(p.part_kind not in ("text", "tool-call") or p.provider_details for p in response.parts):
        whole = ModelMessagesTypeAdapter.dump_python([response], mode="json", exclude_none=True)[0]
        kept = {_ADAPTER: {key: whole[key] for key in _KEPT if key in whole}}
    cost = usage.cost
    with suppress(LookupError, ValueError):  # the model is not listed
        cost = response.cost().total_price if cost is None else cost
    tokens = usage.input_tokens, usage.output_tokens
    return ModelReply(
        response.text or "", tuple(calls), _finish(response), *tokens, float(cost or 0), kept
    )


def _finish(response: Any) -> Finish:
    if response.state != "complete":
        raise BrokenReply(f"its reply is {response.state}.")
    reason = response.finish_reason or (response.provider_details or {}).get("finish_reason")
    return finish_of(reason if response.provider_url else reason or "stop")  # a stand-in has none
