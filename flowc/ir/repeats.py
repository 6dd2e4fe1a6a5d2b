"""Finds nodes that parallel branches of unequal length would run twice.

From each fork, the branches are followed in topological order, noting when each node would run.
Paths that are alternatives of one route never run together, so a node counts only if it is
reached by paths that have shared no node since the fork.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import networkx as nx

from flowc.ir.graph import END, FlowGraph, Node


class _Arrival(NamedTuple):
    #: The first node after the fork that every path here goes through.
    through: str
    #: Joins passed and supersteps since the last of them, or None where that varies.
    time: tuple[int, int] | None
    joins: int


def repeated_nodes(graph: FlowGraph) -> dict[str, str]:
    """Each such node, with the fork whose branches reach it at different times."""
    forward = graph.topology.forward
    relevant = {
        name
        for name, node in graph.nodes.items()
        if forward.in_degree(name) > 1 and not node.join and not node.repeat
    }
    if not relevant:
        return {}
    order = {name: rank for rank, name in enumerate(nx.topological_sort(forward))}
    for name in reversed(order):
        if not relevant.isdisjoint(forward[name]):
            relevant.add(name)
    found: dict[str, str] = {}
    for fork in graph.nodes.values():
        if len(fork.to) > 1 or (fork.route and fork.route.many):
            for name in _follow(graph, fork, order, relevant):
                found.setdefault(name, fork.name)
    return found


def _follow(
    graph: FlowGraph, fork: Node, order: dict[str, int], relevant: set[str]
) -> Iterator[str]:
    forward = graph.topology.forward
    arrivals = {
        name: [_Arrival(name, (0, 1), 0)] for name in forward[fork.name] if name in relevant
    }
    frontier = sorted((order[name], name) for name in arrivals if name != END)
    while frontier:
        node = graph.nodes[heapq.heappop(frontier)[1]]
        branches, times, joins = map(set, zip(*arrivals[node.name], strict=True))
        time = next(iter(times)) if len(times) == 1 else None
        passed = max(joins) + node.join
        if node.join:
            time = (passed, 0)
        elif len(branches) > 1 and time is None and not node.repeat:
            yield node.name
            time = (passed, 0)
        if not frontier:  # the branches have all met
            return
        if any(_loops_within(graph, fork.name, target) for target in node.loop_targets):
            time = None
        through = branches.pop() if len(branches) == 1 else node.name
        for name in relevant.intersection(forward[node.name]):
            if name not in arrivals:
                heapq.heappush(frontier, (order[name], name))
            arrivals.setdefault(name, []).append(
                _Arrival(through, time and (time[0], time[1] + 1), passed)
            )


def _loops_within(graph: FlowGraph, fork: str, target: str) -> bool:
    return target != fork and not graph.topology.upstream(target, fork)
