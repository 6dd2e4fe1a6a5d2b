"""A LangChain chat model."""

from __future__ import annotations

from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, convert_to_messages

from flowc.models.failures import as_model_error, finish_of, keys_of
from flowc.models.messages import (
    calls_in,
    provider_fields,
    text_of,
    with_media_after_results,
    with_schema_in_prompt,
)
from flowc.models.prices import list_price
from flowc.models.protocol import Message, Model, ModelReply, ModelRequest, OnToken, ToolRequest
from flowc.state.codec import plain
from flowc.tools.foreign import around_langchain

_ADAPTER = "langchain"
#: Where integrations put the reason for which a reply ended.
_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")


class LangChainModel(Model):
    provider = "langchain"

    def __init__(self, model: Any, **options: Any) -> None:
        self._model, self._bare = model, getattr(model, "bound", model)
        self._config = {} if model is self._bare else model.config
        #: For a target that reports the call in the model's place.
        self.tags = [*(self._bare.tags or ()), *self._config.get("tags", ())]
        self.metadata = (self._bare.metadata or {}) | self._config.get("metadata", {})
        names = (getattr(self._bare, key, None) for key in ("model_name", "model", "model_id"))
        name = next((each for each in names if isinstance(each, str)), type(self._bare).__name__)
        super().__init__(**{"name": name, **options})

    async def complete(self, request: ModelRequest, on_token: OnToken | None) -> ModelReply:
        request = with_schema_in_prompt(request)
        messages = list(map(_converted, with_media_after_results(request.messages)))
        model, settings = self._model, dict(request.settings)
        if request.tools:
            tools = [{"type": "function", "function": tool} for tool in request.tools]
            choice = {key: settings.pop(key) for key in settings.keys() & {"tool_choice"}}
            model = self._bare.bind_tools(tools, **choice).bind(**getattr(model, "kwargs", {}))
            model = model.with_config(self._config) if self._config else model
        try:
            with around_langchain.get()() as config:
                if on_token:
                    whole: Any = None
                    async for chunk in model.astream(messages, config, **settings):
                        whole = chunk if whole is None else whole + chunk
                        if chunk.text:
                            on_token(str(chunk.text))
                else:
                    whole = await model.ainvoke(messages, config, **settings)
            return await self._reply(whole or AIMessage(""))
        except Exception as error:
            raise as_model_error(error, f"Model {self.name!r}", keys_of(self._model)) from None

    async def _reply(self, message: AIMessage) -> ModelReply:
        # LangChain completes the arguments of a call that was cut short, so the text is taken.
        written = getattr(message, "tool_call_chunks", None)
        given: Any = written or [*message.tool_calls, *message.invalid_tool_calls]
        calls = [ToolRequest(c["name"] or "", c["args"] or "", c["id"] or "") for c in given]
        about, usage = message.response_metadata, dict[str, Any](message.usage_metadata or {})
        # Providers' own integrations end a stream with a reason. Others may never give one.
        usual = (
            None if isinstance(message, AIMessageChunk) and "model_provider" in about else "stop"
        )
        finish = finish_of(next(filter(None, map(about.get, _REASON_KEYS)), usual))
        tokens = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
        cached = usage.get("input_token_details", {}).get("cache_read") or 0
        refusal = message.additional_kwargs.get("refusal")
        return ModelReply(
            refusal or str(message.text),
            tuple(calls),
            "refusal" if refusal else finish,
            *tokens,
            await list_price(about.get("model_name") or self.name, *tokens, cached),
            _kept(message),
        )


def _kept(message: AIMessage) -> dict[str, Any] | None:
    more = {k: v for k, v in message.additional_kwargs.items() if v and k != "tool_calls"}
    if isinstance(message.content, str) and not more:
        return None
    # An integration reads these to tell whether the content is in its own form.
    origin = message.response_metadata.keys() & {"model_provider", "output_version"}
    about = {key: message.response_metadata[key] for key in sorted(origin)}
    kept = {"content": message.content, "additional_kwargs": more, "response_metadata": about}
    return {_ADAPTER: plain(kept)}


def _converted(message: Message) -> BaseMessage:
    if message["role"] != "assistant":
        return convert_to_messages([message])[0]
    calls = [{"id": c.id, "name": c.name, "args": c.arguments} for c in calls_in(message)]
    kept, text = provider_fields(message, _ADAPTER), text_of(message)
    if kept and (own := AIMessage(**kept, tool_calls=calls)).text == text:
        return own
    return AIMessage(text, tool_calls=calls)
