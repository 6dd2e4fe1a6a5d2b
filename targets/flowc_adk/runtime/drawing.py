"""Reads a workflow's own edges: where each node leads, and which route starts a superstep."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from google.adk import Event
from google.adk.workflow import START, BaseNode, Edge, JoinNode, Workflow

from flowc.engine import FlowError, FlowGraph, Wiring, digest
from flowc_adk.compile.exits import Leads

#: Stands for every ready set, where an edge leads to the stepper.
ANY = ("<any>",)
#: ADK takes a node for finished once it has given a route, so unrouted edges get one too.
NEXT = "next"
_STEPPED = frozenset(ANY)


class Drawing:
    def __init__(self, workflow: Workflow) -> None:
        self.workflow = workflow
        self.nodes = workflow.graph.nodes if workflow.graph else []
        self._edges = workflow.graph.edges if workflow.graph else []
        self._after: dict[str, dict[Any, list[Any]]] = {}
        self._arrivals = Counter[str]()
        self._joins = {node.name for node in self.nodes if isinstance(node, JoinNode)}
        drawn = []
        for edge in self._edges:
            route = NEXT if edge.route is None else edge.route
            self._after.setdefault(edge.from_node.name, {}).setdefault(route, []).append(
                edge.to_node
            )
            self._arrivals[edge.to_node.name] += 1
            drawn.append([edge.from_node.name, str(route), edge.to_node.name])
        #: ADK resumes by replaying stored routes, so it can do so only on the same edges.
        self.digest = digest(sorted(drawn))
        self._routes = {
            name: {frozenset(self._covered(nodes)): route for route, nodes in routes.items()}
            for name, routes in self._after.items()
        }
        self._begun_at: dict[frozenset[str], Workflow] = {}

    def leads(self, node: BaseNode) -> Leads:
        """What the edges after a node start. For a sibling, those are its merge node's."""
        if (name := node.name) not in self._arrivals:
            return {"": None}
        for join in self._next(name):
            if join.name in self._joins:
                name = next((merge.name for merge in self._next(join.name)), join.name)
        covered = {route: self._covered(to) for route, to in self._after.get(name, {}).items()}
        return {route: None if nodes == ANY else nodes for route, nodes in covered.items()}

    def is_last(self, name: str) -> bool:
        return name not in self._after

    def route(self, name: str, ready: Collection[str]) -> Any:
        """The route from this node to the next superstep. Raises `FlowError` if there is none."""
        routes = self._routes.get(name, {})
        if (wanted := frozenset(ready)) in routes:
            return routes[wanted]
        if _STEPPED in routes and (ready or self._after[name][routes[_STEPPED]][0].name != name):
            return routes[_STEPPED]
        raise miswired(f"no edge leads from {name} to {', '.join(ready) or 'the end'}")

    def beginning_at(self, ready: Collection[str]) -> Workflow:
        """The part of the workflow that follows from this superstep, for a resumed sub-flow."""
        if (wanted := frozenset(ready)) not in self._begun_at:
            first = self._entry(wanted) or self._entry(_STEPPED)
            if not first:
                raise miswired(f"no edge leads to {', '.join(ready)}")
            reached, waiting = set(), list(first)
            while waiting:
                if (name := waiting.pop().name) not in reached:
                    reached.add(name)
                    waiting += [to for nodes in self._after.get(name, {}).values() for to in nodes]
            edges: list[Any] = [Edge(from_node=START, to_node=node) for node in first]
            edges += [edge for edge in self._edges if edge.from_node.name in reached]
            self._begun_at[wanted] = Workflow(name=self.workflow.name, edges=edges)
        return self._begun_at[wanted]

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

    def _entry(self, covered: frozenset[str]) -> list[Any]:
        having = (name for name, routes in self._routes.items() if covered in routes)
        return next((self._after[name][self._routes[name][covered]] for name in having), [])

    def _covered(self, nodes: list[Any]) -> tuple[str, ...]:
        """The flow's nodes that run when these are triggered."""
        covered: list[str] = []
        for node in nodes:
            runs = getattr(node, "runs", ())
            covered += self._covered(self._next(node.name)) if runs is None else runs
        return tuple(covered)


class DrawnFlow(FlowGraph):
    """A flow that was read from a workflow. As a sub-flow, it runs as that workflow."""

    drawing: Drawing
    #: That of its generated module, so that a forced run keeps its guards.
    wiring: Wiring | None

    def attach(self, drawing: Drawing, wiring: Wiring | None = None) -> None:
        vars(self).update(drawing=drawing, wiring=wiring)


def miswired(fault: str) -> FlowError:
    message = f"The ADK graph does not match the flow: {fault}. Run `flowc compile` again."
    return FlowError("route", None, message)
