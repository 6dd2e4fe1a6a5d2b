"""Gives each node of a canvas its type, and parses and checks the values bound to it."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from flowc.canvas.document import Canvas, CanvasNode, Level
from flowc.canvas.masking import Vault
from flowc.canvas.nodes import BUSINESS, STRUCTURAL
from flowc.canvas.nodes.base import Step
from flowc.canvas.nodes.loop import locals_of
from flowc.canvas.nodes.plain import Custom, custom_types
from flowc.canvas.schemas import conform, from_editor, properties, required
from flowc.canvas.settings import NodeError
from flowc.canvas.state import CanvasState
from flowc.canvas.values import Constant, Parser

_GLOBAL = "global"
_INPUTS = ("inputs", "taskInputs", "$inputs")


def step_types(canvas: Canvas) -> dict[str, type[Step]]:
    return BUSINESS | dict.fromkeys(custom_types(canvas.settings), Custom) | STRUCTURAL


def bind(canvas: Canvas) -> None:
    """Fills in each node's `parts` and `refs`, and the canvas's globals. Reports problems."""
    start = next(iter(canvas.top.of_type("start")), None)
    roots = {_GLOBAL: _GLOBAL} | dict.fromkeys(_INPUTS, start.id if start else "")
    binder = _Binder(canvas)
    binder.level(canvas.top, _visible(canvas.top, roots))
    values = _defaults(canvas, canvas.global_schema, "globalVariable", None)
    if _GLOBAL not in canvas.nodes:
        canvas.globals = {_GLOBAL: Vault().conceal_named(values, binder.secret)}
    if start:
        _defaults(canvas, start.outputs, "outputs", start.id)
        names, limit = input_names(start), canvas.settings.limits.inputs
        if len(names) > limit:
            fix = "Group them in an object, or raise Limits.inputs."
            canvas.report("too-large", f"has over {limit:,} inputs.", fix, start.id)
        for name in sorted(CanvasState.model_fields.keys() & names):
            message = f"has an input called {name!r}, which flowc uses."
            canvas.report("bad-name", message, "Rename it.", start.id)


def input_names(start: CanvasNode) -> set[str]:
    """The inputs that the start node declares, or that another node reads."""
    refs = (ref for node in start.canvas.nodes.values() for ref in node.refs)
    read = {ref.path[0] for ref in refs if ref.root == start.id and ref.path}
    return {*properties(start.outputs), *required(start.outputs), *read}


def _visible(level: Level, outer: Mapping[str, str]) -> ChainMap[str, str]:
    return ChainMap({id: id for id in level.nodes}, outer)  # type: ignore[arg-type]


def _defaults(canvas: Canvas, schema: Any, where: str, node: str | None) -> dict[str, Any]:
    faults: list[str] = []
    found = {k: conform(None, s, f"{where}.{k}", faults) for k, s in properties(schema).items()}
    for fault in faults:
        message = f"has a bad default: {fault}." if node else f"The default of {fault}."
        canvas.report("bad-schema", message, "Correct it or remove it.", node)
    return {name: value for name, value in found.items() if value is not None}


class _Binder:
    def __init__(self, canvas: Canvas) -> None:
        self.canvas, self.types = canvas, step_types(canvas)
        self.loops = {node.id: node.parent.id for node in canvas.nodes.values() if node.parent}
        self.loops |= {locals_of(node): node.id for node in canvas.nodes.values() if node.body}
        #: The globals that are used as keys.
        self.secret: set[str] = set()

    def level(self, level: Level, roots: Mapping[str, str]) -> None:
        for node in level.nodes.values():
            inside = roots
            if node.body:
                inside = _visible(node.body, roots).new_child({locals_of(node): locals_of(node)})
            if node.type in self.types:
                self._node(node, roots, inside)
            elif node.type:
                fix = f"{self.canvas.suggest(node.type, self.types)} Settings.nodes can add a type."
                self.canvas.report("unknown-type", f"has the type {node.type!r}.", fix, node.id)
            if node.body:
                self.level(node.body, inside)

    def _node(self, node: CanvasNode, roots: Mapping[str, str], inside: Mapping[str, str]) -> None:
        canvas, step = self.canvas, self.types[node.type]
        if node.body and node.type != "loop":
            canvas.report("bad-node", "has blocks.", "Only a loop runs its blocks.", node.id)
        try:
            parts = step.parts(node.data)
        except NodeError as error:
            canvas.report("bad-node", "is malformed.", str(error), node.id)
            return
        parser = Parser(roots, self.loops, canvas.suggest)
        for name, raw in parts.items():
            parser.roots = inside if name == "collect" else roots
            node.parts[name] = parser.parse(raw)
        for name, schema in properties(node.inputs).items():
            if isinstance(bound := node.parts["inputs"].get(name), Constant):
                node.parts["inputs"][name] = Constant(from_editor(bound.value, schema))
        node.refs = parser.refs
        for ref in parser.secret_refs:
            owner = canvas.nodes.get(ref.root)
            (owner.secret_outputs if owner else self.secret).update(ref.path[:1])
        for mistake in dict.fromkeys((*parser.mistakes, *step.faults(node))):
            canvas.report(*mistake, node.id)
