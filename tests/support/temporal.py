"""Temporal's own development server, on a free port of the loopback interface."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

import pytest

from support import free_port, program

# The defaults poll each task queue 20 times a second, which makes every step wait.
QUICK = {
    "history.transferProcessorMaxPollRPS": 10000,
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
}


class TemporalServer:
    """With `durable`, it keeps its runs in a file, and can be killed and started again."""

    def __init__(self, folder, *, durable=False, settings=QUICK):
        self.folder, self.port, self.process = Path(folder), free_port(), None
        self.address = f"127.0.0.1:{self.port}"
        self.program = program("temporal")
        self.arguments = [
            f"--dynamic-config-value={key}={value}" for key, value in settings.items()
        ]
        self.arguments += [f"--db-filename={self.folder / 'temporal.db'}"] if durable else []
        #: What clients and workers need in their environment.
        self.env = {
            "TEMPORAL_ADDRESS": self.address,
            "TEMPORAL_NAMESPACE": "default",
            "TEMPORAL_CONFIG_FILE": str(self.folder / "temporal.toml"),
            "TEMPORAL_VERSION_CHECK_DISABLED": "1",
            "FLOWC_TEMPORAL_LOST_AFTER": "10",
            "FLOWC_PAYLOADS": str(self.folder / "payloads"),
        }

    def start(self):
        env, log = os.environ | self.env, self.folder / "server.log"
        (self.folder / "temporal.toml").touch()
        command = ["server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={self.port}"]
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [self.program, *command, *self.arguments], env=env, stdout=output, stderr=output
            )
        ready = [self.program, "operator", "namespace", "describe", "--namespace=default"]
        deadline = time.monotonic() + 120
        while subprocess.run(ready, env=env, capture_output=True).returncode:
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Temporal did not start: {log.read_text()}")
            time.sleep(0.1)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


@contextmanager
def workers(server, flow, count, **env):
    """`flowc worker` processes, once they have all started."""
    command = [sys.executable, "-m", "flowc", "worker", flow]
    processes = [
        subprocess.Popen(
            command, env=os.environ | server.env | env, stderr=subprocess.PIPE, text=True
        )
        for _ in range(count)
    ]
    try:
        for process in processes:
            line = process.stderr.readline()
            assert line.startswith("Working on"), line + process.stderr.read()
            threading.Thread(
                target=sys.stderr.writelines, args=[process.stderr], daemon=True
            ).start()
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.02)


async def pending_of(handle):
    """A workflow's requests, once it has paused."""
    while not (pending := await handle.query("pending")):
        await asyncio.sleep(0.02)
    return pending


def with_a_worker_beside(module, **options):
    """A runner that relies on outside workers, with one of those in this process.

    The two share the flow's closures and the options, but all else goes through the server.
    """
    from flowc_temporal.client.runner import TemporalRunner
    from flowc_temporal.runtime.worker import working

    stack = AsyncExitStack()
    module.TASK_QUEUE += f"-{os.urandom(6).hex()}"  # other tests' flows have the same shape

    class Beside(TemporalRunner):
        started = False

        async def _reach(self):
            if not self.started:
                self.started = True
                activities = module.Activities(
                    executor=self.options.executor, deps=self.options.deps
                )
                await stack.enter_async_context(
                    working(await self.client(), module.TASK_QUEUE, module.Workflow, activities)
                )
            await super()._reach()

        async def close(self):
            await super().close()
            await stack.aclose()

    return Beside(module, workers="outside", **options)


@pytest.fixture(scope="session")
def temporal_server(tmp_path_factory):
    with TemporalServer(tmp_path_factory.mktemp("temporal")) as server:
        yield server


@pytest.fixture
def temporal(temporal_server, monkeypatch):
    """The server, with this process's environment pointing at it."""
    for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "FLOWC_TEMPORAL_"))]:
        monkeypatch.delenv(name)
    for name, value in temporal_server.env.items():
        monkeypatch.setenv(name, value)
    return temporal_server
