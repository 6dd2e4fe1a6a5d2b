"""The wire format of chat completions: a request's body, and a reply whole or in chunks."""

from dataclasses import dataclass, field
from typing import Any

from flowc.models.protocol import ModelReply, ModelRequest, OnToken, ToolRequest
from flowc.state.codec import as_text


def request_body(
    model: str, request: ModelRequest, *, stream: bool, json_schema: bool
) -> dict[str, Any]:
    body: dict[str, Any] = {"model": model, "messages": request.messages}
    if request.tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
    if request.schema and json_schema:
        wanted = {"name": "reply", "schema": request.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": wanted}
    elif request.schema:
        # Some chat templates take one system message at most, and only at the start.
        first, *rest = request.messages
        rule = f"Give your final answer as JSON alone, in this schema: {as_text(request.schema)}"
        if first["role"] == "system" and isinstance(first["content"], str):
            rule = f"{first['content']}\n\n{rule}"
        else:
            rest.insert(0, first)
        body["messages"] = [{"role": "system", "content": rule}, *rest]
    if stream:
        body |= {"stream_options": {"include_usage": True}}
    return body | dict(request.settings) | {"stream": stream}


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class ReplyReader:
    """Reads a completion, or each chunk of one. Raises `ValueError` for anything else."""

    def __init__(self, on_token: OnToken | None) -> None:
        self._on_token = on_token
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._calls: list[_Call] = []
        self._at_index: dict[Any, _Call] = {}
        self._finish: str | None = None
        self._usage: dict[str, Any] = {}

    def read(self, part: Any) -> None:
        try:
            if part.get("error"):
                raise ValueError(as_text(part["error"]))
            self._usage = part.get("usage") or self._usage
            for choice in part.get("choices") or ():
                if not choice.get("index"):
                    self._read_choice(choice)
        except (AttributeError, TypeError):
            raise ValueError("it sent something other than a chat completion.") from None

    def reply(self) -> ModelReply:
        if self._finish is None:
            raise ValueError("it ended before the model had finished.")
        refused = self._refusal or self._finish == "content_filter"
        return ModelReply(
            "".join(self._refusal or self._text),
            tuple(ToolRequest(call.name, "".join(call.arguments), call.id) for call in self._calls),
            "refusal" if refused else "cut_off" if self._finish == "length" else "done",
            self._usage.get("prompt_tokens") or 0,
            self._usage.get("completion_tokens") or 0,
        )

    def _read_choice(self, choice: dict[str, Any]) -> None:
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
        if message.get("refusal"):
            self._refusal.append(message["refusal"])
        for piece in message.get("tool_calls") or ():
            id, function = piece.get("id") or "", piece.get("function") or {}
            call = self._at_index.get(piece.get("index"))
            # Some servers give every call the same index, or none.
            if whole or call is None or (id and call.id not in ("", id)):
                call = self._at_index[piece.get("index")] = _Call()
                self._calls.append(call)
            call.id, call.name = call.id or id, call.name or function.get("name") or ""
            if function.get("arguments"):
                call.arguments.append(as_text(function["arguments"]))
