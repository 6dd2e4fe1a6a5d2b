"""Which nodes, route labels and loop limits the scenarios reach."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from flowc.events import Event
from flowc.ir.graph import END, UNBOUNDED, FlowGraph


class Part(NamedTuple):
    flow: str
    node: str
    kind: Literal["node", "label", "exhaustion"]
    label: str = ""

    def __str__(self) -> str:
        label = "END" if self.label == END else repr(self.label)
        what = {"node": "node", "label": f"label {label} of", "exhaustion": "the loop limit of"}
        return f"{what[self.kind]} {self.flow}.{self.node}"


class Coverage:
    """Of one flow, with its sub-flows. It is a listener."""

    def __init__(self, graph: FlowGraph) -> None:
        self.graph = graph
        self.graphs = {each.name: each for each in _with_children(graph)}
        self.used: set[Part] = set()

    def __call__(self, event: Event) -> None:
        if event.type not in ("node.finished", "node.failed"):
            return
        flow, name, _ = str(event.id).rpartition("/")[2].split(":")
        self.used.add(Part(flow, name, "node"))
        node = self.graphs[flow].nodes.get(name) if flow in self.graphs else None
        if not (route := node and node.route):
            return
        if event.type == "node.failed":
            exhausted = event.data == "loop_limit" and route.on_exhausted is None
        else:
            labels = event.data["labels"]
            self.used.update(Part(flow, name, "label", str(label)) for label in labels)
            picked = {route.by_label.get(label) for label in labels}
            exhausted = any(to in picked and to not in event.data["to"] for to in route.loop)
        if exhausted:
            self.used.add(Part(flow, name, "exhaustion"))

    @property
    def parts(self) -> list[Part]:
        return [part for graph in self.graphs.values() for part in _parts(graph)]

    @property
    def missed(self) -> list[Part]:
        return [part for part in self.parts if part not in self.used]


def percentage(*coverages: Coverage) -> float:
    """Rounded down, so that it is 100 only if nothing was missed."""
    total, missed = (sum(len(c.parts) for c in coverages), sum(len(c.missed) for c in coverages))
    return 1000 * (total - missed) // total / 10


def _with_children(graph: FlowGraph) -> Iterator[FlowGraph]:
    yield graph
    for children in graph.children.values():
        for child in children:
            yield from _with_children(child)


def _parts(graph: FlowGraph) -> Iterator[Part]:
    for name, node in graph.nodes.items():
        yield Part(graph.name, name, "node")
        if route := node.route:
            yield from (Part(graph.name, name, "label", str(label)) for label in route.by_label)
            if route.loop and route.max_loops != UNBOUNDED:
                yield Part(graph.name, name, "exhaustion")
