"""`langgraph dev` on a project, on loopback."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager

import httpx2

from support import free_port, program


@contextmanager
def dev_server(project, **env):
    port = free_port()
    options = f"dev --host 127.0.0.1 --port {port} --no-browser --no-reload"
    with (project.parent / "log").open("w+") as log:
        server = subprocess.Popen(
            [program("langgraph"), *options.split()],
            cwd=project,
            env=os.environ | env,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            url = f"http://127.0.0.1:{port}"
            with httpx2.Client(base_url=url, timeout=120, trust_env=False) as client:
                while not is_up(client):
                    assert server.poll() is None, (project.parent / "log").read_text()
                    time.sleep(0.2)
                yield client
        finally:
            os.killpg(server.pid, signal.SIGKILL)
            server.wait()


def is_up(client):
    try:
        return client.get("/ok").is_success
    except httpx2.TransportError:
        return False
