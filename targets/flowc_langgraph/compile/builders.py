"""Writes the body of the function that states one flow in a `StateGraph`."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

from flowc.engine import END, Node, Route
from flowc.targets import Expression, FlowText, call, quoted
from flowc_langgraph.compile.analysis import Layout

_INDENT = 4


class BuilderText:
    def __init__(self, flow: FlowText) -> None:
        self._flow, self._names = flow, Layout(flow.graph).names

    def __str__(self) -> str:
        flow, nodes = self._flow, self._flow.graph.nodes.values()
        opening = [
            call("Steps", flow.arguments, "name", "state").prefixed("steps = "),
            Expression("builder = StateGraph(steps.state)"),
        ]
        edges = [_method("add_edge", Expression("START"), self._name(flow.graph.start))]
        edges += [edge for node in nodes for edge in self._exits(node)]
        paragraphs = [opening, list(map(self._add_node, nodes)), edges]
        return "\n\n".join(
            "\n".join(statement.statement(_INDENT) for statement in paragraph)
            for paragraph in paragraphs
        )

    def _add_node(self, node: Node) -> Expression:
        given = self._flow.nodes[node.name]
        arguments = {key: given[key] for key in given if key not in ("name", "join", "to")}
        if self._names[node.name] != node.name:
            arguments["name"] = given["name"]
        work = call("steps.node", arguments, "action")
        deferred = [Expression("defer=True")] if node.join else []
        return _method("add_node", self._name(node.name), work, *deferred)

    def _exits(self, node: Node) -> Iterator[Expression]:
        source = self._name(node.name)
        for target in node.to:
            yield _method("add_edge", source, self._name(target))
        if node.route:
            arguments = dict(self._flow.routes[node.name])
            targets = self._path_map(node.route, arguments.pop("targets"))
            route = call("steps.route", arguments, "fn")
            yield _method("add_conditional_edges", source, route, targets)

    def _path_map(self, route: Route, written: Expression) -> Expression:
        """A route's targets as a list or a dict, under LangGraph's names for them."""
        if not written.parts:  # its labels cannot be written out, and LangGraph needs a real dict
            return dataclasses.replace(written, head=f"{{**{written.head}}}")
        targets = route.by_label.values()
        if all(self._names.get(name, name) == name for name in targets):
            return written
        if isinstance(route.targets, Mapping):
            labels = [part.head.rpartition(": ")[0] for part in written.parts]
        else:
            labels = ["END" if name == END else quoted(name) for name in targets]
        entries = zip(labels, map(self._name, targets), strict=True)
        return Expression("{", [name.prefixed(f"{label}: ") for label, name in entries], "}")

    def _name(self, name: str) -> Expression:
        return Expression("END" if name == END else quoted(self._names[name]))


def _method(name: str, *arguments: Expression) -> Expression:
    return Expression(f"builder.{name}(", arguments, ")")
