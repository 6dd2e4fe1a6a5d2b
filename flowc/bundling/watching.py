"""Notes which modules and files a flow uses while it is imported."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

_watchers: list[Used] = []


@dataclass(eq=False)
class Used:
    #: The names of the modules that were loaded.
    modules: set[str] = field(default_factory=set)
    #: The files that were opened for reading, as the code spelled them.
    files: set[Path] = field(default_factory=set)


@contextmanager
def watching() -> Iterator[Used]:
    _listen()
    before = dict(sys.modules)
    _watchers.append(used := Used())
    try:
        yield used
    finally:
        _watchers.remove(used)
    now = dict(sys.modules)
    used.modules = {name for name, module in now.items() if before.get(name) is not module}


@cache  # an audit hook cannot be removed, so there is only ever one
def _listen() -> None:
    sys.addaudithook(_note)


def _note(event: str, args: tuple[Any, ...]) -> None:
    if _watchers and event == "open" and isinstance(args[0], str | bytes | os.PathLike):
        path, _, flags = args
        if not flags & (os.O_WRONLY | os.O_CREAT):
            _watchers[-1].files.add(Path(os.fsdecode(path)))
