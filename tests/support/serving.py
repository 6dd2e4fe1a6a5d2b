"""Task servers on loopback, in this process or as `flowc serve`."""

import asyncio
import json
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx2

from flowc.serve import Access, TaskService
from flowc.serve.http.server import Server


def client_of(url, **options):
    return httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60, **options)


@asynccontextmanager
async def served(*flows, access=None, store=":memory:", **options):
    """A client, which has the server's `service` and `url`."""
    async with TaskService(flows, store=store, **options) as service:
        server = Server(service, access or Access(), "127.0.0.1", 0)
        serving = asyncio.create_task(server.serve())
        try:
            async with client_of(server.url) as client:
                client.service, client.url = service, server.url
                yield client
        finally:
            server.should_exit = True
            await serving


@contextmanager
def command(folder, *args, **variables):
    """The process of `flowc serve`, which has its `url`."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("FLOWC_")}
    env |= {"PYTHONPATH": str(Path(__file__).parent.parent), **variables}
    words = [sys.executable, "-m", "flowc", "serve", "--port", "0", *map(str, args)]
    with subprocess.Popen(words, cwd=folder, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while not (found := re.search(r"Serving on (\S+)", said)):
                said += (line := process.stderr.readline())
                assert line, said
            process.url = found[1]
            yield process
        finally:
            process.kill()


def submission(canvas, **inputs):
    return {"schema": json.dumps(canvas), "inputs": inputs}


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)
