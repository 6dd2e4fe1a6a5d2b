"""Reads what a module imports from its source, without running it."""

from __future__ import annotations

import ast
import importlib.util
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from flowc.errors import UsageError
from flowc.parsing import parse_python

_NEVER_DEPLOYED = {"TYPE_CHECKING", "typing.TYPE_CHECKING", "__name__ == '__main__'"}


def called(node: ast.AST) -> str:
    """The last name of the function that a call calls."""
    function = node.func if isinstance(node, ast.Call) else None
    return str(getattr(function, "attr", getattr(function, "id", "")))


def parse(file: Path) -> ast.Module:
    """Without the blocks that only a type checker or a script's own start would enter."""
    try:
        tree = parse_python(file.read_bytes() if file.suffix == ".py" else "", str(file))
    except SyntaxError as error:
        raise UsageError(f"{file}:{error.lineno} is not valid Python: {error.msg}.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_DEPLOYED:
            node.body = []
    return tree


def tried(tree: ast.Module) -> Iterator[ast.AST]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Try) and node.handlers:
            yield from ast.walk(node)


def imported(
    node: ast.AST, package: str, starting_with: Callable[[str], list[str]]
) -> tuple[list[str], list[str]]:
    """The modules that a node imports, and the names that may be modules too.

    `starting_with` lists the modules for a name of which only the start is known.
    """
    with suppress(ImportError):  # a relative import that leads out of its package
        match node:
            case ast.Import(names):
                return [alias.name for alias in names], []
            case ast.ImportFrom(module, names, level):
                base = importlib.util.resolve_name("." * level + (module or ""), package)
                if names[0].name == "*":
                    return [base], starting_with(f"{base}.")
                return [base], [f"{base}.{alias.name}" for alias in names]
            case ast.Call(args=[first, *_]) if called(node) in ("import_module", "__import__"):
                start, is_whole = _known_start(first, package)
                if start.startswith("."):
                    start = importlib.util.resolve_name(f"{start}_", package)[:-1]
                return [], [start] if is_whole else starting_with(start)
    return [], []


def _known_start(node: ast.expr, package: str) -> tuple[str, bool]:
    """As much of a text as the source spells out, and whether that is all of it."""
    match node:
        case ast.Constant(str(text)):
            return text, True
        case ast.Name("__package__"):
            return package, True
        case ast.FormattedValue(value):
            return _known_start(value, package)
        case ast.BinOp(left, ast.Add(), right):
            return _known_start(ast.JoinedStr([left, right]), package)
        case ast.JoinedStr(parts):
            start = ""
            for text, is_whole in (_known_start(part, package) for part in parts):
                start += text
                if not is_whole:
                    return start, False
            return start, True
    return "", False
