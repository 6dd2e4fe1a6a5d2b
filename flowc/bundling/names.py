"""Finds the expressions that a name in the user's source may stand for, in any of their modules."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator

from flowc.bundling.modules import Module, starting_with
from flowc.importing.statements import imported

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
#: An expression, and the module that it is in.
Binding = tuple[Module, ast.expr]
#: Stands for an argument or a loop's variable, which can be anything.
_ANYTHING = ast.Constant(None)


class Names:
    """A function stands for what it returns. An attribute is known by its last name alone."""

    def __init__(self, modules: Collection[Module]) -> None:
        #: Every expression that is given a name.
        self.named: set[ast.AST] = set()
        self._by_name = {module.name: module for module in modules}
        self._bound: dict[tuple[ast.AST, str], list[ast.expr]] = defaultdict(list)
        #: For each name that is read, the functions around it, innermost first.
        self._scopes: dict[ast.AST, tuple[ast.AST, ...]] = {}
        #: For each name that a module takes from another: that module, and the name there.
        self._taken: dict[tuple[Module, str], tuple[str, str]] = {}
        self._imports: dict[Module, list[Module]] = defaultdict(list)
        for module in modules:
            self._read(module)

    def bindings(self, module: Module, node: ast.AST) -> list[Binding]:
        match node:
            case ast.Name(name):
                for scope in self._scopes.get(node, ()):
                    if values := self._bound.get((scope, name)):
                        return [(module, value) for value in values]
                return self._at_top(module, name)
            case ast.Attribute(_, name):
                near = dict.fromkeys([module, *self._imports[module]])
                return [binding for each in near for binding in self._at_top(each, name)]
        return []

    def _at_top(self, module: Module, name: str, hops: int = 8) -> list[Binding]:
        if values := self._bound.get((module.tree, name)):
            return [(module, value) for value in values]
        taken = self._taken.get((module, name)) or self._taken.get((module, "*"))
        if taken and hops and (source := self._by_name.get(taken[0])):
            return self._at_top(source, name if taken[1] == "*" else taken[1], hops - 1)
        return []

    def _read(self, module: Module) -> None:
        waiting: list[tuple[ast.AST, tuple[ast.AST, ...]]] = [(module.tree, ())]
        while waiting:
            node, scopes = waiting.pop()
            scope = scopes[0] if scopes else module.tree
            if isinstance(node, ast.Name):
                self._scopes[node] = scopes
            elif isinstance(node, ast.Import | ast.ImportFrom):
                self._note_import(module, node)
            for target, value in _assignments(node):
                self._bound[scope if _is_local(target) else module.tree, _name(target)] += [value]
                self.named.add(value)
            if isinstance(node, ast.Return) and node.value and _name(scope):
                self._bound[scopes[1] if scopes[1:] else module.tree, _name(scope)] += [node.value]
                self.named.add(node.value)
            inner = (node, *scopes) if isinstance(node, _FUNCTIONS) else scopes
            waiting += [(part, inner) for part in ast.iter_child_nodes(node)]

    def _note_import(self, module: Module, node: ast.Import | ast.ImportFrom) -> None:
        needed, possible = imported(node, module.package, starting_with)
        self._imports[module] += filter(None, map(self._by_name.get, [*needed, *possible]))
        if isinstance(node, ast.ImportFrom) and needed:
            for alias in node.names:
                self._taken[module, alias.asname or alias.name] = needed[0], alias.name


def _assignments(node: ast.AST) -> Iterator[tuple[ast.AST, ast.expr]]:
    match node:
        case ast.Assign(targets, value):
            yield from ((target, value) for target in targets if _name(target))
        case ast.AnnAssign(target, _, ast.expr() as value) if _name(target):
            yield target, value
        case ast.For(ast.Name() as target) | ast.comprehension(ast.Name() as target):
            yield target, _ANYTHING
        case ast.arg():
            yield node, _ANYTHING


def _is_local(target: ast.AST) -> bool:
    return not isinstance(target, ast.Attribute)


def _name(node: ast.AST) -> str:
    return next(
        (getattr(node, key) for key in ("id", "attr", "arg", "name") if hasattr(node, key)), ""
    )
