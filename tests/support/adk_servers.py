"""ADK's own commands, in processes that can find no settings, sign-in or cloud to ask."""

import os
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from support import free_port, program

TESTS = Path(__file__).parents[1]


def adk_env(home, *more_paths):
    kept = {name: text for name, text in os.environ.items() if not name.startswith("GOOGLE_")}
    paths = [*map(str, more_paths), str(TESTS), *filter(None, [os.environ.get("PYTHONPATH")])]
    return kept | {
        "HOME": str(home),
        "PYTHONPATH": os.pathsep.join(paths),
        "NO_GCE_CHECK": "true",
        "GCE_METADATA_HOST": "127.0.0.1:9",
        "GOOGLE_API_KEY": "dummy",
        "GOOGLE_GEMINI_BASE_URL": "http://127.0.0.1:9",
    }


@contextmanager
def serving(agents, *more_options, command="api_server", **env):
    """A client of the server for a folder of agents. Its log and its home are beside that."""
    port, log = free_port(), agents.parent / "log"
    options = f"--host 127.0.0.1 --port {port} --no-reload".split()
    with log.open("w") as output:
        server = subprocess.Popen(
            [program("adk"), command, *options, *more_options, str(agents)],
            cwd=agents.parent,
            env=adk_env(agents.parent) | env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        url = f"http://127.0.0.1:{port}"
        with httpx2.Client(base_url=url, timeout=120, trust_env=False) as client:
            while server.poll() is None:
                with suppress(httpx2.TransportError):
                    client.get("/health")
                    break
                time.sleep(0.2)
            assert server.poll() is None, log.read_text()
            yield client
    finally:
        server.kill()
        server.wait()
