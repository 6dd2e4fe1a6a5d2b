"""Writes a flow out as the expressions that generated code makes it from.

What has a name is imported, and lambdas are copied. Only closures and objects without a name are
reached through the user's own flow.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping
from enum import Enum
from functools import cached_property
from types import FunctionType
from typing import Any, NamedTuple

from flowc.actions.subflow import SubFlow
from flowc.codegen.imports import Imports
from flowc.codegen.lambdas import find_lambda
from flowc.codegen.layout import Expression, quoted
from flowc.ir.graph import END, UNBOUNDED, Action, FlowGraph, Node, Route
from flowc.ir.shape import shape_of
from flowc.state.codec import digest
from flowc.state.merge import Merge
from flowc.tools.functions import name_of
from flowc.tools.tool import Tool

#: The name that generated code gives the user's own flow.
SOURCE = "source"
#: Longer text, such as a prompt, goes by its name if it has one.
_LONGEST_COPIED = 60
#: By their names, the arguments of a constructor that differ from its defaults.
Arguments = Mapping[str, Expression]


class FlowText(NamedTuple):
    """One flow, as the arguments of `FlowGraph` (but for `nodes`), of `Node` and of `Route`."""

    graph: FlowGraph
    #: The name of the function that makes it.
    function: str
    arguments: Arguments
    #: By each node's name. A node's own arguments leave out `route`.
    nodes: Mapping[str, Arguments]
    routes: Mapping[str, Arguments]


def called(function: str) -> Expression:
    return Expression(f"{function}()")


class Definition:
    """Imports avoid the `reserved` names. The flow's own function is called `function`, and each
    sub-flow's has that before its name. `subflow(its function)` gives `SubFlow`'s first argument.
    """

    def __init__(
        self,
        graph: FlowGraph,
        *,
        function: str = "define",
        reserved: Collection[str] = (),
        subflow: Callable[[str], Expression] = called,
    ) -> None:
        self._graph, self._subflow = graph, subflow
        self._functions = {graph: function}
        for child in graph.family[1:]:
            name = f"{function}_{child.name}"
            while name in self._functions.values():
                name += "_"
            self._functions[child] = name
        self.imports = Imports({SOURCE, *reserved, *self._functions.values()})
        for name in ("FlowGraph", "Node", "Route", "END", "load_source"):
            self.imports.of_flowc(name)
        self._written: dict[FlowGraph, FlowText] = {}
        self._home = graph.module
        self._write(graph, SOURCE)
        #: Each sub-flow comes before the flows that run it, and so the flow itself is the last.
        self.flows = list(self._written.values())

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the flow's shape, and with anything that the expressions spell out."""
        texts = [self.constructor(flow).flat() for flow in self.flows]
        return digest([shape_of(self._graph), texts, self.imports.modules], 8)

    def constructor(self, flow: FlowText) -> Expression:
        """The whole flow as one `FlowGraph(...)`."""
        nodes = []
        for name, arguments in flow.nodes.items():
            if name in flow.routes:
                arguments = {
                    **arguments,
                    "route": call("Route", flow.routes[name], "fn", "targets"),
                }
            nodes.append(call("Node", arguments, "name", "action"))
        arguments = {**flow.arguments, "nodes": Expression("[", nodes, "]")}
        return call("FlowGraph", arguments, "name", "state")

    def _write(self, graph: FlowGraph, path: str) -> None:
        outer, self._home = self._home, graph.module
        given = {"name": graph.name, "state": graph.state, "merges": graph.merges}
        given |= {"remember": list(graph.remember)} if graph.remember else {}
        for name, default in (
            ("inputs", None),
            ("outputs", None),
            ("deps_type", None),
            ("description", ""),
        ):
            if (value := getattr(graph, name)) != default:
                given[name] = list(value) if type(value) is tuple else value
        arguments = {name: self._value(value, f"{path}.{name}") for name, value in given.items()}
        nodes, routes = {}, {}
        for name, node in graph.nodes.items():
            here = f"{path}.nodes[{quoted(name)}]"
            nodes[name] = self._arguments(dataclasses.replace(node, route=None), here)
            if node.route:
                routes[name] = self._arguments(node.route, f"{here}.route")
        self._written[graph] = FlowText(graph, self._functions[graph], arguments, nodes, routes)
        self._home = outer

    def _value(self, value: Any, path: str) -> Expression:
        is_long = type(value) is str and len(value) > _LONGEST_COPIED
        if is_long and (name := self.imports.name_of(value, self._home)):
            return Expression(name)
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
            self.imports.of_flowc("Merge")
            if value.argument is None:
                return Expression(repr(value))
            return Expression(
                f"Merge.{value.kind}(", [self._value(value.argument, f"{path}.argument")], ")"
            )
        is_action = isinstance(value, Action) and dataclasses.is_dataclass(value)
        if is_action and (cls := self.imports.name_of(type(value), self._home)):
            by_position = [each.name for each in dataclasses.fields(value) if not each.kw_only]
            return call(cls, self._arguments(value, path), *by_position)
        if name := self.imports.name_of(value, self._home):
            return Expression(name)
        if isinstance(value, FunctionType) and value.__code__.co_name == "<lambda>":
            return self._lambda(value, path)
        return Expression(path, comment=_describe(value))

    def _lambda(self, fn: FunctionType, path: str) -> Expression:
        if (found := find_lambda(fn)) is None:
            return Expression(path, comment="lambda")
        if found.names is not None and self.imports.take_globals(fn, found.names):
            return found.text
        return Expression(path, comment=" ".join(found.text.head.split()))

    def _arguments(self, value: Any, path: str) -> dict[str, Expression]:
        arguments = {}
        for field in dataclasses.fields(value):
            held, inner = getattr(value, field.name), f"{path}.{field.name}"
            if not (field.init and field.compare) or _is_default(held, field.default):
                continue
            if isinstance(value, Node | Route) and type(held) is tuple:
                held = list(held)
            if isinstance(value, SubFlow) and held is value.flow and value.graph in self._functions:
                if value.graph not in self._written:
                    self._write(value.graph, f"{path}.graph")
                arguments[field.name] = self._subflow(self._functions[value.graph])
            else:  # a field that is kept out of repr may be secret, so it stays out of the source
                arguments[field.name] = (
                    self._value(held, inner) if field.repr else Expression(inner)
                )
        return arguments

    def _literal(self, value: Any) -> str | None:
        if type(value) in (str, float) and value in (END, UNBOUNDED):
            return self.imports.of_flowc("END" if value == END else "UNBOUNDED")
        if type(value) is str:
            return quoted(value)
        if (
            value is None
            or type(value) in (bool, int)
            or (type(value) is float and math.isfinite(value))
        ):
            return repr(value).replace("e+", "e")
        if isinstance(value, Enum) and str(value.name).isidentifier():
            return (cls := self.imports.name_of(type(value), self._home)) and f"{cls}.{value.name}"
        return None


def call(function: str, arguments: Arguments, *by_position: str) -> Expression:
    """The leading arguments go by position, for as long as they are those of `by_position`."""
    parts, positions = [], list(by_position)
    for name, argument in arguments.items():
        positions = positions[1:] if (is_next := positions[:1] == [name]) else []
        parts.append(argument if is_next else argument.prefixed(f"{name}="))
    return Expression(f"{function}(", parts, ")") if parts else called(function)


def _is_default(held: Any, default: Any) -> bool:
    is_simple = type(held) is type(default) and type(held) in (str, bool, int, float, tuple)
    return held is default or (is_simple and held == default)


def _describe(value: Any) -> str:
    if hasattr(value, "validate") and not isinstance(value, type | Tool) and hasattr(value, "name"):
        return f"flow {value.name}"
    if isinstance(value, Tool):
        return f"tool {value.name}"
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {item}" for key, item in value.items() if isinstance(key, Enum))
    return str(getattr(value, "__qualname__", name_of(value))).replace(".<locals>", "()")
