"""Makes any text fit to show on a terminal."""

from __future__ import annotations

import json
import re
import sys
import textwrap
from collections.abc import Mapping
from typing import Any

# Controls but tab and newline, marks that reorder or break lines, and lone surrogates.
_HARMFUL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: str) -> str:
    """`text` with control characters escaped as JSON would escape them."""
    return _HARMFUL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def one_line(text: object) -> str:
    """Escaped text that cannot pass itself off as further lines of output."""
    return escaped(str(text)).replace("\n", "\\n").replace("\t", " ")


def as_json(data: Any, indent: int | None = 2) -> str:
    """JSON data for people to read."""
    return escaped(json.dumps(data, indent=indent, ensure_ascii=False))


def say(text: str = "", end: str = "\n") -> None:
    """Writes to standard error, which leaves standard output to results."""
    print(escaped(text), end=end, file=sys.stderr, flush=True)


def can_prompt() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def describe_request(request: Mapping[str, Any]) -> str:
    """What a request asks, given its `to_dict()`. The payload is never cut short."""
    where = request["path"] or request["node"]
    if request["kind"] == "node":
        title = f"Node {where} waits for approval."
    elif request["kind"] == "tool":
        title = f"Tool {request['tool']}{f', in {where},' if where else ''} waits for approval."
    else:
        title = f"Node {where} asks: {request['question']}"
    title = escaped(title).replace("\n", "\n  ")
    if (payload := request["payload"]) is None:
        return title
    shown = escaped(payload if isinstance(payload, str) else as_json(payload))
    return f"{title}\n{textwrap.indent(shown, '  ')}"
