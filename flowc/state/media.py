"""A tool's result as the content of a message: text, or parts if it holds images or files."""

from __future__ import annotations

from typing import Any

from flowc.state.codec import Json, as_text, plain

#: The parts of chat completions, which are those of flowc's own messages.
_OWN = ("image_url", "file", "input_audio")


def content_of_result(result: Any) -> str | list[Json]:
    blocks = result if isinstance(result, list | tuple) else [result]
    if blocks and all(isinstance(block, dict) and "type" in block for block in blocks):
        parts = [as_part(block) for block in plain(blocks)]
        if any(part and part["type"] != "text" for part in parts):
            return [p or text_part(as_text(b)) for p, b in zip(parts, blocks, strict=True)]
    return as_text(result)


def text_part(text: str) -> dict[str, Json]:
    return {"type": "text", "text": text}


def as_part(block: dict[str, Json]) -> dict[str, Json] | None:
    """From flowc's own form, MCP's or LangChain's. None if it is other data."""
    kind = block.get("type")
    if kind in _OWN and isinstance(block.get(kind), dict):
        return block
    if kind == "text":
        return text_part(block["text"]) if isinstance(block.get("text"), str) else None
    if kind == "resource" and isinstance(inner := block.get("resource"), dict):
        block = inner | {"data": inner.get("blob")}
    elif kind not in ("image", "file", "audio"):
        return None
    data = block.get("base64") or block.get("data")
    media_type = block.get("mime_type") or block.get("mimeType")
    if not (isinstance(data, str) and isinstance(media_type, str)):
        return None  # a bare address may be data about an image, as in a search's results
    url = f"data:{media_type};base64,{data}"
    if media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"file_data": url, "filename": block.get("filename", "file")}}
