"""A scripted server of OpenAI's chat completions, on loopback.

    with ModelServer(["Hello", Status(429, {"Retry-After": "1"})]) as server:
        OpenAIModel("any", base_url=server.url, api_key="key")

The script is a list of replies, or a function of the request's body. A reply is text, a `Say`, a
`Status`, or bytes to send as the body.
"""

import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


@dataclass
class Say:
    text: str | None = None
    #: Each call's name and arguments.
    calls: list[tuple[str, Any]] = field(default_factory=list)
    finish: str = "stop"
    refusal: str | None = None
    #: How the reply breaks off: "drop" the connection, "end" it cleanly, "error" or "hang".
    breaks: str | None = None

    def tool_calls(self):
        return [
            {"id": f"c{n}", "type": "function", "function": {"name": k, "arguments": json.dumps(v)}}
            for n, (k, v) in enumerate(self.calls)
        ]

    def whole(self):
        message = {"role": "assistant", "content": self.text, "refusal": self.refusal}
        message |= {"tool_calls": self.tool_calls()} if self.calls else {}
        choice = {"index": 0, "message": message, "finish_reason": self.finish}
        return {"object": "chat.completion", "choices": [choice], "usage": USAGE}

    def chunks(self):
        deltas = [{"role": "assistant", "content": "", "refusal": self.refusal}]
        deltas += [{"content": word} for word in re.findall(r"\S+\s*|\s+", self.text or "")]
        calls = list(enumerate(self.tool_calls()))
        for index, call in calls:
            opening = call | {"index": index, "function": {"name": call["function"]["name"]}}
            deltas.append({"tool_calls": [opening]})
        for half in (slice(5), slice(5, None)):  # the calls' arguments arrive interleaved
            for index, call in calls:
                function = {"arguments": call["function"]["arguments"][half]}
                deltas.append({"tool_calls": [{"index": index, "function": function}]})
        yield from ({"choices": [{"index": 0, "delta": delta}]} for delta in deltas)
        if self.breaks == "error":
            yield {"error": {"message": "The model fell over."}}
        elif not self.breaks:
            yield {"choices": [{"index": 0, "delta": {}, "finish_reason": self.finish}]}
            yield {"choices": [], "usage": USAGE}


@dataclass
class Status:
    code: int
    headers: dict[str, str] = field(default_factory=dict)
    message: str = "Something went wrong."
    error_code: str | None = None


@dataclass
class Raw:
    body: bytes
    content_type: str


@dataclass
class Received:
    path: str
    headers: Any
    body: Any
    time: float


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script if callable(script) else list(script)
        self.requests: list[Received] = []
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def next_reply(self, body):
        if callable(self.script):
            return self.script(body)
        return self.script.pop(0) if self.script else Status(400, message="The script has ended.")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(Received(self.path, self.headers, body, time.monotonic()))
        reply = self.server.next_reply(body)
        reply = Say(reply) if isinstance(reply, str) else reply
        if isinstance(reply, bytes):
            self.begin(200, {"Content-Type": "text/event-stream"} if body.get("stream") else {})
            self.write(reply)
        elif isinstance(reply, Raw):
            self.begin(200, {"Content-Type": reply.content_type})
            self.write(reply.body)
        elif isinstance(reply, Status):
            self.begin(reply.code, reply.headers)
            error = {"message": reply.message, "code": reply.error_code}
            self.write(json.dumps({"error": error}).encode())
        elif body.get("stream"):
            self.begin(200, {"Content-Type": "text/event-stream"})
            for chunk in reply.chunks():
                self.write(f"data: {json.dumps(chunk)}\n\n".encode())
            if not reply.breaks:
                self.write(b"data: [DONE]\n\n")
        else:
            self.begin(200, {})
            self.write(json.dumps(reply.whole()).encode()[: 20 if reply.breaks else None])
        breaks = getattr(reply, "breaks", None)
        if breaks == "hang":
            self.server.closing.wait()
        if breaks in ("drop", "hang"):
            self.close_connection = True
        else:
            self.write(b"")

    def begin(self, code, headers):
        self.send_response(code)
        standard = {"Content-Type": "application/json", "Transfer-Encoding": "chunked"}
        for name, value in (standard | headers).items():
            self.send_header(name, value)
        self.end_headers()

    def write(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def log_message(self, *_):
        pass
