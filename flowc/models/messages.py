"""flowc's chat messages: how they are made, and what each adapter needs to read of them."""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from flowc.errors import UsageError
from flowc.models.protocol import Message, ModelReply, ModelRequest
from flowc.state.codec import as_text, plain
from flowc.state.media import as_part, text_part

#: A user's message as text, or whole messages.
Prompt = str | Mapping[str, Any] | Sequence[Any]
#: The key under which a message keeps `ModelReply.provider_fields`.
PROVIDER_FIELDS = "provider_fields"


def as_messages(prompt: Prompt) -> list[Message]:
    """Messages as plain data. Text by itself is a message from the user."""
    given = prompt if isinstance(prompt, list | tuple) else [prompt]
    messages = [{"role": "user", "content": m} if isinstance(m, str) else m for m in plain(given)]
    for message in messages:
        if not (isinstance(message, dict) and "role" in message):
            raise UsageError(
                f"A prompt is text, or messages such as {{'role': 'user', 'content': 'Hello'}}, "
                f"and this one holds a {type(message).__name__} without a role."
            )
    return messages


def as_message(reply: ModelReply, position: int) -> Message:
    """`position` is the number of messages that the model was given."""
    message: Message = {"role": "assistant", "content": reply.text}
    ids = set[str]()
    for index, call in enumerate(reply.tool_calls):
        function = {"name": call.name, "arguments": as_text(call.arguments).strip() or "{}"}
        ids.add(id := call.id if call.id and call.id not in ids else f"call_{position}_{index}")
        message.setdefault("tool_calls", []).append(
            {"id": id, "type": "function", "function": function}
        )
    return message | {PROVIDER_FIELDS: reply.provider_fields} if reply.provider_fields else message


def without_id(message: Message) -> Message:
    """Chat clients give each message an `id`, which strict servers refuse."""
    return {k: v for k, v in message.items() if k != "id"} if "id" in message else message


def without_broken_pairs(messages: Sequence[Message]) -> list[Message]:
    """Servers refuse a result whose call was trimmed away, and a call without its results."""
    turns: list[list[Message]] = []
    for message in messages:
        if message["role"] != "tool":
            turns.append([message])
        elif turns and message.get("tool_call_id") in _call_ids(turns[-1][0]):
            turns[-1].append(message)
    return [m for turn in turns if len(turn) > len(_call_ids(turn[0])) for m in turn]


def _call_ids(message: Message) -> set[str]:
    return {call["id"] for call in message.get("tool_calls") or ()}


class PastCall(NamedTuple):
    id: str
    name: str
    #: Empty if the model wrote no JSON object, as servers refuse a history that holds such a call.
    arguments: dict[str, Any]


def calls_in(message: Message) -> Iterator[PastCall]:
    for call in message.get("tool_calls") or ():
        arguments = call["function"].get("arguments")
        with suppress(ValueError, TypeError, RecursionError):
            arguments = json.loads(arguments)
        is_object = isinstance(arguments, dict)
        yield PastCall(call["id"], call["function"]["name"], arguments if is_object else {})


def provider_fields(message: Message, adapter: str) -> Any:
    """What this adapter kept of its own reply. A thread may hold other models' replies too."""
    return (message.get(PROVIDER_FIELDS) or {}).get(adapter)


def parts_of(message: Message) -> list[dict[str, Any]]:
    content = message.get("content") or []
    blocks = content if isinstance(content, list) else [content]
    return [
        (as_part(block) or block) if isinstance(block, dict) else text_part(as_text(block))
        for block in blocks
    ]


def text_of(message: Message) -> str:
    return "\n".join(part["text"] for part in parts_of(message) if part.get("type") == "text")


class Media(NamedTuple):
    """An image or a file: its `data`, or else its `url`."""

    media_type: str
    data: bytes = b""
    url: str = ""


def media_of(part: Mapping[str, Any]) -> Media:
    match part:
        case {"input_audio": {"data": str(data), "format": str(kind)}}:
            return Media(f"audio/{'mpeg' if kind == 'mp3' else kind}", base64.b64decode(data))
        case {"image_url": {"url": str(url)}} | {"file": {"file_data": str(url)}}:
            head, is_inline, data = url.removeprefix("data:").partition(";base64,")
            return Media(head, base64.b64decode(data)) if is_inline else Media("", url=url)
    raise UsageError(
        f"A message has a part of type {part.get('type')!r} that this model cannot be sent. Give "
        "text, an `image_url`, a `file` with its `file_data`, or `input_audio`."
    )


def with_media_after_results(messages: Sequence[Message]) -> Iterator[Message]:
    """Most servers take only text as a tool's result, so its media follow as a user's message."""
    shown: list[dict[str, Any]] = []
    for message in messages:
        if message["role"] != "tool" and shown:
            yield {"role": "user", "content": shown}
            shown = []
        if message["role"] == "tool" and isinstance(message.get("content"), list):
            if media := [part for part in parts_of(message) if part.get("type") != "text"]:
                shown += [text_part(f"From the call {message['tool_call_id']}:"), *media]
            message = message | {"content": text_of(message) or "See the next message."}
        yield message
    if shown:
        yield {"role": "user", "content": shown}


def with_schema_in_prompt(request: ModelRequest) -> ModelRequest:
    """Some servers ignore a schema that is sent apart, and others then stop calling tools."""
    if not request.schema:
        return request
    # Some chat templates take one system message at most, and only at the start.
    first, *rest = request.messages
    rule = f"Give your final answer as JSON alone, in this schema: {as_text(request.schema)}"
    if first["role"] == "system":
        rule = f"{text_of(first)}\n\n{rule}"
    else:
        rest.insert(0, first)
    messages = [{"role": "system", "content": rule}, *rest]
    return replace(request, messages=messages, schema=None if request.tools else request.schema)
