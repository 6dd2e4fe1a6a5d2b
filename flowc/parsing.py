"""Reads what people wrote: JSON, with errors that say where and why, and Python."""

from __future__ import annotations

import ast
import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from flowc.errors import InputError

#: The most that a document may hold, in bytes.
MAX_INPUT = 256 * 2**20


def parse_json(content: str | bytes, source: str, number: Callable[[str], Any] = float) -> Any:
    """Errors name the source, the line and the cause, but never quote a value: it may be secret.

    `number` reads each number that has a point or an exponent.
    """

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(data := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{source}: the key {key!r} is given twice. Keep one.")
        return data

    if len(content) > MAX_INPUT:
        raise InputError(f"{source} is over {MAX_INPUT >> 20} MiB. Let a node read such data.")
    try:
        return json.loads(content, object_pairs_hook=without_repeats, parse_float=number)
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
    except (ValueError, ArithmeticError):
        raise InputError(f"{source}: a number has too many digits. Give it as text.") from None


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not error.doc.strip():
        return "it is empty. Give {} for no fields."
    # Python 3.13 points at the comma, and earlier versions at the bracket.
    if "trailing comma" in error.msg or (before.endswith(",") and after.startswith(("}", "]"))):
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


def parse_python(source: str | bytes, name: str = "<unknown>") -> ast.Module:
    # Early 3.11 and 3.12 raise this if another thread parses meanwhile, as a traceback does.
    for _ in range(3):
        with suppress(SystemError):
            return ast.parse(source, name)
    return ast.parse(source, name)
