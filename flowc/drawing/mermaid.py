"""A flow as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import Enum

from flowc.ir.graph import END, UNBOUNDED, Action, FlowGraph, Node

_MARKUP = re.compile(r"[^\w ,.()/'?!=+-]")


def to_mermaid(graph: FlowGraph) -> str:
    """Joins are hexagons, gates slanted, loop edges thick and other routed edges dotted."""
    numbers = {graph: 0}
    flows, lines = [graph], ["flowchart TD"]
    for flow in flows:  # it grows, by each sub-flow once
        number = numbers[flow]
        body = [f"    {line}" for line in _flow(flow, number)]
        if number:
            title = f'    subgraph flow{number}["{_text(flow.name)}"]'
            body = [title, *(f"    {line}" for line in body), "    end"]
        lines += body
        for child in (child for children in flow.children.values() for child in children):
            if numbers.setdefault(child, len(flows)) == len(flows):
                flows.append(child)
    lines += [
        f"    {_id(numbers[flow], name)} -.- flow{numbers[child]}"
        for flow in flows
        for name, children in flow.children.items()
        for child in children
    ]
    return "\n".join(lines) + "\n"


def _flow(graph: FlowGraph, number: int) -> Iterator[str]:
    start = f"start{number or ''}"
    yield f'{start}(["start"])'
    for node in graph.nodes.values():
        yield _id(number, node.name) + _box(node)
    yield f'{_id(number, END)}(["end"])'
    yield f"{start} --> {_id(number, graph.start)}"
    for node in graph.nodes.values():
        for arrow, target in _arrows(node):
            yield f"{_id(number, node.name)} {arrow} {_id(number, target)}"


def _id(flow: int, name: str) -> str:
    """Prefixed, as names such as `end` and `class` mean something to Mermaid."""
    return f"stop{flow or ''}" if name == END else f"n{flow or ''}_{name}"


def _box(node: Node) -> str:
    action = isinstance(node.action, Action)
    traits = {node.summary: action, "join": node.join, "gate": node.pause}
    notes = ", ".join(trait for trait, has in traits.items() if has)
    text = _text(node.label or node.name) + (f"<br/>({_text(notes)})" if notes else "")
    if node.join:
        return f'{{{{"{text}"}}}}'
    if node.pause:
        return f'[/"{text}"/]'
    return f'[["{text}"]]' if action else f'["{text}"]'


def _arrows(node: Node) -> Iterator[tuple[str, str]]:
    yield from (("-->", target) for target in node.to)
    if (route := node.route) is None:
        return
    for label, target in route.by_label.items():
        words = [] if label == target else [str(label.value if isinstance(label, Enum) else label)]
        loops = target in route.loop
        if loops and route.max_loops != UNBOUNDED:
            words.append("(capped)" if callable(route.max_loops) else f"(max {route.max_loops})")
        caption = _text(" ".join(words)).strip()
        yield ("==>" if loops else "-.->") + (f'|"{caption}"|' if caption else ""), target
    if route.on_exhausted:
        yield '-.->|"exhausted"|', route.on_exhausted


def _text(text: str) -> str:
    return _MARKUP.sub(lambda found: f"#{ord(found[0])};" if found[0].isprintable() else " ", text)
