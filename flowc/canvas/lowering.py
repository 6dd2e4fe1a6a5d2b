"""Turns a checked canvas into a `FlowGraph`.

A node that several nodes lead to is a join, and a condition has a route. The kernel's rules then
run each node once if any edge into it is taken, after all of them are settled.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import networkx as nx
from pydantic import BaseModel

from flowc.canvas.binding import input_names, step_types
from flowc.canvas.document import CONDITIONS, Canvas, CanvasNode, Level
from flowc.canvas.nodes.base import Step
from flowc.canvas.nodes.condition import chosen_port
from flowc.canvas.nodes.plain import RequireEnd
from flowc.canvas.state import Iteration, identifiers, state_model
from flowc.ir.graph import END, FlowGraph, Node, Place, Route
from flowc.ir.validation import validated
from flowc.state.codec import digest, plain

#: What the editor keeps in a node's data only to draw it.
_LOOKS = ("title", "size", "color")


def lower(canvas: Canvas) -> FlowGraph:
    for id, name in identifiers(canvas.nodes).items():
        canvas.nodes[id].name = name
        canvas.by_name[name] = canvas.nodes[id]
    (start,) = canvas.top.of_type("start")
    state = state_model(start.outputs, input_names(start), start.secret_outputs)
    return _Lowering(canvas).graph(canvas.name, state, canvas.top, [start.id])


class _Lowering:
    def __init__(self, canvas: Canvas) -> None:
        self.canvas, self.types, self.place = canvas, step_types(canvas), Place(canvas.file)

    def graph(
        self, name: str, state: type[BaseModel], level: Level, entries: Sequence[str]
    ) -> FlowGraph:
        for node in (*level.of_type("break"), *level.of_type("continue")):  # these end their path
            level.wiring.remove_edges_from(list(level.wiring.out_edges(node.id)))
        reached = {id for layer in nx.bfs_layers(level.wiring, list(entries)) for id in layer}
        order = [id for id in nx.topological_sort(level.wiring) if id in reached]
        nodes, last = [], END
        if len(entries) != 1:
            to = [level.nodes[id].name for id in entries] or [END]
            nodes.append(Node(self._spare("begin"), join=True, to=to))
        if level is self.canvas.top and not _always_ends(level, order):
            last = self._spare("require_end")
        nodes += [self._node(level.nodes[id], reached, last) for id in order]
        if last != END:
            ends = [node.id for node in level.of_type("end")]
            nodes.append(Node(last, RequireEnd(ends), join=True, to=[END]))
        return validated(FlowGraph(name, state, nodes), self.place)

    def _node(self, node: CanvasNode, reached: set[str], last: str) -> Node:
        level = node.level
        if body := node.body:
            marked = [first.id for first in body.of_type("block-start")]
            entries = marked or [id for id, degree in body.wiring.in_degree if not degree]
            node.body_graph = self.graph(f"{node.name}_body", Iteration, body, entries)
        ports = {
            port: [level.nodes[id].name for id in ids] for port, ids in level.ports(node.id).items()
        }
        route = _route(ports) if ports and node.type in CONDITIONS else None
        return Node(
            node.name,
            self._step(node),
            join=len(reached.intersection(level.wiring.predecessors(node.id))) > 1,
            label=node.title if node.title != node.name else None,
            to=() if route else [level.nodes[id].name for id in level.wiring[node.id]] or [last],
            route=route,
            place=self.place,
        )

    def _step(self, node: CanvasNode) -> Step:
        reads = sorted({str(ref) for ref in node.refs})
        # Without its keys, so that a stored run can go on once a key has been replaced.
        meaning = {k: v for k, v in node.masked_data(scan=False).items() if k not in _LOOKS}
        shared = plain(self.canvas.globals) if node.type == "start" else {}
        mark = digest([node.type, meaning, shared, reads], 4)
        return self.types[node.type](node.id, reads=reads or (), digest=mark, node=node)

    def _spare(self, name: str) -> str:
        return identifiers([name], self.canvas.by_name)[name]


def _route(ports: Mapping[str, Sequence[str]]) -> Route:
    if all(len(names) == 1 for names in ports.values()):
        return Route(chosen_port, {port: names[0] for port, names in ports.items()})
    targets = dict.fromkeys(name for names in ports.values() for name in names)
    return Route(lambda state: list(ports[chosen_port(state)]), list(targets), many=True)


def _always_ends(level: Level, order: Sequence[str]) -> bool:
    """Whether a run that does not fail is sure to reach an End, whatever its conditions choose."""
    sure: set[str] = set()
    for id in reversed(order):
        type = level.nodes[id].type
        choices = level.ports(id).values() if type in CONDITIONS else [list(level.wiring[id])]
        if type == "end" or not any(map(sure.isdisjoint, choices)):
            sure.add(id)
    return order[0] in sure
