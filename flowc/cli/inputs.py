"""Reads JSON that the command line gives as text, as a file's path, or as `-`."""

from __future__ import annotations

import json
import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from flowc.errors import InputError

#: The most that a file or standard input may hold, in bytes.
MAX_INPUT = 256 * 2**20


def read_input(text: str | None, option: str = "--input") -> Any:
    """The data that `option` gives, or `{}` if it was left out. Raises `InputError`."""
    if text is None:
        return {}
    if text == "-":
        return parse_json(sys.stdin.buffer.read(MAX_INPUT + 1), "standard input")
    path = os.path.expanduser(text)
    if text.lstrip().startswith(("{", "[")) and not os.path.exists(path):
        return parse_json(text, option)
    try:
        with Path(path).open("rb") as file:
            return parse_json(file.read(MAX_INPUT + 1), text)
    except OSError as error:
        raise InputError(
            f"{option} is not a JSON object, and cannot be read as a file ({error.strerror}: "
            f"{text[:200]!r}). Give JSON such as '{{\"field\": 1}}', a file's path, or -."
        ) from None


def parse_json(content: str | bytes, source: str) -> Any:
    """Errors name the source, the line and the cause, but never quote a value: it may be secret."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(data := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{source}: the key {key!r} is given twice. Keep one.")
        return data

    if len(content) > MAX_INPUT:
        raise InputError(f"{source} is over {MAX_INPUT >> 20} MiB. Let a node read such data.")
    try:
        return json.loads(content, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        place = f"{source}:{error.lineno}:{error.colno}"
        raise InputError(f"{place}: not valid JSON: {_cause(error)}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}:{line}: this is not UTF-8. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{source}: the JSON is nested too deeply. Flatten it.") from None
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{source}: a number has too many digits. Give it as text.") from None


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not error.doc.strip():
        return "it is empty. Give {} for no fields."
    if before.endswith(",") and after.startswith(("}", "]")):
        return "a comma follows the last item. Remove it."
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments. Remove this one."
    if after.startswith(("'", "\u201c", "\u2018")):
        return 'text and keys take straight double quotes (").'
    if after.startswith("```"):
        return "this is a Markdown fence. Remove it, and the closing one."
    if after.startswith(("True", "False", "None")):
        return "write true, false and null in lower case."
    return f"{error.msg.removesuffix(' at').removesuffix(' starting')}."
