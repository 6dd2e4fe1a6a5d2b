"""Runs scripts in worker processes, so that one which hangs or crashes takes nothing with it.

Workers are driven from threads, as they outlive any one event loop.
"""

from __future__ import annotations

import asyncio
import atexit
import importlib.util
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from flowc.canvas.schemas import strict_json
from flowc.canvas.settings import MIB, Limits, NodeError
from flowc.errors import TimedOut
from flowc.forks import in_forked_child

Worker = subprocess.Popen[bytes]
#: More than there are cores, so that a few scripts that spin do not hold up the others.
MAX_WORKERS = max(16, 2 * (os.cpu_count() or 1))
_threads = ThreadPoolExecutor(MAX_WORKERS, thread_name_prefix="flowc-script")
_idle: list[Worker] = []


async def run_script(script: str, params: dict[str, Any], limits: Limits) -> dict[str, Any]:
    """What `main({params})` returns, as a node's outputs. Raises `NodeError` or `TimedOut`."""
    request = [script, json.dumps(params), limits.code_seconds, limits.code_bytes]
    job = _Job(json.dumps([*request, limits.response_bytes]).encode() + b"\n", limits.code_seconds)
    try:
        line = await asyncio.wrap_future(_threads.submit(job.run))
    except asyncio.CancelledError:
        job.cancel()
        raise
    try:
        reply = strict_json(line.decode())
    except ValueError as error:
        raise NodeError(f"The script's result cannot be used: {error}.") from None
    if reply.get("limit") == "memory":
        raise NodeError(
            f"The script needs over {limits.code_bytes / MIB:g} MiB of memory. "
            "Use less, or raise Limits.code_bytes."
        )
    if reply.get("limit") == "result":
        raise NodeError(
            f"The script's result is over {limits.response_bytes:,} bytes. "
            "Return less, or raise Limits.response_bytes."
        )
    if "error" in reply:
        raise NodeError(f"The script failed: {reply['error']}")
    value, printed = reply.get("value"), reply.get("stdout")
    outputs = value if isinstance(value, dict) else {} if value is None else {"result": value}
    return {"stdout": printed, **outputs} if printed else outputs


class _Job:
    def __init__(self, request: bytes, seconds: float) -> None:
        self._request, self._seconds = request, seconds
        self._lock, self._canceled = threading.Lock(), False
        self._worker: Worker | None = None

    def run(self) -> bytes:
        worker, line, started = _take_worker(), b"", time.monotonic()
        assert worker.stdin and worker.stdout
        with self._lock:
            self._worker = worker
        if not self._canceled:
            with suppress(OSError):
                worker.stdin.write(self._request)
                worker.stdin.flush()
                line = worker.stdout.readline()
        with self._lock:
            self._worker = None
        if line.endswith(b"\n") and not self._canceled:
            _idle.append(worker)
            return line
        _stop(worker)
        if time.monotonic() - started >= self._seconds:
            raise TimedOut(
                f"The script did not finish in {self._seconds:g} s. "
                "Make it quicker, or raise Limits.code_seconds."
            )
        raise NodeError(f"The script's process ended with status {worker.returncode}.")

    def cancel(self) -> None:
        with self._lock:
            self._canceled = True
            if self._worker:
                self._worker.kill()


def _take_worker() -> Worker:
    with suppress(IndexError):
        while (worker := _idle.pop()).poll() is not None:
            _stop(worker)
        return worker
    engine: Any = importlib.util.find_spec("quickjs")
    # It gets none of this process's environment, and so none of its keys.
    environment = {name: os.environ[name] for name in _NEEDED if name in os.environ}
    return subprocess.Popen(
        [sys.executable, "-S", "-P", str(Path(__file__).with_name("sandbox_worker.py"))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C is for the parent to act on
        env=environment | {"PYTHONPATH": str(Path(engine.origin).parents[1])},
    )


_NEEDED = ("SYSTEMROOT", "LD_LIBRARY_PATH", "PYTHONHOME", "TZ")


def _stop(worker: Worker) -> None:
    with suppress(OSError), worker:
        worker.kill()


@atexit.register
def _stop_idle() -> None:
    while _idle:
        _stop(_idle.pop())


in_forked_child(_idle.clear)
