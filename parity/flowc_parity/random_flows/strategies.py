"""Draws valid flows. The first choice of each draw is the simplest, which shrinking tends to."""

from __future__ import annotations

from typing import Any

from hypothesis import strategies as st

from flowc_parity.random_flows.spec import (
    END,
    Children,
    FlowSpec,
    Items,
    NodeSpec,
    RouteSpec,
    Trial,
    Work,
)

NAMES = ("a", "b", "c", "d", "a10", "a2", "Z", "_e", "class", "log", "configurable")
#: The most nodes in a flow, at each depth of sub-flows.
SIZES = (9, 4, 2)


@st.composite
def trials(draw: st.DrawFn) -> Trial:
    chooser = _Chooser(draw)
    return Trial(
        flow=chooser.flow("f", 0),
        max_steps=chooser.pick(20, 20, 20, 8, 4),
        concurrency=chooser.pick(None, None, 1, 2),
        answer=chooser.pick("all", "all", "first", "last"),
        shuffle=draw(st.integers(0, 99)),
        stored=chooser.chance(4),
    )


class _Chooser:
    def __init__(self, draw: st.DrawFn) -> None:
        self.draw = draw

    def pick(self, *options: Any) -> Any:
        return self.draw(st.sampled_from(options))

    def chance(self, one_in: int) -> bool:
        return bool(self.pick(*[False] * (one_in - 1), True))

    def some(self, options: list[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.pick(*options) for _ in range(self.pick(1, 1, 2))))

    def flow(self, name: str, depth: int) -> FlowSpec:
        """Edges lead forward in the order of the nodes, and loop edges back to an ancestor."""
        unused = list(NAMES)
        forward: dict[str, list[str]] = {}
        ancestors: dict[str, list[str]] = {}
        parents: tuple[str, ...] = ()
        while not forward or (len(forward) < SIZES[depth] and self.pick(0, *[1] * (7 - 3 * depth))):
            unused.remove(new := self.pick(*unused))
            if forward and not (parents and self.chance(3)):  # or else it is the last one's sibling
                parents = self.some([*reversed(forward)])
            for parent in parents:
                forward[parent].append(new)
            forward[new] = []
            ancestors[new] = [*dict.fromkeys([new, *(a for p in parents for a in ancestors[p])])]
        nodes: list[NodeSpec] = []
        for each, targets in forward.items():
            to, route = self.exits(targets, ancestors[each])
            join = self.chance(2 if sum(each in other for other in forward.values()) > 1 else 8)
            action = None if join and self.chance(4) else self.action(f"{name}_{each}", depth)
            retries = self.pick(0, 0, 1) if isinstance(action, Work | Items) else 0
            gate = self.chance(7) and self.pick("approve", "n", "total", "log", "approve", "deny")
            if gate in ("n", "total", "log") and any(node.gate == gate for node in nodes):
                gate = "approve"  # two edits of one field would be refused
            nodes.append(NodeSpec(each, action, to, route, join, retries, gate or ""))
        return FlowSpec(name, tuple(nodes))

    def exits(
        self, forward: list[str], ancestors: list[str]
    ) -> tuple[tuple[str, ...], RouteSpec | None]:
        kind = self.pick("edges", "edges", "edges", "edges", "route", "loop", "loop")
        onward = [*forward, END] if not forward or self.chance(4) else forward
        if kind == "edges":
            return tuple(onward), None
        loop = self.some(ancestors) if kind == "loop" else ()
        labels, many = [*loop, *onward], self.chance(3)
        picks = tuple(
            self.some(labels) if many else (self.pick(*labels),) for _ in range(self.pick(1, 2, 3))
        )
        if loop and self.chance(2):  # always loops, so that its count decides
            picks = ((*loop, *picks[0]) if many else loop[:1],)
        max_loops = self.pick(1, 1, 2, 0) if loop else 0
        on_exhausted = self.pick(*onward, END) if loop and not self.chance(8) else None
        return tuple(labels), RouteSpec(picks, many, loop, max_loops, on_exhausted)

    def action(self, name: str, depth: int) -> Work | Items | Children | FlowSpec:
        nested = ["flow", "children"] if depth + 1 < len(SIZES) else []
        match self.pick(*["work"] * 9, "items", *nested):
            case "items":
                works = tuple(self.work() for _ in range(self.pick(0, 1, 2, 3, 3)))
                return Items(works, self.chance(3))
            case "flow":
                return self.flow(name, depth + 1)
            case "children":
                return Children(self.flow(name, depth + 1), self.pick(1, 2, 2))
        writes = self.pick("", "sum", "sum", "sum", "last", "last", "replace", "reset")
        return self.work(writes=writes, sync=self.chance(6))

    def work(self, **more: Any) -> Work:
        call = self.pick("free", "free", "approve", "deny") if self.chance(6) else ""
        fails = self.pick(1, 1, 2) if self.chance(9) else 0
        return Work(call, self.chance(9), fails, **more)
