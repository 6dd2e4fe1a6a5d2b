"""The LangGraph nodes that a flow needs, their names, and where each may lead."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
from functools import cached_property

from flowc.engine import END, Action, Call, FlowGraph, Map, Node, SubFlow, Tool, arity

#: LangGraph refuses these for nodes and channels, and keeps names with two underscores too.
RESERVED = frozenset({"configurable", "checkpoint_id", "checkpoint_map", "checkpoint_ns"})


class Layout:
    def __init__(self, graph: FlowGraph) -> None:
        self.graph = graph
        self._taken = {*graph.nodes, *RESERVED}
        #: Each node's name in LangGraph.
        self.names = {name: self._alias(name) for name in graph.nodes}
        self.begin, self.merge, self.pause = map(self._unused, ("_begin", "_merge", "_pause"))
        self._forks = [node for node in graph.nodes.values() if _forks(node)]
        self._askers = {name for name, node in graph.nodes.items() if _asks(node)}

    @cached_property
    def nodes(self) -> set[str]:
        """Every LangGraph node, with only the helpers that this flow can reach."""
        needed = {self.merge: self._forks, self.pause: self._askers or self.graph.gates}
        return {self.begin, *self.names.values(), *filter(needed.get, needed)}

    def destinations(self) -> dict[str, dict[str, str | None]]:
        """The edges to draw from each node, with a route's labels. The kernel picks among them."""
        graph, parallel = self.graph, self._parallel()

        def towards(targets: Iterable[str], helper: str | None) -> dict[str, str | None]:
            names = [self.names.get(name, END) for name in targets]
            return dict.fromkeys([*names, helper] if helper else names)

        def may_pause(name: str) -> bool:
            return name in self._askers or not graph.gates.isdisjoint(graph.nodes[name].targets)

        drawn = {
            self.begin: towards([graph.start], self.pause if graph.start in graph.gates else None)
        }
        for name, node in graph.nodes.items():
            helper = self.merge if name in parallel else self.pause if may_pause(name) else None
            labels = {self.names.get(to, END): label for to, label in _labels(node).items()}
            drawn[self.names[name]] = towards(node.targets, helper) | labels
        if self.merge in self.nodes:
            targets = [to for name in parallel for to in graph.nodes[name].targets]
            drawn[self.merge] = towards(
                targets, self.pause if any(map(may_pause, parallel)) else None
            )
        if self.pause in self.nodes:
            waiting = self._askers | graph.gates
            drawn[self.pause] = {self.names[name]: None for name in graph.nodes if name in waiting}
        return drawn

    def _parallel(self) -> dict[str, None]:
        """The nodes between a fork and the place where all its branches have met."""
        if not self._forks:
            return {}
        import networkx as nx

        nodes = self.graph.nodes
        meeting = nx.immediate_dominators(self.graph.topology.whole.reverse(copy=False), END)
        inside: dict[str, set[str]] = {}
        for fork in self._forks:
            stop = meeting.get(fork.name, END)
            while stop != END and nodes[stop].repeat:
                stop = meeting[stop]
            seen, frontier = inside.setdefault(stop, set()), list(fork.targets)
            while frontier:
                if (name := frontier.pop()) not in (stop, END) and name not in seen:
                    seen.add(name)
                    frontier += nodes[name].targets
        found = set().union(*inside.values())
        return dict.fromkeys(name for name in nodes if name in found)

    def _alias(self, name: str) -> str:
        if name.startswith("__"):
            return self._unused(f"node{name}")
        return self._unused(name) if name in RESERVED else name

    def _unused(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def _forks(node: Node) -> bool:
    several = len({*node.targets} - {END}) > 1
    return several and (node.route is None or node.route.many)


def _asks(node: Node) -> bool:
    """Whether the node's work may pause, as anything with a `ctx` can."""
    return _may_pause(node.action) if isinstance(node.action, Action) else node.takes_context


def _may_pause(work: object) -> bool:
    match work:
        case Tool():
            return bool(work.confirm) or work.takes_context
        case Call(tool=Tool() as tool):
            return _may_pause(tool)
        case Map(worker=Tool() | SubFlow() as worker):
            return _may_pause(worker)
        case Map(worker=worker) if callable(worker):
            return arity(worker, 1, 3) == 3
        case SubFlow(graph=child):
            return bool(child.gates) or any(map(_asks, child.nodes.values()))
    return True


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
