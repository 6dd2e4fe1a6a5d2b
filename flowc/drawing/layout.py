"""Places a graph's boxes in rows, from the top down, and bends its links around them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

import networkx as nx

GAP = 22.0
_SWEEPS = 6


@dataclass(eq=False)
class Box:
    """`x` and `y` are its centre."""

    width: float = 0.0
    height: float = 0.0
    x: float = 0.0
    y: float = 0.0
    above: list[Box] = field(default_factory=list, repr=False)
    below: list[Box] = field(default_factory=list, repr=False)


@dataclass(eq=False)
class Link:
    source: str
    target: str
    #: The room for its label, which is the first box that it passes through.
    label: Box
    #: The boxes from the source's to the target's.
    through: list[Box] = field(default_factory=list)


def arrange(boxes: Mapping[str, Box], links: Sequence[Link]) -> tuple[float, float]:
    """Places everything, and returns the width and height. The first box leads to all others."""
    row_of = _rows(list(boxes), links)
    by_number: dict[int, list[Box]] = defaultdict(list)
    for name, box in boxes.items():
        by_number[row_of[name]].append(box)
    for link in links:
        first, last = row_of[link.source], row_of[link.target]
        way = 1 if first < last else -1
        between = range(first + way, last, way)
        bends = [link.label, *(Box() for _ in between[1:])]
        for number, bend in zip(between, bends, strict=True):
            by_number[number].append(bend)
        link.through = [boxes[link.source], *bends, boxes[link.target]]
        for upper, lower in pairwise(link.through[::way]):
            upper.below.append(lower)
            lower.above.append(upper)
    rows = [by_number[number] for number in sorted(by_number)]
    _spread(rows)
    left = min(row[0].x - row[0].width / 2 for row in rows) - GAP
    top = GAP
    for row in rows:
        height = max(box.height for box in row)
        for box in row:
            box.x, box.y = box.x - left, top + height / 2
            box.height = box.height or height  # a bend runs straight past its row
        top += height + GAP
    return max(row[-1].x + row[-1].width / 2 for row in rows) + GAP, top


def _rows(names: Sequence[str], links: Sequence[Link]) -> dict[str, int]:
    """Boxes get even rows, and the odd ones are left for labels."""
    graph: nx.DiGraph[str] = nx.DiGraph([(link.source, link.target) for link in links])
    order = list(nx.dfs_postorder_nodes(graph, names[0]))[::-1]
    rows: dict[str, int] = {}
    for name in order:  # a link from a box that has no row yet leads back
        rows[name] = max((rows[p] + 2 for p in graph.predecessors(name) if p in rows), default=0)
    return rows


def _spread(rows: list[list[Box]]) -> None:
    """Draws each box towards its neighbours, first to untangle the rows and then to align them."""
    for sweep in range(2 * _SWEEPS + 1):
        downwards, untangling = sweep % 2 == 0, sweep <= _SWEEPS
        for row in rows if downwards else reversed(rows):
            for box in row:
                near = (box.above if downwards else box.below) if untangling else []
                if near := near or box.above + box.below:
                    box.x = fmean(other.x for other in near)
            if untangling:
                row.sort(key=lambda box: box.x)
            _separate(row)


def _separate(row: list[Box]) -> None:
    """Moves a row's boxes as little as it takes to keep them apart, and in order."""
    offsets = [0.0]
    for before, box in pairwise(row):
        offsets.append(offsets[-1] + (before.width + box.width) / 2 + GAP)
    # Boxes that touch move as one group, to the mean of where they want to be.
    groups: list[tuple[float, int]] = []
    for box, offset in zip(row, offsets, strict=True):
        total, count = box.x - offset, 1
        while groups and groups[-1][0] / groups[-1][1] > total / count:
            more, others = groups.pop()
            total, count = total + more, count + others
        groups.append((total, count))
    shifts = (total / count for total, count in groups for _ in range(count))
    for box, offset, shift in zip(row, offsets, shifts, strict=True):
        box.x = offset + shift
