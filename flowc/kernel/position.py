"""Where a flow stands between supersteps: pending nodes, and visit, loop and step counts."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from flowc.errors import FlowError
from flowc.ir.graph import END, UNBOUNDED, FlowGraph, Node


def ready_among(graph: FlowGraph, pending: Collection[str]) -> list[str]:
    """The pending nodes that run next, in name order."""
    if len(pending) == 1:
        return list(pending)
    if ready := [name for name in pending if name not in graph.joins]:
        return sorted(ready)
    upstream = graph.topology.upstream
    return sorted(j for j in pending if not any(k != j and upstream(k, j) for k in pending))


@dataclass(slots=True)
class Position:
    pending: set[str]
    visits: dict[str, int] = field(default_factory=dict)
    loops: dict[str, int] = field(default_factory=dict)
    steps: int = 0

    def copy(self) -> Position:
        return Position(set(self.pending), dict(self.visits), dict(self.loops), self.steps)

    def pick(self, node: Node, returned: Any, state: Any) -> Sequence[str]:
        """Where a route's return value leads, given its loop count. Raises `FlowError`."""
        route = node.route
        assert route is not None
        if route.many and not (isinstance(returned, list) and returned):
            message = f"The route returned {returned!r}. With many=True, return a non-empty list."
            raise FlowError("route", node.name, message)
        targets = []
        for label in returned if route.many else (returned,):
            try:
                targets.append(route.by_label[label])
            except (KeyError, TypeError):
                known = ", ".join("END" if key == END else repr(key) for key in route.by_label)
                hint = " To pick several, say many=True." if isinstance(label, list) else ""
                message = f"The route returned {label!r}. Return one of: {known}.{hint}"
                raise FlowError("route", node.name, message) from None
        if not _takes_loop(node, targets):
            return targets
        limit = route.max_loops(state) if callable(route.max_loops) else route.max_loops
        if limit != UNBOUNDED and (type(limit) is not int or limit < 0):
            raise FlowError(
                "route", node.name, f"max_loops returned {limit!r}. Return a whole number from 0."
            )
        if self.loops.get(node.name, 0) < limit:
            return targets
        if route.on_exhausted is None:
            message = (
                f"The loop has run its {limit} repeats. Raise max_loops, or give on_exhausted=."
            )
            raise FlowError("loop_limit", node.name, message)
        return [route.on_exhausted if name in route.loop else name for name in targets]

    def advance(
        self, graph: FlowGraph, moves: Iterable[tuple[Node, Sequence[str]]]
    ) -> dict[str, int]:
        """Ends a superstep in which each node went to its targets. Returns changed loop counts."""
        pending, visits, loops = self.pending, self.visits, self.loops
        entering: list[str] = []
        counted: dict[str, int] = {}
        for node, targets in moves:
            name = node.name
            pending.remove(name)
            visits[name] = visits.get(name, 0) + 1
            entering += targets
            if node.route and _takes_loop(node, targets):
                counted[name] = loops[name] = loops.get(name, 0) + 1
        pending.update(entering)
        pending.discard(END)
        self.steps += 1
        if counted and len(loops) > 1:
            encloses, outer = graph.topology.encloses, list(counted)
            for inner in [i for i in loops if any(o != i and encloses(o, i) for o in outer)]:
                del loops[inner]
                counted[inner] = 0
        return counted


def _takes_loop(node: Node, targets: Sequence[str]) -> bool:
    for name in node.loop_targets:  # noqa: SIM110 - a generator would cost more than the test
        if name in targets:
            return True
    return False
