"""The llm node."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from pydantic import SecretStr

from flowc.canvas.nodes.base import Step, Values, first, needed
from flowc.canvas.scope import Scope
from flowc.canvas.settings import NodeError, Settings
from flowc.canvas.values import as_text
from flowc.kernel.context import Context
from flowc.models.openai import OpenAIModel
from flowc.models.protocol import Model, as_reply
from flowc.state.codec import plain

_OPTIONS = {"temperature": "temperature", "topP": "top_p", "maxOutputTokens": "max_tokens"}
_RETRIES = 3


@dataclass(frozen=True)
class Llm(Step):
    needs = (("modelName", "model", "modelId"), ("prompt", "message", "input"))

    async def work(self, inputs: Values, scope: Scope, ctx: Context) -> Values:
        name, prompt = (as_text(needed(inputs, names)) for names in self.needs)
        service, host, key, *system = (
            as_text(inputs.get(option))
            for option in ("serviceId", "apiHost", "apiKey", "systemPrompt", "instructions")
        )
        model = _model(self.settings, name, service or None, host.strip(), SecretStr(key.strip()))
        messages = [{"role": "user", "content": prompt}]
        if rules := "\n\n".join(filter(None, system)):
            messages.insert(0, {"role": "system", "content": rules})
        given = {to: first(inputs, [option]) for option, to in _OPTIONS.items()}
        options = {**(model.settings or {}), **{k: v for k, v in given.items() if v is not None}}
        tool = model.as_tool()
        reply = as_reply(await ctx.call(tool, messages=messages, settings=options))
        metrics = {
            "modelName": name,
            "promptTokens": reply.input_tokens,
            "completionTokens": reply.output_tokens,
            "totalTokens": reply.input_tokens + reply.output_tokens,
            "totalCost": tool.cost(reply).cost,  # type: ignore[operator, union-attr]
        }
        return {
            **dict.fromkeys(("result", "outputText"), reply.text),
            "rawResponse": plain(reply),
            "metrics": metrics,
        }


@lru_cache(maxsize=256)
def _model(settings: Settings, name: str, service: str | None, host: str, key: SecretStr) -> Model:
    """The operator's model is never told of the canvas's host, so its key cannot go there."""
    if host:
        client = partial(_client_for_host, settings, key)
        return OpenAIModel(
            name, base_url=host, api_key=key, http_client=client, stream=False, retries=_RETRIES
        )
    if settings.model is None:
        return OpenAIModel(name, api_key=key, stream=False, retries=_RETRIES)
    model = settings.model if isinstance(settings.model, Model) else settings.model(name, service)
    if not isinstance(model, Model):
        raise NodeError(f"Settings.model gave no model for {name!r}. Name one that it knows.")
    return model


def _client_for_host(settings: Settings, key: SecretStr) -> Any:
    from flowc.canvas.transport import guarded_client

    async def own_headers_only(request: Any) -> None:
        # Stricter than the adapter: no header but the canvas's own, and no placeholder for a key.
        for name in set(request.headers) - {"host", "content-type", "content-length"}:
            del request.headers[name]
        if key:
            request.headers["authorization"] = f"Bearer {key.get_secret_value()}"

    client = guarded_client(settings)
    client.event_hooks["request"].append(own_headers_only)
    return client
