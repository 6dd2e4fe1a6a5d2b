"""Which nodes reach which, as joins and loop counts need to know."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import networkx as nx


class Topology:
    """Answers are worked out when first asked for, as most runs ask for none."""

    def __init__(
        self, targets: Mapping[str, Sequence[str]], loops: Mapping[str, Sequence[str]]
    ) -> None:
        self._targets, self._loops = targets, loops

    @cached_property
    def whole(self) -> nx.DiGraph[str]:
        import networkx as nx

        graph: nx.DiGraph[str] = nx.DiGraph()
        graph.add_nodes_from(self._targets)
        graph.add_edges_from((a, b) for a, targets in self._targets.items() for b in targets)
        return graph

    @cached_property
    def forward(self) -> nx.DiGraph[str]:
        """The graph without its loop edges. In a valid flow it has no cycle."""
        graph = self.whole.copy()
        graph.remove_edges_from((a, b) for a, targets in self._loops.items() for b in targets)
        return graph

    @cached_property
    def component(self) -> dict[str, int]:
        """Nodes that reach each other share a number."""
        import networkx as nx

        groups = nx.strongly_connected_components(self.whole)
        return {name: number for number, group in enumerate(groups) for name in group}

    def upstream(self, earlier: str, later: str) -> bool:
        """It reaches `later` without a loop edge, or it reaches it and there is no way back."""
        if self.component[earlier] == self.component[later]:
            return self._forward_reach.holds(earlier, later)
        return self._whole_reach.holds(self.component[earlier], self.component[later])

    def encloses(self, outer: str, inner: str) -> bool:
        """It reaches `inner`, which either cannot reach it or does so without a loop edge."""
        if self.component[outer] == self.component[inner]:
            return self._forward_reach.holds(inner, outer)
        return self.upstream(outer, inner)

    @cached_property
    def _forward_reach(self) -> _Reach:
        return _Reach(self.forward)

    @cached_property
    def _whole_reach(self) -> _Reach:
        import networkx as nx

        of = self.component
        condensed: nx.DiGraph[int] = nx.DiGraph()
        condensed.add_nodes_from(of.values())
        condensed.add_edges_from((of[a], of[b]) for a, b in self.whole.edges if of[a] != of[b])
        return _Reach(condensed)


class _Reach:
    """Reachability in an acyclic graph, with each node's descendants as the bits of an integer."""

    def __init__(self, graph: nx.DiGraph[Any]) -> None:
        import networkx as nx

        self._bit: dict[object, int] = {}
        self._below: dict[object, int] = {}
        for bit, node in enumerate(reversed(list(nx.topological_sort(graph)))):
            below = 0
            for successor in graph[node]:
                below |= self._below[successor] | 1 << self._bit[successor]
            self._bit[node], self._below[node] = bit, below

    def holds(self, source: object, target: object) -> bool:
        return bool(self._below[source] >> self._bit[target] & 1)
