"""A flow as one self-contained SVG, which a page can colour.

A node is `<g class="node" data-node=...>`, and may also be a `join` or a `gate`. An edge is
`<g class="edge" data-from=... data-to=...>`, and may be `routed` (with `data-label`), `loop` or
`exhausted`. Set `--fill` and `--line` on either to colour it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from enum import Enum
from itertools import pairwise
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from rich.cells import cell_len

from flowc.drawing.layout import Box, Link, arrange
from flowc.ir.graph import END, FlowGraph, Node

_START = "__start__"
_LONGEST = 40
_CELL = 7.9  # the width of a character of the monospace font
_SELF_LOOP = 26.0
_STYLE = """
.flowc { font: 13px ui-monospace, Menlo, Consolas, monospace; --fill: #f6f8fa; --line: #57606a; }
.flowc text { fill: #1f2328; text-anchor: middle; dominant-baseline: central; }
.flowc .note, .flowc .edge text { font-size: 11px; fill: #57606a; }
.flowc .node rect { fill: var(--fill); stroke: var(--line); stroke-width: 1.4; }
.flowc .join rect { stroke-width: 3.2; }
.flowc .gate rect { stroke-dasharray: 6 3; stroke-width: 2; }
.flowc .terminal rect { fill: #eaeef2; }
.flowc .edge path { fill: none; stroke: var(--line); stroke-width: 1.4; }
.flowc .edge polygon { fill: var(--line); }
.flowc .edge rect { fill: #fff; }
.flowc .loop path { stroke-dasharray: 6 3; }
.flowc .exhausted path { stroke-dasharray: 2 3; }
"""


class _Edge(NamedTuple):
    source: str
    target: str
    kind: str = ""
    text: str = ""
    label: str | None = None


def svg(graph: FlowGraph) -> str:
    edges = [_Edge(_START, graph.start), *(e for n in graph.nodes.values() for e in _edges(n))]
    boxes = {_START: Box(56, 24)} | {name: _box(node) for name, node in graph.nodes.items()}
    sizes = {name: box.width for name, box in boxes.items()}
    links: dict[_Edge, Link] = {}
    own_loops: dict[str, list[_Edge]] = {}
    for edge in edges:
        room = Box(_width(edge.text, 11) + 6, 16) if edge.text else Box()
        if edge.source == edge.target:
            own_loops.setdefault(edge.source, []).append(edge)
            wide = sizes[edge.source] + 2 * (_SELF_LOOP + room.width)
            boxes[edge.source].width = max(boxes[edge.source].width, wide)
            continue
        # Each node has an END of its own, which saves a tangle of long edges.
        target = f"{END} {edge.source}" if edge.target == END else edge.target
        boxes.setdefault(target, Box(44, 24))
        links[edge] = Link(edge.source, target, room)
    width, height = (f"{side:.0f}" for side in arrange(boxes, list(links.values())))
    for name, size in sizes.items():
        boxes[name].width = size

    root = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "class": "flowc"})
    root.attrib |= {"viewBox": f"0 0 {width} {height}", "width": width, "height": height}
    root.attrib |= {"role": "img", "data-flow": graph.name, "aria-label": f"Flow {graph.name}"}
    SubElement(root, "style").text = _STYLE
    SubElement(root, "rect", width="100%", height="100%", fill="#fff")
    for edge, link in links.items():
        _draw_link(root, edge, link)
    for name, loops in own_loops.items():
        for index, edge in enumerate(loops):
            _draw_own_loop(root, edge, boxes[name], 16 * (index - (len(loops) - 1) / 2))
    for name, box in boxes.items():
        if node := graph.nodes.get(name):
            kinds = ["node", *["join"] * node.join, *["gate"] * bool(node.pause)]
            _draw_node(root, name, " ".join(kinds), box, node.label or name, _note(node))
        else:
            name = name.partition(" ")[0]
            _draw_node(root, name, "node terminal", box, name.strip("_"), "")
    return tostring(root, encoding="unicode") + "\n"


def _edges(node: Node) -> Iterator[_Edge]:
    yield from (_Edge(node.name, target) for target in node.to)
    if (route := node.route) is None:
        return
    for key, target in route.by_label.items():
        label = str(key)
        text = "" if key == target else str(key.value if isinstance(key, Enum) else key)
        if target in route.loop:
            cap = f"up to {route.max_loops}" if isinstance(route.max_loops, int) else "loop"
            yield _Edge(node.name, target, "routed loop", f"{text} ({cap})".strip(), label)
        else:
            yield _Edge(node.name, target, "routed", text, label)
    if route.on_exhausted:
        yield _Edge(node.name, route.on_exhausted, "exhausted", "exhausted")


def _note(node: Node) -> str:
    work = "" if node.summary in (node.name, "<lambda>") else node.summary
    return ", ".join(filter(None, [work, "join" * node.join, "gate" * bool(node.pause)]))


def _box(node: Node) -> Box:
    note = _note(node)
    return Box(max(_width(node.label or node.name, 13), _width(note, 11)) + 28, 46 if note else 34)


def _short(text: str) -> str:
    text = _printable(text)
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"


def _printable(text: str) -> str:
    """XML cannot hold most control characters."""
    return "".join(character if character.isprintable() else " " for character in text)


def _width(text: str, size: int) -> float:
    return cell_len(_short(text)) * _CELL * size / 13


def _rectangle(group: Element, box: Box, radius: int) -> None:
    place = {"x": box.x - box.width / 2, "y": box.y - box.height / 2, "rx": radius}
    place |= {"width": box.width, "height": box.height}
    SubElement(group, "rect", {name: f"{value:.1f}" for name, value in place.items()})


def _text(group: Element, text: str, x: float, y: float) -> Element:
    element = SubElement(group, "text", x=f"{x:.1f}", y=f"{y:.1f}")
    element.text = _short(text)
    return element


def _draw_node(root: Element, name: str, kinds: str, box: Box, title: str, note: str) -> None:
    group = SubElement(root, "g", {"class": kinds, "data-node": name})
    SubElement(group, "title").text = _printable(title)
    _rectangle(group, box, 12 if "terminal" in kinds else 6)
    _text(group, title, box.x, box.y - (8 if note else 0))
    if note:
        _text(group, note, box.x, box.y + 10).set("class", "note")


def _draw_link(root: Element, edge: _Edge, link: Link) -> None:
    source, *bends, target = link.through
    way = 1 if source.y < target.y else -1

    def port(box: Box, towards: Box) -> float:
        reach = box.width / 2 - 10
        return box.x + max(-reach, min(reach, (towards.x - box.x) / 2))

    tip = (port(target, bends[-1]), target.y - way * (target.height / 2 + 1))
    points = [(port(source, bends[0]), source.y + way * source.height / 2)]
    points += [
        (b.x, b.y + side * way * b.height / 2) for b in bends if b.height for side in (-1, 1)
    ]
    points.append((tip[0], tip[1] - way * 7))
    path = "M{:.1f} {:.1f}".format(*points[0])
    for (x0, y0), (x1, y1) in pairwise(points):
        middle = (y0 + y1) / 2
        path += f"C{x0:.1f} {middle:.1f} {x1:.1f} {middle:.1f} {x1:.1f} {y1:.1f}"
    _draw_edge(root, edge, path, tip, way * math.pi / 2, link.label)


def _draw_own_loop(root: Element, edge: _Edge, box: Box, shift: float) -> None:
    x, y, width = box.x + box.width / 2, box.y, _width(edge.text, 11) + 6
    path = f"M{x:.1f} {y - 9:.1f}c{_SELF_LOOP + 4} 0 {_SELF_LOOP + 4} 18 8 18"
    label = Box(width, 16, x + _SELF_LOOP + width / 2, y + shift)
    _draw_edge(root, edge, path, (x + 1, y + 9), math.pi, label)


def _draw_edge(
    root: Element, edge: _Edge, path: str, tip: tuple[float, float], angle: float, label: Box
) -> None:
    data = {"class": f"edge {edge.kind}".strip(), "data-from": edge.source, "data-to": edge.target}
    if edge.label is not None:
        data["data-label"] = _printable(edge.label)
    group = SubElement(root, "g", data)
    SubElement(group, "path", d=path)
    turn = f"translate({tip[0]:.1f} {tip[1]:.1f}) rotate({math.degrees(angle):.0f})"
    SubElement(group, "polygon", points="0,0 -8,-4 -8,4", transform=turn)
    if edge.text:
        _rectangle(group, label, 3)
        _text(group, edge.text, label.x, label.y)
