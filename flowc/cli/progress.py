"""Shows a run as it goes, on standard error: tokens, progress messages and what is running."""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from flowc.events import Event
from flowc.state.secrets import Secrets
from flowc.state.shown import shown
from flowc.terminal import as_json, counted, escaped, one_line

_REFRESH = 0.08
_MOST_SHOWN = 5


class Progress:
    """A listener. It only takes notes, and a thread draws them, so it never slows the run.

    Each line has its node's path. Parallel streams get a line each, instead of mixing.
    """

    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._spinner = Spinner("dots")
        self._lines: deque[tuple[str, str]] = deque()
        self._open: dict[str, list[str]] = {}  # the tokens of each path's unfinished line
        self._running: dict[str, None] = {}
        self._nodes = self._calls = 0
        self._began = time.monotonic()
        self._secrets = Secrets()

    def __call__(self, event: Event) -> None:
        path, self._secrets = event.path, event.secrets or self._secrets
        match event.type:
            case "token":
                *ends, rest = str(event.data).split("\n")
                for end in ends:
                    self._lines.append((path, "".join([*self._open.pop(path, ()), end])))
                if rest:
                    self._open.setdefault(path, []).append(rest)
            case "progress":
                self._end_line(path)
                message = shown(event.data)
                text = message if isinstance(message, str) else as_json(message, indent=None)
                self._lines.extend((path, line) for line in text.split("\n"))
            case "node.started":
                self._running[path] = None
            case "node.finished" | "node.failed" | "node.paused" | "node.canceled":
                self._running.pop(path, None)
                self._nodes += event.type == "node.finished"
                for inner in [
                    key for key in self._open if key == path or key.startswith(f"{path}[")
                ]:
                    self._end_line(inner)
            case "tool.finished" | "tool.failed":
                self._calls += 1
                self._end_line(path)

    @contextmanager
    def shown(self) -> Iterator[None]:
        on_terminal, stop = sys.stderr.isatty(), threading.Event()
        live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )

        def draw() -> None:
            while not stop.wait(_REFRESH):
                live.update(self._status())
                self._print_lines()
                if on_terminal:
                    live.refresh()

        if on_terminal:
            live.start()
            self._console.show_cursor()  # or a killed run would leave it hidden
        drawer = threading.Thread(target=draw, name="flowc-progress", daemon=True)
        drawer.start()
        try:
            yield
        finally:
            stop.set()
            drawer.join()
            live.stop()
            for path in list(self._open):
                self._end_line(path)
            self._print_lines()

    def _end_line(self, path: str) -> None:
        if tokens := self._open.pop(path, None):
            self._lines.append((path, "".join(tokens)))

    def _print_lines(self) -> None:
        if lines := [self._labelled(*self._lines.popleft()) for _ in range(len(self._lines))]:
            self._console.out("\n".join(lines))

    def _status(self) -> Group:
        running, streams = list(self._running), islice(self._open.copy().items(), _MOST_SHOWN)
        names = ", ".join(running[:_MOST_SHOWN]) + (", ..." if running[_MOST_SHOWN:] else "")
        done = f"{counted(self._nodes, 'node')} and {counted(self._calls, 'call')} done"
        status = f"{one_line(names)} ({done}, {time.monotonic() - self._began:.0f}s)"
        self._spinner.update(text=Text(status, style="dim"))
        return Group(
            *(Text(self._labelled(path, "".join(line))) for path, line in streams), self._spinner
        )

    def _labelled(self, path: str, line: str) -> str:
        masked = self._secrets.redact(line.removesuffix("\r"))  # a secret may span tokens
        return f"[{one_line(path)}] {escaped(masked)}"
