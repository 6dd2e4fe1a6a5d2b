"""The LangGraph nodes that a flow needs, and their names."""

from __future__ import annotations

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
