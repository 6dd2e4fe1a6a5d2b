"""A model's request and reply, from JSON data to the messages of OpenTelemetry's conventions."""

from __future__ import annotations

from collections.abc import Iterator

from flowc.state.codec import Json

_FINISH_REASONS = {"cut_off": "length", "refusal": "content_filter"}


def reply_fields(result: Json) -> dict[str, Json]:
    """A hook may have answered with text alone."""
    return result if isinstance(result, dict) else {"text": result}


def input_messages(messages: list[dict[str, Json]]) -> list[Json]:
    return [{"role": message.get("role"), "parts": [*_parts(message)]} for message in messages]


def output_messages(reply: dict[str, Json]) -> list[dict[str, Json]]:
    calls = [{"id": call.get("id"), "function": call} for call in reply.get("tool_calls") or ()]
    parts = [*_parts({"content": reply.get("text"), "tool_calls": calls})]
    reason = _FINISH_REASONS.get(reply.get("finish", ""), "tool_call" if calls else "stop")
    return [{"role": "assistant", "parts": parts, "finish_reason": reason}]


def _parts(message: dict[str, Json]) -> Iterator[Json]:
    content = message.get("content")
    if message.get("role") == "tool":
        yield {"type": "tool_call_response", "id": message.get("tool_call_id"), "response": content}
        return
    for part in content if isinstance(content, list) else filter(None, [content]):
        if not isinstance(part, dict):
            yield {"type": "text", "content": part}
        else:
            yield {"type": "text", "content": part["text"]} if "text" in part else part
    for call in message.get("tool_calls") or ():
        named = {key: call.get("function", {}).get(key) for key in ("name", "arguments")}
        yield {"type": "tool_call", "id": call.get("id"), **named}
