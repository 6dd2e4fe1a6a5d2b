"""The wire format of chat completions: a request's body, and a reply whole or in chunks."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any

from pydantic_core import from_json

from flowc.models.failures import BrokenReply, finish_of
from flowc.models.messages import (
    PROVIDER_FIELDS,
    calls_in,
    provider_fields,
    with_media_after_results,
    with_schema_in_prompt,
)
from flowc.models.protocol import Message, ModelReply, ModelRequest, OnToken, ToolRequest
from flowc.state.codec import as_text

#: What reasoning servers need back, of a message and of each of its calls.
_KEPT_TEXT, _KEPT_OF_CALLS = ("reasoning_content", "reasoning"), ("extra_content",)
_ADAPTER = "chat_completions"


def request_body(
    model: str, request: ModelRequest, *, stream: bool, json_schema: bool
) -> dict[str, Any]:
    request = with_schema_in_prompt(request)
    messages = [_as_sent(message) for message in with_media_after_results(request.messages)]
    body: dict[str, Any] = {"model": model, "messages": messages}
    if request.tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
    if request.schema and json_schema:
        wanted = {"name": "reply", "schema": request.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": wanted}
    if stream:
        body |= {"stream_options": {"include_usage": True}}
    return body | dict(request.settings) | {"stream": stream}


def _as_sent(message: Message) -> Message:
    kept = dict(provider_fields(message, _ADAPTER) or {})
    of_calls: Iterable[dict[str, Any]] = chain(kept.pop("tool_calls", ()), repeat({}))
    sent = {key: part for key, part in message.items() if key != PROVIDER_FIELDS} | kept
    if given := message.get("tool_calls"):
        # Readable arguments go back as they were written, or a server's prompt cache would miss.
        sent["tool_calls"] = [
            call | more | ({} if read.arguments else {"function": _without_arguments(call)})
            for call, read, more in zip(given, calls_in(message), of_calls, strict=False)
        ]
    return sent


def _without_arguments(call: dict[str, Any]) -> dict[str, Any]:
    return {**call["function"], "arguments": "{}"}


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    kept: dict[str, Any] = field(default_factory=dict)

    def is_followed_by(self, id: str, function: dict[str, Any]) -> bool:
        """Whether a piece with its index starts a new call. Some servers give all calls one."""
        if id and self.id not in ("", id):
            return True
        # Others repeat the name in every piece, so that alone says nothing.
        if not (function.get("name") and self.name and function.get("arguments")):
            return False
        with suppress(ValueError):
            return isinstance(from_json("".join(self.arguments)), dict)
        return False


class ReplyReader:
    """Reads a completion, or each chunk of one. Raises `BrokenReply` for anything else."""

    def __init__(self, on_token: OnToken | None) -> None:
        self._on_token = on_token
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._calls: list[_Call] = []
        self._at_index: dict[Any, _Call] = {}
        self._finish: str | None = None
        self._usage: dict[str, Any] = {}
        self._kept: dict[str, list[Any]] = {}

    def read(self, part: Any) -> None:
        try:
            if part.get("error"):
                raise BrokenReply("it sent an error.", part["error"])
            self._usage = part.get("usage") or self._usage
            for choice in part.get("choices") or ():
                if not choice.get("index"):
                    self._read_choice(choice)
        except (AttributeError, TypeError):
            raise BrokenReply("it sent something other than a chat completion.") from None

    @property
    def cached_tokens(self) -> int:
        return (self._usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0

    def reply(self) -> ModelReply:
        finish = finish_of(self._finish)
        kept: dict[str, Any] = {
            k: "".join(v) if k in _KEPT_TEXT else v for k, v in self._kept.items()
        }
        if any(call.kept for call in self._calls):
            kept["tool_calls"] = [call.kept for call in self._calls]
        return ModelReply(
            "".join(self._refusal or self._text),
            tuple(ToolRequest(call.name, "".join(call.arguments), call.id) for call in self._calls),
            "refusal" if self._refusal else finish,
            self._usage.get("prompt_tokens") or 0,
            self._usage.get("completion_tokens") or 0,
            provider_fields={_ADAPTER: kept} if kept else None,
        )

    def _read_choice(self, choice: dict[str, Any]) -> None:
        if choice.get("error"):
            raise BrokenReply("it sent an error.", choice["error"])
        whole = choice.get("message")
        message = whole or choice.get("delta") or {}
        self._finish = choice.get("finish_reason") or ("stop" if whole else self._finish)
        text = message.get("content")
        if isinstance(text, list):
            text = "".join(part.get("text", "") for part in text)
        if text:
            self._text.append(text)
            if self._on_token:
                self._on_token(text)
        for key in _KEPT_TEXT:
            if isinstance(message.get(key), str) and message[key]:
                self._kept.setdefault(key, []).append(message[key])
        if details := message.get("reasoning_details"):  # OpenRouter's
            self._kept.setdefault("reasoning_details", []).extend(details)
        if message.get("refusal"):
            self._refusal.append(message["refusal"])
        for piece in message.get("tool_calls") or ():
            id, function = piece.get("id") or "", piece.get("function") or {}
            call = self._at_index.get(piece.get("index"))
            if whole or call is None or call.is_followed_by(id, function):
                call = self._at_index[piece.get("index")] = _Call()
                self._calls.append(call)
            call.id, call.name = call.id or id, call.name or function.get("name") or ""
            call.kept |= {key: piece[key] for key in _KEPT_OF_CALLS if piece.get(key)}
            if function.get("arguments"):
                call.arguments.append(as_text(function["arguments"]))
