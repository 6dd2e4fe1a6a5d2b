"""Builds small canvases, and serves the remote end of their HTTP."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from flowc import FlowRunner
from flowc.canvas import canvas_outputs, parse_canvas


def ref(path):
    return {"type": "ref", "content": path.split(".")}


def const(value):
    return {"type": "constant", "content": value}


def template(text):
    return {"type": "template", "content": text}


def schema(required=(), **types):
    properties = {k: {"type": v} if isinstance(v, str) else v for k, v in types.items()}
    return {"type": "object", "properties": properties, "required": list(required)}


def node(id, type, values=None, **data):
    return {"id": id, "type": type, "data": data | ({"inputsValues": values} if values else {})}


def start(required=(), **types):
    return node("s", "start", outputs=schema(required, **types))


def end(**values):
    return node("e", "end", values)


def code(id, source, **values):
    return node(id, "code", values, script={"language": "javascript", "content": source})


def rule(key, left, operator, *right):
    value = {"left": ref(left), "operator": operator}
    return {"key": key, "value": value | ({"right": const(*right)} if right else {})}


def http(url, method="GET", id="h", **data):
    return node(id, "http", api={"method": method, "url": template(url)}, **data)


def edges(text):
    """From text such as "s>c c:yes>a", where "yes" is a port."""
    found = []
    for edge in text.split():
        source, target = edge.split(">")
        source, _, port = source.partition(":")
        found.append({"sourceNodeID": source, "targetNodeID": target})
        found[-1].update({"sourcePortID": port} if port else {})
    return found


def canvas(*nodes, wiring=None):
    """Without `wiring`, the nodes run in a line."""
    ids = [each["id"] for each in nodes]
    line = " ".join(f"{a}>{b}" for a, b in zip(ids, ids[1:], strict=False))  # noqa: RUF007
    return {"nodes": list(nodes), "edges": edges(line if wiring is None else wiring)}


def loop(id, over, *blocks, wiring=None, **outputs):
    body = canvas(*blocks, wiring=wiring)
    head = node(id, "loop", loopFor=ref(over), loopOutputs=outputs)
    return head | {"blocks": body["nodes"], "edges": body["edges"]}


async def outputs_of(document, inputs=None, settings=None, **options):
    return canvas_outputs(await FlowRunner(parse_canvas(document, settings), **options).run(inputs))


@contextmanager
def remote(answer=lambda request: (200, {}, "ok"), tls=None):
    """A loopback server. `answer(request)` gives (status, headers, body), or None to hang up."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            headers = {name.lower(): value for name, value in self.headers.items()}
            request = SimpleNamespace(
                method=self.command, path=self.path, headers=headers, body=body.decode()
            )
            requests.append(request)
            if (reply := answer(request)) is None:
                return
            status, headers, body = reply
            body = body.encode() if isinstance(body, str) else body
            self.send_response(status)
            for name, value in {"content-length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = handle_any

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        try:
            yield SimpleNamespace(
                host=host, port=server.server_port, url=f"http://{host}", requests=requests
            )
        finally:
            server.shutdown()


def completion(text):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    body = {"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}
    return 200, {"content-type": "application/json"}, json.dumps(body)
