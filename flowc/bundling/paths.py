"""Reads, from the user's source, which paths it builds from `__file__`.

A path is kept as a glob pattern, with `*` for what only a run would know. Each step up is kept as
`..`, since the bundle must have every folder that the path passes through.
"""

from __future__ import annotations

import ast
import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice, product

from flowc.bundling.modules import Module, specs_along
from flowc.bundling.names import Names
from flowc.importing.statements import called

_SAME_PATH = {"resolve", "absolute", "expanduser", "as_posix"}
_JOINING = {"Path", "PurePath", "join", "str", "fspath", "abspath", "realpath", "normpath"}
_NOT_READING = {"write_text", "write_bytes", "mkdir", "makedirs", "touch", "unlink", "FileHandler"}
#: Begins each value that comes from `__file__`, so that no other text is taken for a path.
_OWN = "\n"
_UNKNOWN = frozenset({"*"})
_MOST_VALUES, _DEEPEST = 50, 40
Values = frozenset[str]


class Paths:
    def __init__(self, modules: Collection[Module]) -> None:
        self._modules = modules
        self._names = Names(modules)
        self._known: dict[ast.AST, Values] = {}
        self._depth = 0
        #: The named expressions whose name is used. Each counts only there, so that
        #: `DATA / "a.txt"` needs no more of `DATA`.
        self._reached: set[ast.AST] = set()
        #: Every text in the source.
        self.texts = {
            node.value
            for module in modules
            for node in ast.walk(module.tree)
            if isinstance(node, ast.Constant) and isinstance(node.value, str)
        }

    def patterns(self) -> dict[str, Module]:
        """Each path that may be read, and a module that names it."""
        found = [(module, node) for module in self._modules for node in self._paths_in(module)]
        patterns: dict[str, Module] = {}
        for module, node in found:
            for path in () if node in self._reached else _own_paths(self._known[node]):
                # An unused name may still be a library's setting, unless it is just `HERE`.
                if not (node in self._names.named and path.endswith("..")):
                    patterns.setdefault(path.removeprefix(_OWN), module)
        return patterns

    def from_working_directory(self) -> Iterator[tuple[Module, str]]:
        """The relative paths that are opened as they stand."""
        for module in self._modules:
            for node in ast.walk(module.tree):
                match node:
                    case ast.Call(args=[ast.Constant(str(text)), *_]) if _reads(node):
                        if called(node) in ("open", "Path") and not os.path.isabs(text):
                            yield module, text

    def _paths_in(self, module: Module) -> Iterator[ast.AST]:
        """The outermost expressions that give a path."""
        waiting: list[ast.AST] = [module.tree]
        while waiting:
            if _own_paths(self._value(module, node := waiting.pop())):
                yield node
            elif not isinstance(node, ast.Call) or _reads(node):
                waiting += ast.iter_child_nodes(node)
            elif called(node).startswith("write_"):
                waiting += node.args

    def _value(self, module: Module, node: ast.AST) -> Values:
        if not isinstance(node, ast.expr) or isinstance(getattr(node, "ctx", None), ast.Store):
            return _UNKNOWN
        if node not in self._known and self._depth < _DEEPEST:
            self._known[node] = _UNKNOWN  # for a name that is defined by itself
            self._depth += 1
            self._known[node] = frozenset(islice(self._evaluate(module, node), _MOST_VALUES))
            self._depth -= 1
        return self._known.get(node) or _UNKNOWN

    def _evaluate(self, module: Module, node: ast.expr) -> Iterable[str]:
        def joined(separator: str, *parts: ast.AST) -> Iterator[str]:
            values = [sorted(self._value(module, part)) for part in parts]
            texts = (re.sub(r"\*+", "*", separator.join(each)) for each in product(*values))
            return ("".join(text.rpartition(_OWN)[1:]) for text in texts)  # it may end a URL

        def extended(start: ast.AST, *ends: str) -> Iterator[str]:
            return map("/".join, product(_own_paths(self._value(module, start)), ends))

        function = called(node)
        match node:
            case ast.Constant(str(text)) if text.isprintable():
                return [glob.escape(text)]
            case ast.Name("__file__"):
                return [_OWN + glob.escape(str(module.file))]
            case ast.JoinedStr(parts):
                return joined("", *parts)
            case ast.BinOp(left, ast.Add(), right):
                return joined("", left, right)
            case ast.BinOp(left, ast.Div(), right):
                return joined("/", left, right)
            case ast.FormattedValue(value):
                return joined("", value)
            case ast.Attribute(value, "parent"):
                return extended(value, "..")
            case ast.Subscript(ast.Attribute(value, "parents"), ast.Constant(int(steps))):
                return extended(value, "/".join([".."] * (steps + 1)))
            case ast.Call(args=[first]) if function == "dirname":
                return extended(first, "..")
            case ast.Call(args=[_, *_] as args) if function in _JOINING:
                return joined("/", *args)
            case ast.Call(ast.Attribute(value), args) if function in {"joinpath", *_SAME_PATH}:
                return joined("/", value, *args)
            case ast.Call(ast.Attribute(value, "with_name"), [name]):
                return extended(value, *(f"../{end}" for end in joined("", name)))
            case ast.Call(ast.Attribute(value, "with_suffix"), [ast.Constant(str(suffix))]):
                return (os.path.splitext(path)[0] + suffix for path in joined("", value))
            case ast.Call(ast.Attribute(value, "glob" | "rglob"), [ast.Constant(str(pattern))]):
                return extended(value, pattern if function == "glob" else f"**/{pattern}")
            case ast.Call(ast.Attribute(ast.Constant(str(text)), "format")) if text.isprintable():
                return [re.sub(r"\{.*?\}", "*", glob.escape(text))]
            case ast.Call(args=[first, *rest]) if function in ("files", "get_data"):
                ends = list(joined("/", *rest)) if rest else ["."]
                return map("/".join, product(_package_folders(module, first), ends))
            case ast.Name():
                return self._named(module, node)
            case ast.Call(named) | (ast.Attribute() as named):
                return _own_paths(self._named(module, named))
        return ()

    def _named(self, module: Module, node: ast.AST) -> list[str]:
        bindings = self._names.bindings(module, node)
        self._reached.update(value for _, value in bindings)
        return sorted({value for binding in bindings for value in self._value(*binding)})


def _own_paths(values: Iterable[str]) -> list[str]:
    return sorted(value for value in values if value.startswith(_OWN))


def _reads(call: ast.Call) -> bool:
    """False for a call that only writes to its path, or puts it on `sys.path`."""
    if called(call) == "open":
        given = [*call.args[:2], *(k.value for k in call.keywords if k.arg == "mode")]
        texts = [str(each.value) for each in given if isinstance(each, ast.Constant)]
        return not any(re.fullmatch("[wax][bt+]*", text) for text in texts)
    match call.func:
        case ast.Attribute(ast.Attribute(ast.Name("sys"), "path")):
            return False
    return called(call) not in _NOT_READING


def _package_folders(module: Module, package: ast.expr) -> list[str]:
    """Where `importlib.resources` and `pkgutil` would look."""
    match package:
        case ast.Name("__package__" | "__name__"):
            return [_OWN + glob.escape(str(module.file.parent))]
        case ast.Constant(str(name)) if len(specs := [*specs_along(name)]) > name.count("."):
            folders = specs[-1].submodule_search_locations or ()
            return [_OWN + glob.escape(folder) for folder in folders]
    return []
