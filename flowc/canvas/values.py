"""A node's bound values: constants, references, templates and expressions."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Final

from flowc.canvas.masking import is_secret_name, precedes_secret
from flowc.canvas.schemas import from_editor, is_number, strict_json
from flowc.ir.graph import Mistake

#: What a reference gives when its node did not run, or has no such output.
ABSENT: Final[Any] = object()
_KINDS = ("constant", "ref", "template", "expression")
_PLACEHOLDER = re.compile(r"\{\{([^{}]+)\}\}|\$\{([^{}]+)\}")
_NAME = re.compile(r"[\w$-]+")
_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@dataclass(frozen=True, slots=True)
class Constant:
    value: Any


@dataclass(frozen=True, slots=True)
class Ref:
    root: str
    path: tuple[str, ...]

    def __str__(self) -> str:
        return ".".join((self.root, *self.path))


@dataclass(frozen=True, slots=True)
class Template:
    pieces: tuple[str | Ref, ...]


class Named(dict[str, Any]):
    """Values by name. It is never a value itself, even if the names are "type" and "content"."""


Lookup = Callable[[Ref], Any]


def as_text(value: Any) -> str:
    """Text as it is, nothing for an absent value, and JSON for any other."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e21:
        return str(int(value))
    return "" if value is None or value is ABSENT else _json(value)


def resolve(part: Any, lookup: Lookup) -> Any:
    """A parsed value, or a tree of them, as data. What is absent is left out."""
    match part:
        case Constant(value):
            return value
        case Ref():
            return lookup(part)
        case Template(pieces):
            return "".join(p if isinstance(p, str) else as_text(lookup(p)) for p in pieces)
        case dict():
            return {k: v for k, p in part.items() if (v := resolve(p, lookup)) is not ABSENT}
        case list():
            return [v for p in part if (v := resolve(p, lookup)) is not ABSENT]
    return part


@dataclass
class Parser:
    """Parses one node's values, and notes what they refer to."""

    #: What each root that the node can see stands for.
    roots: Mapping[str, str]
    #: The loop around each node that is inside one.
    loops: Mapping[str, str]
    suggest: Callable[[str, Iterable[str]], str]
    refs: list[Ref] = field(default_factory=list)
    #: Those that end up as keys.
    secret_refs: list[Ref] = field(default_factory=list)
    mistakes: list[Mistake] = field(default_factory=list)

    def parse(self, raw: Any, secret: bool = False) -> Any:
        """The same tree, with each `{type, content}` in it parsed."""
        if isinstance(raw, list):
            return [self.parse(item, secret) for item in raw]
        if not isinstance(raw, dict):
            return raw
        kind, content = None if isinstance(raw, Named) else raw.get("type"), raw.get("content")
        if kind == "constant":
            schema = raw.get("schema")
            return Constant(from_editor(content, schema) if isinstance(schema, dict) else content)
        if kind in _KINDS and content in (None, [], ""):
            return Constant("" if kind == "template" else ABSENT)
        if kind == "ref" and isinstance(content, list):
            return self._ref([str(step) for step in content], secret)
        if kind == "template" and isinstance(content, str):
            return self._template(content, secret)
        if kind == "expression":
            return self._expression(as_text(content).strip(), secret)
        if kind in _KINDS or (isinstance(kind, str) and "content" in raw):
            fix = "Use a constant, a ref (a list of names), a template or an expression (text)."
            self.mistakes.append(Mistake("bad-value", f"has a bad value of type {kind!r}.", fix))
            return Constant(ABSENT)
        return {name: self.parse(v, secret or is_secret_name(name)) for name, v in raw.items()}

    def _ref(self, steps: list[str], secret: bool) -> Ref:
        root, *path = steps
        ref = Ref(self.roots.get(root, root), tuple(path))
        if root in self.roots:
            self.refs.append(ref)
            self.secret_refs += [ref] if secret else []
        elif root in self.loops:
            message = f"refers to {root!r}, which exists only inside loop {self.loops[root]!r}."
            fix = "Collect the value in that loop's outputs, and refer to the loop."
            self.mistakes.append(Mistake("unknown-node", message, fix))
        else:
            fix = "Correct it." if self.mistakes else self.suggest(root, self.roots)
            self.mistakes.append(Mistake("unknown-node", f"refers to no node: {root!r}.", fix))
        return ref

    def _template(self, text: str, secret: bool) -> Template:
        pieces: list[str | Ref] = []
        end = 0
        for found in _PLACEHOLDER.finditer(text):
            steps = _steps(found[1] or found[2])
            # Other braces are the text's own, as in a prompt that quotes JSON or a shell script.
            if steps[0] in self.roots or (found[1] and _NAME.fullmatch(steps[0])):
                before, end = text[end : found.start()], found.end()
                pieces += [before, self._ref(steps, secret or precedes_secret(before))]
        return Template(tuple(piece for piece in (*pieces, text[end:]) if piece))

    def _expression(self, text: str, secret: bool) -> Any:
        with suppress(ValueError):
            if isinstance(value := strict_json(text.lower()), bool) or is_number(value):
                return Constant(value)
        if whole := _PLACEHOLDER.fullmatch(text):
            return self._ref(_steps(whole[1] or whole[2]), secret)
        steps = _steps(text)
        if steps[1:] and steps[0] in self.roots and all(map(_NAME.fullmatch, steps)):
            return self._ref(steps, secret)
        return self._template(text, secret)


def _steps(path: str) -> list[str]:
    return re.sub(r"\[(\d+)\]", r".\1", path.strip()).split(".")
