"""Standard output, kept apart from whatever the user's code prints."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from typing import Any, TextIO

from flowc.terminal import one_line


def reserve_stdout() -> TextIO:
    """The real standard output. From now on, anything else that is printed goes to standard error.

    It moves the descriptor, so it also holds for child processes, C code and threads that linger.
    """
    sys.stdout.flush()
    reserved = open(os.dup(1), "w", buffering=1, encoding="utf-8")  # noqa: SIM115
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return reserved


def print_json(data: Any, file: TextIO | None = None) -> None:
    print(json.dumps(data), file=file, flush=True)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Plain columns, which never wrap or shorten an id."""
    cells = [headings, *([one_line(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
