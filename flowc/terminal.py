"""Makes any text fit to show on a terminal."""

from __future__ import annotations

import json
import re
import sys
from typing import Any

from flowc.state.secrets import redact

# Controls but tab and newline, marks that reorder or break lines, and lone surrogates.
_HARMFUL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """`text` without secrets, and with control characters escaped as JSON would escape them."""
    return _HARMFUL.sub(lambda found: f"\\u{ord(found[0]):04x}", redact(text))


def one_line(text: object) -> str:
    """Harmless text that cannot pass itself off as further lines of output."""
    return harmless(str(text)).replace("\n", "\\n").replace("\t", " ")


def as_json(data: Any, indent: int | None = 2) -> str:
    """JSON data for people to read."""
    return harmless(json.dumps(data, indent=indent, ensure_ascii=False))


def say(text: str = "", end: str = "\n") -> None:
    """Writes to standard error, which leaves standard output to results."""
    print(harmless(text), end=end, file=sys.stderr, flush=True)
