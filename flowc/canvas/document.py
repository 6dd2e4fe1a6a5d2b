"""Reads a canvas's nodes and edges, and checks how they are put together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import networkx as nx

from flowc.canvas.masking import Vault, is_secret_name
from flowc.canvas.schemas import Schema, properties, schema_faults
from flowc.canvas.settings import Settings
from flowc.errors import FlowDefinitionError, Problem, did_you_mean
from flowc.state.codec import plain

if TYPE_CHECKING:
    from flowc.canvas.values import Ref
    from flowc.ir.graph import FlowGraph

CONDITIONS = ("condition", "multi-condition")
_LONGEST_ID = 200
_MAX_PROBLEMS = 200
_SAVE_AGAIN = "Correct it, or save the canvas from the editor again."
_IN_LOOPS_ONLY = ("block-start", "block-end", "break", "continue")


@dataclass(eq=False, repr=False)
class Level:
    """The canvas's own nodes, or a loop's, with `wiring[source][target]["ports"]` for edges."""

    nodes: dict[str, CanvasNode] = field(default_factory=dict)
    wiring: nx.DiGraph[str] = field(default_factory=nx.DiGraph)

    def of_type(self, type: str) -> list[CanvasNode]:
        return [node for node in self.nodes.values() if node.type == type]

    def ports(self, id: str) -> dict[str, list[str]]:
        """Where each of a node's wired ports leads."""
        ports: dict[str, list[str]] = {}
        for target, edge in self.wiring[id].items():
            for port in edge["ports"]:
                ports.setdefault(port, []).append(target)
        return ports


@dataclass(eq=False, repr=False)
class CanvasNode:
    id: str
    #: In lower case.
    type: str
    title: str | None
    #: As the canvas has it, keys and all. `masked_data` is fit to show.
    data: dict[str, Any]
    canvas: Canvas
    level: Level
    #: The loop that it is in.
    parent: CanvasNode | None
    body: Level | None = None
    #: Its name in the IR.
    name: str = ""
    inputs: Schema = field(default_factory=dict)
    outputs: Schema = field(default_factory=dict)
    #: What its type takes from `data`, with the values parsed.
    parts: dict[str, Any] = field(default_factory=dict)
    refs: list[Ref] = field(default_factory=list)
    #: The outputs that other nodes use as keys.
    secret_outputs: set[str] = field(default_factory=set)
    body_graph: FlowGraph | None = None

    def masked_data(self, *, scan: bool = True) -> dict[str, Any]:
        """`data` without its keys or, with `scan`, any text that may have one written into it."""
        vault, data = Vault(), dict(self.data)
        if declared := properties(self.outputs):
            shown = vault.conceal_named(declared, self.secret_outputs)
            data["outputs"] = {**self.outputs, "properties": shown}
        if self.type == "variable":
            data["inputsValues"] = vault.conceal_named(
                data.get("inputsValues") or {}, self.secret_outputs
            )
            data["assign"] = [
                row | {"right": vault.conceal(row.get("right"), secret=self._is_key(row["left"]))}
                for row in data.get("assign") or ()
            ]
        return plain(vault.conceal(data, scan=scan))  # type: ignore[no-any-return]

    def _is_key(self, output: str) -> bool:
        return output in self.secret_outputs or is_secret_name(output)


@dataclass(eq=False, repr=False)
class Canvas:
    name: str
    file: str | None
    settings: Settings
    top: Level = field(default_factory=Level)
    #: Every node by its id, those in loops too. Comments and groups are left out.
    nodes: dict[str, CanvasNode] = field(default_factory=dict)
    #: The same nodes by their names in the IR.
    by_name: dict[str, CanvasNode] = field(default_factory=dict)
    global_schema: Schema = field(default_factory=dict)
    globals: dict[str, Any] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def report(self, code: str, message: str, fix: str, node: str | None = None) -> None:
        """Notes a problem. With a `node`, the message goes on from "Node 'id' "."""
        message = f"Node {node!r} {message}" if node else message
        self.problems.append(Problem(code, message, fix, self.file, None, node))
        if len(self.problems) == _MAX_PROBLEMS:
            raise self.refusal("too-large", "There may be more problems.", "Fix these first.")

    def suggest(self, name: str, known: Iterable[str]) -> str:
        """Comparing names is slow, so only the first problems get a suggestion."""
        return did_you_mean(name, known) if len(self.problems) < 20 else "Correct it."

    def refusal(self, code: str, message: str, fix: str) -> FlowDefinitionError:
        """The error for a problem that stops the reading."""
        problem = Problem(code, message, fix, self.file)
        return FlowDefinitionError(self.name, [*self.problems, problem])

    def read(self, raw: Any) -> None:
        if not isinstance(raw, dict):
            fix = 'Give {"nodes": [...], "edges": [...]}.'
            raise self.refusal("bad-canvas", "A canvas is a JSON object.", fix)
        for key in ("nodes", "edges"):
            if not isinstance(raw.get(key), list):
                fix = "Give a canvas that was saved from the free-layout editor."
                self.report("bad-canvas", f"The canvas has no {key!r} array.", fix)
        self.global_schema = self._schema(raw, "globalVariable", None)
        self._read_level(self.top, raw.get("nodes"), raw.get("edges"), None, 0)

    def _read_level(
        self, level: Level, nodes: Any, edges: Any, parent: CanvasNode | None, depth: int
    ) -> None:
        limits, owner = self.settings.limits, parent.id if parent else None
        if depth > limits.nesting:
            message = f"Loop {owner!r} is nested over {limits.nesting} deep."
            raise self.refusal("too-large", message, "Flatten it, or raise Limits.nesting.")
        edges = list(edges) if isinstance(edges, list) else []
        decoration: set[str] = set()
        for raw in self._working(nodes, edges, decoration, owner):
            if len(self.nodes) >= limits.nodes:
                message = f"The canvas has over {limits.nodes:,} nodes."
                raise self.refusal("too-large", message, "Split it, or raise Limits.nodes.")
            if raw["id"] in self.nodes:
                self.report("duplicate-node", "is defined twice.", "Rename one.", raw["id"])
                continue
            node = self._node(raw, level, parent)
            if raw.get("blocks") or node.type == "loop":
                node.body = Level()
                self._read_level(node.body, raw.get("blocks"), raw.get("edges"), node, depth + 1)
        for index, edge in enumerate(edges):
            self._edge(edge, index, level, decoration, owner)
        self._check_ends(level, owner)
        self._check_cycles(level)

    def _working(
        self, nodes: Any, edges: list[Any], decoration: set[str], owner: str | None
    ) -> Iterator[dict[str, Any]]:
        """The nodes that do something. A group gives up its nodes, and its edges to `edges`."""
        for index, raw in enumerate(nodes if isinstance(nodes, list) else ()):
            if not isinstance(raw, dict) or not _is_text(raw.get("id")):
                where = f"has no id for blocks[{index}]." if owner else f"nodes[{index}] has no id."
                self.report("bad-node", where, _SAVE_AGAIN, owner)
                continue
            if len(raw["id"]) > _LONGEST_ID:
                message = f"A node's id is over {_LONGEST_ID} characters long."
                raise self.refusal("too-large", message, "Shorten it.")
            if not _is_text(raw.get("type")):
                self.report("bad-node", "has no type.", _SAVE_AGAIN, raw["id"])
                raw = raw | {"type": ""}
            for key, kind in (("meta", dict), ("blocks", list), ("edges", list)):
                if not isinstance(raw.get(key), kind | None):
                    what = "an object" if kind is dict else "an array"
                    self.report(
                        "bad-node", f"has {key} that is not {what}.", _SAVE_AGAIN, raw["id"]
                    )
                    raw = raw | {key: None}
            if raw["type"].lower() in ("comment", "group"):
                decoration.add(raw["id"])
                edges += raw.get("edges") or ()
                yield from self._working(raw.get("blocks"), edges, decoration, owner)
            else:
                yield raw

    def _node(self, raw: dict[str, Any], level: Level, parent: CanvasNode | None) -> CanvasNode:
        id, data = raw["id"], raw.get("data")
        if not isinstance(data, dict):
            self.report("bad-node", "has no data object.", 'Add "data": {}.', id)
            data = {}
        title = next(filter(_is_text, (data.get("title"), raw.get("name"))), None)
        node = CanvasNode(id, raw["type"].strip().lower(), title, data, self, level, parent)
        node.inputs = self._schema(data, "inputs", id)
        node.outputs = self._schema(data, "outputs", id)
        self.nodes[id] = level.nodes[id] = node
        level.wiring.add_node(id)
        if node.type in (("start", "end") if parent else _IN_LOOPS_ONLY):
            message = f"is a {node.type} node {'inside' if parent else 'outside'} a loop."
            self.report("misplaced", message, "Move it or remove it.", id)
        return node

    def _schema(self, holder: dict[str, Any], key: str, node: str | None) -> Schema:
        schema: Any = {} if holder.get(key) is None else holder[key]
        faults = list(schema_faults(schema, key))
        for fault in faults:
            self.report(
                "bad-schema",
                f"has a bad schema: {fault}." if node else f"{fault}.",
                _SAVE_AGAIN,
                node,
            )
        return {} if faults else schema

    def _edge(
        self, edge: Any, index: int, level: Level, decoration: set[str], owner: str | None
    ) -> None:
        edge = edge if isinstance(edge, dict) else {}
        source, target = edge.get("sourceNodeID", ""), edge.get("targetNodeID", "")
        port = edge.get("sourcePortID") or edge.get("sourcePort") or ""
        named = _is_text(source) and _is_text(target)
        if not (
            named and isinstance(port, str) and isinstance(edge.get("targetPortID"), str | None)
        ):
            fix = "Give it sourceNodeID and targetNodeID, and any port ids, as text."
            message = (
                f"has a malformed edges[{index}]." if owner else f"edges[{index}] is malformed."
            )
            self.report("bad-edge", message, fix, owner)
        elif source in level.nodes and target in level.nodes:
            if not port and level.nodes[source].type in CONDITIONS:
                message = f"has an edge to {target!r} from none of its ports."
                self.report("bad-edge", message, "Give the edge a sourcePortID.", source)
            level.wiring.add_edge(source, target)
            level.wiring[source][target].setdefault("ports", {})[port] = None
        elif decoration.isdisjoint((source, target)):
            known = next((id for id in (source, target) if id in level.nodes), owner)
            for id in dict.fromkeys(id for id in (source, target) if id not in level.nodes):
                edge_text = f"edge from {source!r} to {target!r}, but no node {id!r} at that level."
                message = f"has an {edge_text}" if known else f"There is an {edge_text}"
                self.report("unknown-node", message, self.suggest(id, level.nodes), known)

    def _check_ends(self, level: Level, owner: str | None) -> None:
        first, last = ("block-start", "block-end") if owner else ("start", "end")
        if owner and not level.of_type(first) and not level.of_type(last):
            return  # such a body starts at the nodes that no edge leads to
        for type in (first, last):
            found = level.of_type(type)
            if not found:
                message = f"has no {type} node." if owner else f"The canvas has no {type} node."
                self.report(f"no-{type}", message, "Add one.", owner)
            for extra in () if type == "end" else found[1:]:
                message = f"is a second {type} node, after {found[0].id!r}."
                self.report(f"extra-{type}", message, "Keep one.", extra.id)

    def _check_cycles(self, level: Level) -> None:
        for group in nx.strongly_connected_components(level.wiring):
            first = min(group)
            if len(group) > 1 or level.wiring.has_edge(first, first):
                cycle = [edge[0] for edge in nx.find_cycle(level.wiring.subgraph(group), first)]
                message = f"is in a cycle: {' -> '.join([*cycle, cycle[0]])}."
                self.report("cycle", message, "Remove an edge; a loop node repeats work.", cycle[0])


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())
