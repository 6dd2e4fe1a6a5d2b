"""A flow as LangGraph's tools draw it: its own nodes and edges, without the helpers."""

from __future__ import annotations

from enum import Enum
from typing import Any

from langchain_core.runnables import RunnableConfig, RunnablePassthrough
from langchain_core.runnables.graph import Graph
from langgraph.graph import START
from langgraph.graph.state import CompiledStateGraph

from flowc.engine import END, Action, FlowGraph, Node
from flowc_langgraph.compile.analysis import Layout


class Drawn(CompiledStateGraph[Any]):
    """A compiled graph that is drawn as its flow."""

    @property
    def layout(self) -> Layout:
        raise NotImplementedError

    def get_graph(self, config: RunnableConfig | None = None, *, xray: int | bool = False) -> Graph:
        return drawing(self.layout.graph, xray)

    async def aget_graph(
        self, config: RunnableConfig | None = None, *, xray: int | bool = False
    ) -> Graph:
        return self.get_graph(config, xray=xray)


def subflow_of(node: Node) -> FlowGraph | None:
    """The flow that the node is, or maps. An agent's are its tools, and are not drawn."""
    action = node.action
    children = action.children() if isinstance(action, Action) and not action.is_agent else ()
    return children[0] if len(children) == 1 else None


def drawing(graph: FlowGraph, xray: int | bool) -> Graph:
    """`xray` says how many levels of sub-flows are opened, or with True, all."""
    picture, names = Graph(), Layout(graph).names
    start, end = picture.add_node(RunnablePassthrough(), START), picture.add_node(None, END)
    entries, exits = {END: end}, {}
    for name, node in graph.nodes.items():
        if xray and (child := subflow_of(node)):
            inner = drawing(child, xray if xray is True else xray - 1)
            inner.trim_first_node()
            inner.trim_last_node()
            picture.extend(inner, prefix=names[name])
            ids = [f"{names[name]}:{id}" for id in _ends_of(inner)]
            entries[name], exits[name] = (picture.nodes[id] for id in ids)
        else:
            metadata = {"defer": True} if node.join else None
            entries[name] = exits[name] = picture.add_node(
                RunnablePassthrough(name=names[name]), names[name], metadata=metadata
            )
    picture.add_edge(start, entries[graph.start])
    for name, node in graph.nodes.items():
        labels = _labels(node)
        for target in node.targets:
            picture.add_edge(exits[name], entries[target], labels.get(target), bool(node.route))
    picture.nodes[END] = picture.nodes.pop(END)
    return picture


def _ends_of(picture: Graph) -> tuple[str, str]:
    """Its first and last node, as `drawing` has ordered them. A loop may lead back to either."""
    ids = list(picture.nodes)
    first, last = picture.first_node(), picture.last_node()
    return first.id if first else ids[0], last.id if last else ids[-1]


def _labels(node: Node) -> dict[str, str]:
    """What the route returns to reach each target, where that is not the target's own name."""
    if node.route is None:
        return {}
    reasons: dict[str, list[str]] = {}
    for label, target in node.route.by_label.items():
        shown = label.name if isinstance(label, Enum) else label
        if label != target and isinstance(shown, str | int):
            reasons.setdefault(target, []).append(str(shown))
    if node.route.on_exhausted:
        reasons.setdefault(node.route.on_exhausted, []).append("exhausted")
    return {target: ", ".join(labels) for target, labels in reasons.items()}
