"""Finds a lambda's text, and the names that it needs, so that generated code can copy it."""

from __future__ import annotations

import ast
import dis
import linecache
import re
import textwrap
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import NamedTuple

from flowc.codegen.layout import Expression
from flowc.parsing import parse_python

_MULTILINE_TEXT = re.compile(r"'''|\"\"\"|\\\n")
_MANGLED = re.compile(r"\b__\w*[^\W_]\b")


class Lambda(NamedTuple):
    text: Expression
    #: The globals and builtins that it reads. None if a copy could behave differently.
    names: frozenset[str] | None


class _Module(NamedTuple):
    lines: list[bytes]
    codes: frozenset[CodeType]
    #: By their first lines, the innermost first.
    lambdas: dict[int, list[ast.Lambda]]
    #: The globals that are assigned more than once. An import would keep their value of the moment.
    rebound: frozenset[str]


def find_lambda(fn: FunctionType) -> Lambda | None:
    """None if its source is not at hand, or has changed since it was imported."""
    code = fn.__code__
    linecache.checkcache(code.co_filename)
    module = _read("".join(linecache.getlines(code.co_filename)))
    if module is None or code not in module.codes:
        return None
    spots = [(line or 0, column or 0) for line, _, column, end in code.co_positions() if end]
    for node in (candidates := module.lambdas.get(code.co_firstlineno, [])):
        body = node.body
        start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        if len(candidates) == 1 or (spots and all(start <= spot <= end for spot in spots)):
            text, names = _text(node, module.lines), _globals_read(code)
            defaults = filter(None, [*node.args.defaults, *node.args.kw_defaults])
            stands_alone = (
                not (code.co_freevars or names & {*module.rebound, "globals"})
                and all(isinstance(default, ast.Constant) for default in defaults)
                and not _MANGLED.search(text.head)
            )
            return Lambda(text, names if stands_alone else None)
    return None


def _text(node: ast.Lambda, source: list[bytes]) -> Expression:
    lines = source[node.lineno - 1 : node.end_lineno]
    margin = lines[0][: len(lines[0]) - len(lines[0].lstrip())].decode()
    lines[-1] = lines[-1][: node.end_col_offset]
    first, _, rest = b"\n".join(lines)[node.col_offset :].decode().partition("\n")
    if not rest or _MULTILINE_TEXT.search(f"{first}\n{rest}"):
        return Expression(f"{first}\n{rest}" if rest else first, is_verbatim=True)
    return Expression(first + textwrap.dedent(f"{margin}.\n{rest}").lstrip()[1:])


def _globals_read(code: CodeType) -> frozenset[str]:
    return frozenset(_names(code, "LOAD_GLOBAL"))


def _names(code: CodeType, *operations: str) -> Iterator[str]:
    for each in _codes(code):
        yield from (step.argval for step in dis.get_instructions(each) if step.opname in operations)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


@lru_cache(maxsize=8)
def _read(source: str) -> _Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python gave them when it imported this
            tree = parse_python(source)
            code = compile(tree, "", "exec", dont_inherit=True)
    except SyntaxError:  # a notebook's cell
        return None
    lambdas: dict[int, list[ast.Lambda]] = {}
    rebound: set[str] = set()
    for node in reversed(list(ast.walk(tree))):
        if isinstance(node, ast.Lambda):
            lambdas.setdefault(node.lineno, []).append(node)
        elif isinstance(node, ast.Global):
            rebound.update(node.names)
    assigned: set[str] = set()
    for name in _assigned(tree):
        (rebound if name in assigned else assigned).add(name)
    lines = source.encode().split(b"\n")
    return _Module(lines, frozenset(_codes(code)), lambdas, frozenset(rebound))


def _assigned(node: ast.AST) -> Iterator[str]:
    """Each name that the module's top level assigns to, and twice if it does so in a loop."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(
        node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.comprehension
    ):
        inner = [name for child in ast.iter_child_nodes(node) for name in _assigned(child)]
        yield from inner * (2 if isinstance(node, ast.For | ast.While) else 1)
