"""A flow's shape: what a stored run depends on. Functions and options are not in it."""

from __future__ import annotations

from collections.abc import Mapping
from weakref import WeakKeyDictionary

from flowc.ir.graph import END, Action, FlowGraph, Node

Shape = Mapping[str, str]
_shapes = WeakKeyDictionary[FlowGraph, dict[str, str]]()


def shape_of(graph: FlowGraph) -> dict[str, str]:
    """A description of each part of the flow, by the part's name. Callers share it."""
    if graph not in _shapes:
        _shapes[graph] = _describe_parts(graph)
    return _shapes[graph]


def _describe_parts(graph: FlowGraph) -> dict[str, str]:
    shape = {"the start": graph.start}
    shape |= {f"field {name!r}": text for name, text in graph.schema.outline.items()}
    shape |= {f"node {name!r}": _describe(node) for name, node in graph.nodes.items()}
    for name, children in graph.children.items():
        for child in children:
            inside = f" of sub-flow {child.name!r} in {name!r}"
            shape |= {part + inside: text for part, text in shape_of(child).items()}
    return shape


def differences(before: Shape, now: Shape) -> list[str]:
    changed = [part for part in now if before.get(part, now[part]) != now[part]]
    return [
        *(f"{part} was removed" for part in before if part not in now),
        *(f"{part} was added" for part in now if part not in before),
        *(f"{part} was [{before[part]}] and is now [{now[part]}]" for part in changed),
    ]


def _describe(node: Node) -> str:
    def names(targets: object) -> str:
        return ", ".join(sorted("END" if name == END else name for name in targets))  # type: ignore[attr-defined]

    parts = [
        node.action.outline() if isinstance(node.action, Action) else "",
        "join" if node.join else "",
        "gate" if node.pause else "",
        f"to {names(node.to)}" if node.to else "",
    ]
    if route := node.route:
        labels = sorted(f"{label}: {names([name])}" for label, name in route.by_label.items())
        parts += [
            f"routes to {'any' if route.many else 'one'} of {', '.join(labels)}",
            f"loops to {names(route.loop)}" if route.loop else "",
            f"exhausts to {names([route.on_exhausted])}" if route.on_exhausted else "",
        ]
    return "; ".join(filter(None, parts))
