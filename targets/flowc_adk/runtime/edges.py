"""Reads a workflow's own edges, to find the route that leads to a superstep's nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from google.adk import Event
from google.adk.workflow import Edge, JoinNode

from flowc.engine import FlowError, digest

#: Stands for every ready set, where an edge leads to the stepper.
ANY = frozenset({"<any>"})
#: ADK takes a node for finished once it has given a route, so unrouted edges get one too.
NEXT = "next"


class Edges:
    def __init__(self, edges: Iterable[Edge]) -> None:
        self._after: dict[str, dict[Any, list[Any]]] = {}
        self._arrivals = Counter[str]()
        self._joins: set[str] = set()
        drawn = []
        for edge in edges:
            route = NEXT if edge.route is None else edge.route
            self._after.setdefault(edge.from_node.name, {}).setdefault(route, []).append(
                edge.to_node
            )
            self._arrivals[edge.to_node.name] += 1
            if isinstance(edge.from_node, JoinNode):
                self._joins.add(edge.from_node.name)
            drawn.append([edge.from_node.name, str(route), edge.to_node.name])
        #: ADK resumes by replaying stored routes, so it can do so only on the same edges.
        self.digest = digest(sorted(drawn))
        self._routes = {
            name: {self._covered(nodes): route for route, nodes in routes.items()}
            for name, routes in self._after.items()
        }

    def is_last(self, name: str) -> bool:
        return name not in self._after

    def route(self, name: str, ready: Collection[str]) -> Any:
        """The route from this node to the next superstep. Raises `FlowError` if there is none."""
        routes = self._routes.get(name, {})
        if (wanted := frozenset(ready)) in routes:
            return routes[wanted]
        if ANY in routes and (ready or self._after[name][routes[ANY]][0].name != name):
            return routes[ANY]
        raise miswired(f"no edge leads from {name} to {', '.join(ready) or 'the end'}")

    def check_merges(self, name: str, siblings: int) -> None:
        """Raises `FlowError` unless a join of that many nodes leads from this one to a merge."""
        for join in self._next(name):
            merges = any(getattr(node, "merges", False) for node in self._next(join.name))
            if merges and self._arrivals[join.name] == siblings:
                return
        raise miswired(f"{name} and its siblings do not meet in a join and a merge node")

    def has_lost_a_join(self, events: Iterable[Event]) -> bool:
        """A join's event is ADK's own, so it has no number. Without it, ADK's replay gets stuck."""
        runs = Counter(name for name, _ in {(e.node_info.name, e.node_info.path) for e in events})
        return any(
            runs[join] < runs[merge.name] for join in self._joins for merge in self._next(join)
        )

    def _next(self, name: str) -> list[Any]:
        return self._after.get(name, {}).get(NEXT, [])

    def _covered(self, nodes: list[Any]) -> frozenset[str]:
        """The flow's nodes that run when these are triggered."""
        covered: set[str] = set()
        for node in nodes:
            runs = getattr(node, "runs", ())
            covered.update(self._covered(self._next(node.name)) if runs is None else runs)
        return frozenset(covered)


def miswired(fault: str) -> FlowError:
    message = f"The ADK graph does not match the flow: {fault}. Run `flowc compile` again."
    return FlowError("route", None, message)
