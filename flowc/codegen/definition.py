"""Writes a flow out as the `FlowGraph(...)` call that generated code runs from.

What can be imported by name is. Lambdas, closures and other objects are reached through the flow.
"""

from __future__ import annotations

import ast
import dataclasses
import inspect
import keyword
import linecache
import math
import re
import sys
from collections.abc import Mapping
from enum import Enum
from functools import lru_cache
from typing import Any

import flowc
from flowc.codegen.layout import WIDTH, Expression, quoted
from flowc.ir.graph import END, UNBOUNDED, Action, FlowGraph, Node, Route
from flowc.ir.shape import shape_of
from flowc.state.codec import digest
from flowc.state.merge import Merge
from flowc.tools.functions import name_of
from flowc.tools.tool import Tool

#: The name that generated code gives the user's own flow.
SOURCE = "source"


class Definition:
    def __init__(self, graph: FlowGraph) -> None:
        #: What the expression needs from `flowc`, and from each of the user's modules.
        self.flowc_names = {"FlowGraph", "load_source"}
        self.imports: dict[str, set[str]] = {}
        self.uses_source = False
        self._imported: dict[str, str] = {}
        self.expression = self._graph(graph)
        #: Changes with the flow's shape, and with anything that the expression spells out.
        self.fingerprint = digest([shape_of(graph), self.expression.flat(), self._imported], 8)

    def function(self, reference: str, root: str | None, bundled: bool = False) -> str:
        """The source of `define()`, which returns the graph."""
        arguments = ["__file__", quoted(reference), *([f"root={quoted(root)}"] if root else [])]
        arguments += ["bundled=True"] if bundled else []
        arguments.append(f"shape={quoted(self.fingerprint)}")
        call = Expression("with load_source(", [Expression(a) for a in arguments], ")")
        lines = [
            "def define() -> FlowGraph:",
            *call.lines(4, f" as {SOURCE}:" if self.uses_source else ":"),
        ]
        for index, module in enumerate(sorted(self.imports)):
            lines += ["", "        # isort: split"] if index else []
            lines += import_lines(module, self.imports[module], 8)
        lines += [] if self.imports else ["        pass"]
        graph = self.expression.prefixed("return ").lines(4)
        if any(len(line.encode()) > WIDTH for line in graph):  # a formatter would split it its way
            graph[-1] += "  # fmt: skip"
        return "\n".join([*lines, *graph])

    def _graph(self, graph: FlowGraph) -> Expression:
        parts = [Expression(quoted(graph.name)), self._value(graph.state, f"{SOURCE}.state")]
        merges = self._value(dict(graph.merges), f"{SOURCE}.merges")
        parts.append(merges.prefixed("merges="))
        if graph.remember:
            parts.append(self._value(list(graph.remember), "").prefixed("remember="))
        nodes = [
            self._value(node, f"{SOURCE}.nodes[{quoted(name)}]")
            for name, node in graph.nodes.items()
        ]
        return Expression("FlowGraph(", [*parts, Expression("nodes=[", nodes, "]")], ")")

    def _value(self, value: Any, path: str) -> Expression:
        if literal := self._literal(value):
            return Expression(literal)
        if type(value) in (list, tuple):
            parts = [self._value(item, f"{path}[{index}]") for index, item in enumerate(value)]
            return (
                Expression("[", parts, "]") if type(value) is list else Expression("(", parts, ")")
            )
        if type(value).__name__ in ("dict", "mappingproxy") and all(
            keys := list(map(self._literal, value))
        ):
            entries = zip(keys, value.values(), strict=True)
            return Expression(
                "{", [self._value(v, f"{path}[{k}]").prefixed(f"{k}: ") for k, v in entries], "}"
            )
        if isinstance(value, Merge):
            self.flowc_names.add("Merge")
            if value.argument is None:
                return Expression(repr(value))
            return Expression(
                f"Merge.{value.kind}(", [self._value(value.argument, f"{path}.argument")], ")"
            )
        is_part = isinstance(value, Node | Route | Action) and dataclasses.is_dataclass(value)
        if is_part and (cls := self._import(type(value))):
            return Expression(f"{cls}(", self._arguments(value, path), ")")
        if name := self._import(value):
            return Expression(name)
        return self._through_source(path, _describe(value))

    def _arguments(self, value: Any, path: str) -> list[Expression]:
        parts, by_position = [], True
        for field in dataclasses.fields(value):
            held = getattr(value, field.name)
            if not (field.init and field.compare):
                continue
            if held is field.default or (
                type(held) is type(field.default)
                and self._literal(held, True)
                and held == field.default
            ):
                by_position = False
                continue
            if isinstance(value, Node | Route) and type(held) is tuple:
                if not held:
                    continue
                held = list(held)
            inner = f"{path}.{field.name}"
            # A field that is kept out of repr may be secret, so it is kept out of the source too.
            part = self._value(held, inner) if field.repr else self._through_source(inner, "")
            by_position = by_position and not field.kw_only
            parts.append(part if by_position else part.prefixed(f"{field.name}="))
        return parts

    def _through_source(self, path: str, comment: str) -> Expression:
        self.uses_source = True
        return Expression(path, comment=comment)

    def _literal(self, value: Any, look_only: bool = False) -> str | None:
        if type(value) in (str, float) and value in (END, UNBOUNDED):
            name = "END" if value == END else "UNBOUNDED"
            self.flowc_names.update(() if look_only else [name])
            return name
        if type(value) is str:
            return quoted(value)
        if (
            value is None
            or type(value) in (bool, int)
            or (type(value) is float and math.isfinite(value))
        ):
            return repr(value).replace("e+", "e")
        if isinstance(value, Enum) and not look_only and str(value.name).isidentifier():
            return (cls := self._import(type(value))) and f"{cls}.{value.name}"
        return None

    def _import(self, value: Any) -> str | None:
        """The name under which the value is imported, if it can be."""
        named = value.fn if isinstance(value, Tool) else value
        if not (inspect.isfunction(named) or isinstance(named, type)):
            return None
        module, name = named.__module__ or "", named.__name__
        if name in vars(flowc)["__all__"]:
            if getattr(flowc, name) is not value:
                return None
            self.flowc_names.add(name)
            return name
        reachable = all(
            part.isidentifier() and not keyword.iskeyword(part) for part in module.split(".")
        )
        if (
            not reachable
            or name == SOURCE
            or not name.isidentifier()
            or getattr(sys.modules.get(module), name, None) is not value
        ):
            return None
        if self._imported.setdefault(name, module) != module:
            return None
        self.imports.setdefault(module, set()).add(name)
        return name


def import_lines(module: str, names: set[str], indent: int = 0) -> list[str]:
    """`from module import names`, in isort's order: constants, classes, then the rest."""

    def order(name: str) -> tuple[int, list[Any]]:
        kind = 0 if name.isupper() and len(name) > 1 else 1 if name[0].isupper() else 2
        return kind, [
            int(part) if index % 2 else part
            for index, part in enumerate(re.split(r"(\d+)", name.lower()))
        ]

    parts = [Expression(name) for name in sorted(sorted(names), key=order)]
    line = " " * indent + Expression(f"from {module} import ", parts).flat()
    if len(line) <= WIDTH:
        return [line]
    return [
        " " * indent + text
        for text in (f"from {module} import (", *(f"    {part.head}," for part in parts), ")")
    ]


def _describe(value: Any) -> str:
    if hasattr(value, "validate") and not isinstance(value, type | Tool) and hasattr(value, "name"):
        return f"flow {value.name}"
    if isinstance(value, Tool):
        return f"tool {value.name}"
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {item}" for key, item in value.items() if isinstance(key, Enum))
    if name_of(value) == "<lambda>" and hasattr(value, "__code__"):
        return _lambda_text(value.__code__)
    return str(getattr(value, "__qualname__", name_of(value))).replace(".<locals>", "()")


def _lambda_text(code: Any) -> str:
    spots = [(line, column) for line, _, column, end in code.co_positions() if end]
    source = "".join(linecache.getlines(code.co_filename))
    for node in _lambdas(source).get(code.co_firstlineno, ()):
        start, end = (
            (node.body.lineno, node.body.col_offset),
            (node.body.end_lineno, node.body.end_col_offset),
        )
        if spots and all(start <= spot <= end for spot in spots):
            return ast.unparse(node)
    return "lambda"


@lru_cache(maxsize=8)
def _lambdas(source: str) -> dict[int, list[ast.Lambda]]:
    found: dict[int, list[ast.Lambda]] = {}
    try:
        tree = ast.parse(source)
    except SyntaxError:  # a notebook's cell
        return found
    for node in reversed(list(ast.walk(tree))):  # innermost first
        if isinstance(node, ast.Lambda):
            found.setdefault(node.lineno, []).append(node)
    return found
