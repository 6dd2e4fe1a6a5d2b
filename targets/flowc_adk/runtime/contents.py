"""Chat messages as ADK's `Content`, and back."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from google.genai import types

from flowc.engine import InputError, Json, Message, plain

_DATA_URL = re.compile(r"data:([^;,]*)[^,]*;base64,(.*)", re.DOTALL)
_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}


def as_text(shown: Json) -> str:
    return shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)


def saying(shown: Json, *, thought: bool = False) -> types.Content:
    part = types.Part(text=as_text(shown), thought=thought or None)
    return types.Content(role="model", parts=[part])


def text_of(parts: Iterable[types.Part]) -> str:
    return "".join(part.text for part in parts if part.text and not part.thought)


def wrapped(result: Json) -> dict[str, Json]:
    """ADK's function responses are objects."""
    return result if isinstance(result, dict) else {"result": result}


def unwrapped(response: Json) -> Json:
    is_wrapped = isinstance(response, dict) and response.keys() == {"result"}
    return response["result"] if is_wrapped else response


def content_part(part: types.Part) -> dict[str, Any]:
    """Text, an image or a file, as a part of a chat message's content. Raises `InputError`."""
    if part.text is not None:
        return {"type": "text", "text": part.text}
    if (blob := part.inline_data) and blob.data is not None:
        kind, name = blob.mime_type or "application/octet-stream", blob.display_name
        if kind.startswith(("text/", "application/json")):  # few models take text as a file
            with suppress(UnicodeDecodeError):
                text = blob.data.decode()
                return {"type": "text", "text": f"{name}:\n{text}" if name else text}
        data = base64.b64encode(blob.data).decode()
        if kind in _AUDIO:
            return {"type": "input_audio", "input_audio": {"data": data, "format": _AUDIO[kind]}}
        key, url = "file_data", f"data:{kind};base64,{data}"
    elif (file := part.file_data) and file.file_uri:
        kind, name, key, url = file.mime_type or "", file.display_name, "file_id", file.file_uri
    else:
        raise InputError("The message holds a part that is neither text, an image nor a file.")
    if kind.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": name or "file", key: url}}


def message_content(parts: list[types.Part]) -> str | list[dict[str, Any]]:
    if all(part.text is not None for part in parts):
        return text_of(parts)
    return [content_part(part) for part in parts]


def as_content(message: Message, tool_names: Mapping[str, str]) -> types.Content:
    """`tool_names` has the tool of each call so far, by the call's id."""
    said = message.get("content") or ""
    if message["role"] == "tool":
        id = str(message.get("tool_call_id", ""))
        response = types.FunctionResponse(id=id, name=tool_names.get(id), response={"result": said})
        return types.Content(role="user", parts=[types.Part(function_response=response)])
    parts = list(map(_as_part, said if isinstance(said, list) else [said] if said else []))
    for call in message.get("tool_calls") or ():
        function = call["function"]
        made = types.FunctionCall(id=call["id"], name=function["name"], args=_arguments(function))
        parts.append(types.Part(function_call=made))
    return types.Content(role="model" if message["role"] == "assistant" else "user", parts=parts)


def as_messages(content: types.Content) -> list[Message]:
    """The inverse of `as_content`. Each function response is a message of its own."""
    messages: list[Message] = []
    calls, said = [], []
    for part in content.parts or ():
        if response := part.function_response:
            result = as_text(unwrapped(response.response))
            messages.append({"role": "tool", "tool_call_id": response.id, "content": result})
        elif call := part.function_call:
            function = {"name": call.name, "arguments": as_text(call.args or {})}
            calls.append({"id": call.id, "type": "function", "function": function})
        else:
            said.append(part)
    if said or calls:
        role = "assistant" if content.role == "model" else "user"
        message: Message = {"role": role, "content": message_content(said)}
        messages.append(message | {"tool_calls": calls} if calls else message)
    return messages


def _as_part(said: Json) -> types.Part:
    match said:
        case str(text) | {"type": "text", "text": str(text)}:
            return types.Part(text=text)
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            return _file_part(url, "image/*", None)
        case {"type": "file", "file": {"file_data": str(url)} | {"file_id": str(url)}}:
            return _file_part(url, None, said["file"].get("filename"))
        case {"type": "input_audio", "input_audio": {"data": str(data), "format": str(format)}}:
            return _file_part(f"data:audio/{format};base64,{data}", None, None)
    return types.Part(text=as_text(said))


def _file_part(url: str, kind: str | None, name: str | None) -> types.Part:
    if inline := _DATA_URL.fullmatch(url):
        with suppress(ValueError):
            data = base64.b64decode(inline[2])
            return types.Part(
                inline_data=types.Blob(data=data, mime_type=inline[1], display_name=name)
            )
    return types.Part(file_data=types.FileData(file_uri=url, mime_type=kind, display_name=name))


def _arguments(function: Mapping[str, Any]) -> dict[str, Any]:
    """A model may write what is no JSON object. The flow then tells it so."""
    arguments = function.get("arguments")
    with suppress(ValueError, RecursionError):
        if isinstance(arguments, str):
            arguments = plain(json.loads(arguments, parse_constant=str))
    return arguments if isinstance(arguments, dict) else {}
