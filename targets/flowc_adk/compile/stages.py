"""Finds the supersteps that a flow can take, and picks those that ADK's graph will draw.

ADK runs a node once for each trigger, so its edges must lead from one superstep to the next. A
node can stand in the graph only once, so the *stages* are ready sets that share no node. Any other
ready set goes to the stepper, which runs it through `ctx.run_node`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

from flowc.engine import END, FlowGraph, Node, ready_among

#: Nodes that run together, in name order.
Stage = tuple[str, ...]
Pending = frozenset[str]
FINISH: Stage = ()
STEPPER: Stage = ("<stepper>",)
#: Past this many ways for one superstep to end, only a sample is followed.
_MOST_WAYS = 256


@dataclass(frozen=True)
class Plan:
    #: Where each stage, and the stepper if there is one, can lead. The first stage starts.
    exits: dict[Stage, list[Stage]]
    first: Stage
    #: The nodes that the stepper may run.
    stepped: list[str]


def plan_stages(graph: FlowGraph) -> Plan:
    survey = _Survey(graph)
    staged: set[str] = set()
    stages = {FINISH}
    for ready in sorted(survey.following, key=lambda ready: (-len(ready), ready)):
        if staged.isdisjoint(ready):
            staged.update(ready)
            stages.add(ready)

    def place(ready: Stage) -> Stage:
        return ready if ready in stages else STEPPER

    exits: dict[Stage, set[Stage]] = {}
    for ready, following in survey.following.items():
        exits.setdefault(place(ready), set()).update(map(place, following))
    stepped = {name for ready in survey.following if ready not in stages for name in ready}
    if survey.unsure:
        # What follows a superstep that was not surveyed may hold any node.
        for ready in survey.unsure:
            exits[place(ready)].add(STEPPER)
            stepped.update(to for name in ready for to in graph.nodes[name].targets if to != END)
        exits.setdefault(STEPPER, set()).add(FINISH)
        for stage in _reachable(exits, STEPPER):
            exits[stage].add(STEPPER)
        stepped |= graph.nodes.keys() - staged
    return Plan(
        {stage: sorted(to, key=_drawing_order) for stage, to in exits.items()},
        place((graph.start,)),
        sorted(stepped),
    )


class _Survey:
    """Follows every pending set, within a budget that grows only as the flow does."""

    def __init__(self, graph: FlowGraph) -> None:
        self.graph = graph
        #: For each ready set, those that can come next.
        self.following: dict[Stage, set[Stage]] = {}
        #: The ready sets after which others may come too.
        self.unsure: set[Stage] = set()
        self._budget = 100_000 + 20 * sum(1 + len(node.targets) for node in graph.nodes.values())
        start = frozenset([graph.start])
        self._ready = {start: (graph.start,), Pending(): FINISH}
        self._queue = deque([start])
        while self._queue:
            self._follow(self._queue.popleft())

    def _follow(self, pending: Pending) -> None:
        ready = self._ready[pending]
        following = self.following.setdefault(ready, set())
        for after in self._ways_on(pending, ready):
            # Choosing among joins compares each with every other.
            self._budget -= len(after) + (len(after) ** 2 // 8 if after <= self.graph.joins else 0)
            if self._budget < 0:
                self.unsure.add(ready)
                return
            if after not in self._ready:
                self._ready[after] = tuple(ready_among(self.graph, after))
                self._queue.append(after)
            following.add(self._ready[after])

    def _ways_on(self, pending: Pending, ready: Stage) -> Iterable[Pending]:
        nodes = [self.graph.nodes[name] for name in ready]
        certain = pending.difference(ready).union(*(node.to for node in nodes))
        choices = [self._picks(node, ready) for node in nodes if node.route]
        ways: Iterable[Pending] = [certain]
        longest = max(map(len, choices), default=0)
        for picks in choices:
            ways = list(dict.fromkeys(way.union(pick) for way in ways for pick in picks))
            if len(ways) > max(_MOST_WAYS, longest):
                self.unsure.add(ready)
                ways = (certain.union(*(p[i % len(p)] for p in choices)) for i in range(longest))
                break
        return (way - {END} for way in ways)

    def _picks(self, node: Node, ready: Stage) -> list[tuple[str, ...]]:
        """The sets of targets that a node's route can give."""
        assert node.route is not None
        targets = sorted(node.targets)
        sizes: Iterable[int] = range(len(targets), 0, -1) if node.route.many else [1]
        if node.route.many and 2 ** len(targets) > _MOST_WAYS:
            self.unsure.add(ready)
            sizes = [len(targets), 1]
        return [pick for size in sizes for pick in combinations(targets, size)]


def _reachable(exits: dict[Stage, set[Stage]], start: Stage) -> set[Stage]:
    seen, stack = {start, FINISH}, [start]
    while stack:
        stack += (new := exits[stack.pop()] - seen)
        seen |= new
    return seen - {FINISH}


def _drawing_order(stage: Stage) -> tuple[bool, bool, Stage]:
    return stage == FINISH, stage == STEPPER, stage
