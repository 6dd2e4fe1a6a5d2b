"""What a flow needs besides its files: a key for its secrets, and flowc's extras."""

from __future__ import annotations

import ast
import sys
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

from flowc.builder import Flow
from flowc.bundling.modules import Module
from flowc.canvas import CanvasNode, canvas_of, is_canvas
from flowc.canvas.masking import is_secret_name
from flowc.importing.statements import called
from flowc.ir.graph import FlowGraph
from flowc.state.annotations import names_secret
from flowc.state.reachable import reachable
from flowc.tools.tool import Tool

_EXTRAS = {"OpenAIModel": "openai", "PydanticAIModel": "models", "MCPServer": "mcp"}
_SECRET_TYPES = {"Secret", "SecretStr", "SecretBytes"}
_DEPTH, _OBJECTS = 24, 200_000


class Needs:
    def __init__(self, graph: FlowGraph, modules: Collection[Module], wiring: Any) -> None:
        self._trees = [module.tree for module in modules]
        files = {str(module.file) for module in modules}
        spaces = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
        # A node's function reaches a tool or a sub-flow as a global, which `reachable` skips.
        self._globals = [space for space in spaces if str(space.get("__file__")) in files]
        in_functions = {name for tree in self._trees for name in _used_in_functions(tree)}
        named = [space[name] for space in self._globals for name in in_functions & space.keys()]
        self._held = list(reachable([graph, wiring, named], _DEPTH, _OBJECTS))
        flows = [held for held in self._held if issubclass(type(held), FlowGraph)]
        self._graphs = {inner for flow in flows for inner in flow.family}
        self._states = [flow.state for flow in self._graphs]
        self._states += [held.state for held in self._held if issubclass(type(held), Flow)]
        self._canvas_nodes: list[CanvasNode] = [
            node
            for each in self._graphs
            if is_canvas(each)
            for node in canvas_of(each).nodes.values()
        ]

    @property
    def extras(self) -> set[str]:
        names = {name for tree in self._trees for name in _names(tree)}
        names |= {type(held).__name__ for held in self._held}
        names |= {"OpenAIModel" for node in self._canvas_nodes if node.type == "llm"}
        nodes = (node for tree in self._trees for node in ast.walk(tree))
        names |= {"PydanticAIModel" for node in nodes if self._names_a_model(node)}
        return {extra for name, extra in _EXTRAS.items() if name in names}

    @property
    def holds_secrets(self) -> bool:
        """Whether a run may store one. Those in `deps` and in a model's settings never are."""
        tools = [held for held in self._held if issubclass(type(held), Tool)]
        return (
            any(map(names_secret, self._states))
            or any(tool.takes_secrets or names_secret(tool.returns) for tool in tools)
            or any(node.secret_outputs or _names_a_key(node.data) for node in self._canvas_nodes)
            or any(self._passes_secret(node) for tree in self._trees for node in ast.walk(tree))
        )

    @property
    def notes(self) -> Iterator[str]:
        searches = [node for node in self._canvas_nodes if node.type == "knowledge"]
        if any(node.canvas.settings.retriever is None for node in searches):
            yield (
                "The canvas searches .flowc/knowledge.db, which no bundle takes. Give its settings "
                'a `SqliteRetriever(Path(__file__).parent / "knowledge.db")`.'
            )

    def _names_a_model(self, node: ast.AST) -> bool:
        """Whether a function gives text as its model, which no loaded object shows."""
        if not (isinstance(node, ast.Call) and called(node) in ("generate", "as_model")):
            return False
        given = [each.value for each in node.keywords if each.arg == "model"]
        given += node.args[1:2] if called(node) == "generate" else node.args[:1]
        names = {name for model in given for name in _names(model)}
        values = [space[name] for space in self._globals for name in names & space.keys()]
        return any(isinstance(each, ast.Constant | ast.JoinedStr | str) for each in given + values)

    def _passes_secret(self, node: ast.AST) -> bool:
        """For what no loaded object shows: a question's type, or a tool that is imported late."""
        if isinstance(node, ast.Call) and called(node) == "ask":
            hints: list[Any] = [*node.args[1:], *node.keywords]
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and self._is_called(node):
            hints = [node.args, node.returns]
        else:
            return False
        names = {name for hint in hints if hint for name in _names(hint)}
        values = [space[name] for space in self._globals for name in names & space.keys()]
        return bool(names & _SECRET_TYPES) or any(map(names_secret, values))

    def _is_called(self, function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
        """Whether it is made a tool, or is given to `ctx.call` or `ctx.once`."""
        if any("tool" in _names(decorator) for decorator in function.decorator_list):
            return True
        return function.name in self._given_to_calls

    @cached_property
    def _given_to_calls(self) -> set[str]:
        calls = (
            node for tree in self._trees for node in ast.walk(tree) if isinstance(node, ast.Call)
        )
        given = (call.args for call in calls if called(call) in ("call", "once", "tool"))
        return {name for args in given for arg in args for name in _names(arg)}


def _used_in_functions(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            yield from _names(node)


def _names_a_key(data: Any) -> bool:
    if isinstance(data, dict):
        return any(is_secret_name(name) or _names_a_key(item) for name, item in data.items())
    return isinstance(data, list) and any(map(_names_a_key, data))


def _names(tree: ast.AST) -> set[str]:
    nodes = list(ast.walk(tree))
    return {node.id for node in nodes if isinstance(node, ast.Name)} | {
        node.attr if isinstance(node, ast.Attribute) else node.name
        for node in nodes
        if isinstance(node, ast.Attribute | ast.alias)
    }
