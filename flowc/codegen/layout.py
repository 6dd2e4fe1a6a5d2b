"""Lays out Python as `ruff format` would, with users' text only in literals and comments."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

WIDTH = 88


@dataclass(frozen=True)
class Expression:
    """`head`, or else `head` + the parts with commas + `tail`."""

    head: str
    parts: Sequence[Expression] = ()
    tail: str = ""
    comment: str = ""
    #: Whether the later lines of `head` must keep their indentation, as those of a string do.
    is_verbatim: bool = False

    def prefixed(self, prefix: str) -> Expression:
        return replace(self, head=prefix + self.head)

    def flat(self) -> str:
        """On one line, without comments."""
        single = (
            ","
            if len(self.parts) == 1
            and self.head.endswith("(")
            and not re.search(r"\w\($", self.head)
            else ""
        )
        return self.head + ", ".join(part.flat() for part in self.parts) + single + self.tail

    def lines(self, indent: int = 0, suffix: str = "") -> list[str]:
        pad = " " * indent
        line = pad + self.flat() + suffix
        if self.parts and (len(line) > WIDTH or "\n" in line or self._inner_comments()):
            inner = [line for part in self.parts for line in part.lines(indent + 4, ",")]
            return [pad + self.head, *inner, pad + self.tail + suffix]
        if not self.comment:
            return [line if self.is_verbatim else line.replace("\n", f"\n{pad}")]
        note = f"# {comment(self.comment, WIDTH - indent - 2)}".rstrip()
        return [f"{line}  {note}"] if len(line + note) + 2 <= WIDTH else [pad + note, line]

    def statement(self, indent: int = 0) -> str:
        """`text`, with a note to formatters if they would lay the user's code out another way."""
        lines = self.lines(indent)
        is_irregular = any(len(line.encode()) > WIDTH or "\n" in line for line in lines)
        return "\n".join(lines) + ("  # fmt: skip" if is_irregular else "")

    def text(self, indent: int = 0) -> str:
        return "\n".join(self.lines(indent))

    def _inner_comments(self) -> bool:
        return any(part.comment or part._inner_comments() for part in self.parts)


def quoted(text: str) -> str:
    """A string literal, in double quotes unless that takes more escapes."""
    if text.count('"') > text.count("'"):
        return repr(text)
    body = repr(f"'\"{text}")[4:-1]  # with both quotes in it, repr escapes only single ones
    literal = (
        '"' + re.sub(r"\\.|\"", lambda m: {"\\'": "'", '"': '\\"'}.get(m[0], m[0]), body) + '"'
    )
    assert ast.literal_eval(literal) == text
    return literal


def comment(text: str, width: int = 70) -> str:
    """Text that stays within one comment, and gives no tool an order."""
    printable = "".join(c if c.isprintable() and c != "#" else " " for c in text)
    return printable if len(printable) <= width else printable[: max(width - 3, 0)] + "..."
