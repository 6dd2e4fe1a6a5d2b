"""Tasks a second and report latency over HTTP, beside `@flowgram.ai/runtime-js`. It needs npm."""

import asyncio
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.timing import table

TASKS, CLIENTS = int(os.environ.get("FLOWC_BENCHMARK_TASKS", 1_000)), 50
FLOWC = [sys.executable, "-m", "flowc", "serve", "--port", "0", "--store"]
PEER = Path(__file__).with_name("serving_peer.mjs").read_text(encoding="utf-8")
SERVERS = {
    "flowc, durable": [*FLOWC, "runs.db"],
    "flowc, in memory": [*FLOWC, ":memory:"],
    "runtime-js, in memory": ["node", "--input-type=module", "--eval", PEER],
}


def canvas(conditions):
    """Start, a line of conditions, and End, in the form that both servers run."""
    declared = {"type": "object", "properties": {"n": {"type": "integer"}}}
    n = {"type": "ref", "content": ["start", "n"]}
    test = {"left": n, "operator": "gte", "right": {"type": "constant", "content": 0}}
    rule = {"conditions": [{"key": "yes", "value": test}]}
    parts = [("start", "start", {"outputs": declared})]
    parts += [(f"if{index}", "condition", rule) for index in range(conditions)]
    parts += [("end", "end", {"inputs": declared, "inputsValues": {"n": n}})]
    edges = [
        {"sourceNodeID": a, "targetNodeID": b} | ({} if a == "start" else {"sourcePortID": "yes"})
        for (a, _, _), (b, _, _) in itertools.pairwise(parts)
    ]
    nodes = [{"id": id, "type": type, "meta": {}, "data": data} for id, type, data in parts]
    return json.dumps({"nodes": nodes, "edges": edges})


@asynccontextmanager
async def connection(port):
    """A bare client, as a full one would cost more than the servers do."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def ask(path, body=""):
        head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nhost: localhost\r\n"
        writer.write(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
        headers = (await reader.readuntil(b"\r\n\r\n")).lower()
        assert headers.split()[1] == b"200", headers
        size = int(headers.partition(b"content-length:")[2].split()[0])
        return json.loads(await reader.readexactly(size) or "null")

    yield ask
    writer.close()


async def run_tasks(port, schema, count):
    """Each client starts its share, and then waits for each result. Returns a task's id."""

    async def client(numbers):
        async with connection(port) as ask:
            bodies = {n: json.dumps({"schema": schema, "inputs": {"n": n}}) for n in numbers}
            ids = {n: (await ask("/api/task/run", body))["taskID"] for n, body in bodies.items()}
            for n, id in ids.items():
                while (result := await ask(f"/api/task/result?taskID={id}")) is None:
                    await asyncio.sleep(0.05)
                assert result == {"n": n}, result
            return id

    return (await asyncio.gather(*(client(range(i, count, CLIENTS)) for i in range(CLIENTS))))[-1]


async def latency(port, path, check):
    times = []
    async with connection(port) as ask:
        for _ in range(200):
            started = time.perf_counter()
            reply = await ask(path)
            times.append(time.perf_counter() - started)
            assert check(reply), reply
    return statistics.median(times) * 1000


async def measure(port, size, has_list):
    schema, count = canvas(size - 2), max(CLIENTS, TASKS * 2 // size)
    await run_tasks(port, schema, CLIENTS)
    started = time.perf_counter()
    id = await run_tasks(port, schema, count)
    rate = count / (time.perf_counter() - started)
    report = await latency(
        port, f"/api/task/report?taskID={id}", lambda r: len(r["reports"]) == size
    )
    return rate, report, await latency(port, "/tasks", lambda r: len(r) == 50) if has_list else ""


def rows(folder):
    for name, command in SERVERS.items():
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=folder, **quiet) as server:
            try:
                port = int(server.stderr.readline().split()[2].rpartition(":")[2])
                for size in (2, 10):
                    yield name, size, *asyncio.run(measure(port, size, "flowc" in name))
            finally:
                server.terminate()


def main():
    with tempfile.TemporaryDirectory() as folder:
        install = ["npm", "install", "--silent", "--no-package-lock", "--ignore-scripts"]
        subprocess.run([*install, "--prefix", folder, "@flowgram.ai/runtime-js@1.0.9"], check=True)
        table(["Server", "Nodes", "Tasks a second", "Report (ms)", "Run list (ms)"], rows(folder))


if __name__ == "__main__":
    main()
