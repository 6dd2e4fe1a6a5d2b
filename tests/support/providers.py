"""Loopback servers that speak four providers' own protocols, for those providers' own SDKs.

Each says the same things: a `Turn` thinks, with a signature, and then has its text and calls.
"""

import base64
import json
import struct
import zlib
from dataclasses import dataclass

from support.model_server import ModelServer, Raw

THOUGHT, SIGNATURE = "I should count.", base64.b64encode(b"signed").decode()
INPUT, OUTPUT = 1000, 500


@dataclass
class Turn:
    text: str = ""
    #: A tool's name and arguments.
    call: tuple[str, dict] | None = None
    #: "done" or "cut_off". With None, a stream ends before the provider's last event.
    finish: str | None = "done"

    @property
    def halves(self):
        return self.text[:3], self.text[3:]


def events(items, key="type"):
    named = (f"event: {item[key]}\n" if key else "" for item in items)
    lines = (f"{name}data: {json.dumps(item)}\n\n" for name, item in zip(named, items, strict=True))
    return Raw("".join(lines).encode(), "text/event-stream")


def whole(data):
    return Raw(json.dumps(data).encode(), "application/json")


def anthropic(turn, streams):
    reason = "max_tokens" if turn.finish == "cut_off" else "tool_use" if turn.call else "end_turn"
    blocks = [{"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE}]
    deltas = [
        [
            {"type": "thinking_delta", "thinking": THOUGHT},
            {"type": "signature_delta", "signature": SIGNATURE},
        ]
    ]
    if turn.call:
        blocks.append({"type": "tool_use", "id": "t1", "name": turn.call[0], "input": turn.call[1]})
        deltas.append([{"type": "input_json_delta", "partial_json": json.dumps(turn.call[1])}])
    else:
        blocks.append({"type": "text", "text": turn.text})
        deltas.append([{"type": "text_delta", "text": half} for half in turn.halves])
    usage = {"input_tokens": INPUT, "output_tokens": OUTPUT}
    message = {"id": "m", "type": "message", "role": "assistant", "usage": usage}
    message |= {"model": "claude-sonnet-4-5", "content": []}
    if not streams:
        return whole(message | {"content": blocks, "stop_reason": reason})
    items = [{"type": "message_start", "message": message}]
    empty = {"thinking": "", "signature": "", "text": "", "input": {}}
    for index, block in enumerate(blocks):
        start = {key: empty.get(key, value) for key, value in block.items()}
        items.append({"type": "content_block_start", "index": index, "content_block": start})
        items += [
            {"type": "content_block_delta", "index": index, "delta": d} for d in deltas[index]
        ]
        items.append({"type": "content_block_stop", "index": index})
    last = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    return events([*items, last, {"type": "message_stop"}] if turn.finish else items)


def gemini(turn, streams):
    parts = [{"text": THOUGHT, "thought": True}]
    if turn.call:
        called = {"name": turn.call[0], "args": turn.call[1]}
        parts.append({"functionCall": called, "thoughtSignature": SIGNATURE})
    else:
        parts += [{"text": half} for half in turn.halves]

    def response(parts, finish):
        reason = {"done": "STOP", "cut_off": "MAX_TOKENS"}.get(finish)
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": reason}
        usage = {"promptTokenCount": INPUT, "candidatesTokenCount": OUTPUT}
        return {
            "candidates": [candidate],
            "usageMetadata": usage,
            "modelVersion": "gemini-2.5-flash",
        }

    if not streams:
        return whole(response(parts, turn.finish))
    return events([response([p], turn.finish if p is parts[-1] else None) for p in parts], None)


def openai_responses(turn, streams):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}
    if turn.call:
        item = {"type": "function_call", "id": "fc_1", "call_id": "t1", "name": turn.call[0]}
        start, item = item | {"arguments": ""}, item | {"arguments": json.dumps(turn.call[1])}
        deltas = [{"type": "response.function_call_arguments.delta", "delta": item["arguments"]}]
    else:
        start = {"type": "message", "id": "msg_1", "role": "assistant", "content": []}
        item = start | {"content": [{"type": "output_text", "text": turn.text, "annotations": []}]}
        delta = {"type": "response.output_text.delta", "content_index": 0, "logprobs": []}
        deltas = [delta | {"delta": half} for half in turn.halves]
    usage = {"input_tokens": INPUT, "output_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT}
    begun = {"id": "resp_1", "object": "response", "created_at": 1_790_000_000, "model": "gpt-5"}
    ended = begun | {"status": "completed", "output": [thought, item], "usage": usage}
    if turn.finish == "cut_off":
        ended |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    if not streams:
        return whole(ended)
    items = [
        {"type": "response.created", "response": begun | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": thought},
        {"type": "response.output_item.done", "output_index": 0, "item": thought},
        {"type": "response.output_item.added", "output_index": 1, "item": start},
        *(delta | {"output_index": 1, "item_id": item["id"]} for delta in deltas),
        {"type": "response.output_item.done", "output_index": 1, "item": item},
        *[{"type": f"response.{ended['status']}", "response": ended}] * bool(turn.finish),
    ]
    return events([item | {"sequence_number": n} for n, item in enumerate(items)])


def bedrock(turn, streams):
    reason = "max_tokens" if turn.finish == "cut_off" else "tool_use" if turn.call else "end_turn"
    used = turn.call and {"toolUseId": "t1", "name": turn.call[0]}
    usage = {"usage": {"inputTokens": INPUT, "outputTokens": OUTPUT, "totalTokens": INPUT + OUTPUT}}
    if not streams:
        thought = {"reasoningContent": {"reasoningText": {"text": THOUGHT, "signature": SIGNATURE}}}
        last = {"toolUse": used | {"input": turn.call[1]}} if used else {"text": turn.text}
        message = {"role": "assistant", "content": [thought, last]}
        return whole({"output": {"message": message}, "stopReason": reason, **usage})

    def delta(index, content):
        return "contentBlockDelta", {"contentBlockIndex": index, "delta": content}

    items = [("messageStart", {"role": "assistant"})]
    items += [
        delta(0, {"reasoningContent": p}) for p in ({"text": THOUGHT}, {"signature": SIGNATURE})
    ]
    items.append(("contentBlockStop", {"contentBlockIndex": 0}))
    if used:
        items.append(("contentBlockStart", {"contentBlockIndex": 1, "start": {"toolUse": used}}))
        items.append(delta(1, {"toolUse": {"input": json.dumps(turn.call[1])}}))
    else:
        items += [delta(1, {"text": half}) for half in turn.halves]
    items.append(("contentBlockStop", {"contentBlockIndex": 1}))
    items += [("messageStop", {"stopReason": reason}), ("metadata", usage)] * bool(turn.finish)
    return Raw(b"".join(_frame(*item) for item in items), "application/vnd.amazon.eventstream")


def _frame(kind, data):
    """A message of Amazon's event stream: lengths, headers and payload, with two checksums."""
    headers = b"".join(
        bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(value)) + value
        for name, value in [(b":message-type", b"event"), (b":event-type", kind.encode())]
    )
    payload = json.dumps(data).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


class ProviderServer(ModelServer):
    """Its script is a list of `Turn`s, or of what a `ModelServer` takes."""

    def __init__(self, protocol):
        super().__init__([])
        self.protocol, self.url = protocol, self.url.removesuffix("/v1")

    def next_reply(self, body):
        turn = super().next_reply(body)
        streams = body.get("stream") or "stream" in self.requests[-1].path.lower()
        return self.protocol(turn, streams) if isinstance(turn, Turn) else turn
