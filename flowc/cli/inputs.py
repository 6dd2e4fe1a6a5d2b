"""Reads JSON that the command line gives as text, as a file's path, or as `-`."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from flowc.errors import InputError
from flowc.parsing import MAX_INPUT, parse_json
from flowc.state.json_data import read_number


def read_input(text: str | None, option: str = "--input") -> Any:
    """The data that `option` gives, or `{}` if it was left out. Raises `InputError`."""
    if text is None:
        return {}
    if text == "-":
        return parse_json(sys.stdin.buffer.read(MAX_INPUT + 1), "standard input", read_number)
    path = os.path.expanduser(text)
    if text.lstrip().startswith(("{", "[")) and not os.path.exists(path):
        return parse_json(text, option, read_number)
    try:
        with Path(path).open("rb") as file:
            return parse_json(file.read(MAX_INPUT + 1), text, read_number)
    except OSError as error:
        raise InputError(
            f"{option} is not a JSON object, and cannot be read as a file ({error.strerror}: "
            f"{text[:200]!r}). Give JSON such as '{{\"field\": 1}}', a file's path, or -."
        ) from None
