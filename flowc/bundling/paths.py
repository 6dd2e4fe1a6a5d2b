"""Reads, from the user's source, which paths it builds from `__file__`.

A path is kept as a glob pattern, with `*` for what only a run would know. Each step up is kept as
`..`, since the bundle must have every folder that the path passes through.
"""

from __future__ import annotations

import ast
import glob
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice, product

from flowc.bundling.modules import Module, called, specs_along

_SAME_PATH = {"resolve", "absolute", "expanduser", "as_posix"}
_JOINING = {"Path", "PurePath", "join", "str", "fspath", "abspath", "realpath", "normpath"}
_NOT_READING = {"write_text", "write_bytes", "mkdir", "makedirs", "touch", "unlink", "FileHandler"}
_UNKNOWN = frozenset({"*"})
_MOST_VALUES = 200
Values = frozenset[str]


class Paths:
    def __init__(self, modules: Collection[Module]) -> None:
        self._modules = modules
        #: What each variable, attribute or function may give, by its last name.
        self._bound: dict[str, list[tuple[Module, ast.expr]]] = defaultdict(list)
        self._known: dict[ast.AST, Values] = {}
        #: A bound path counts where its name is used: `DATA / "a.txt"` needs no more of `DATA`.
        self._is_used: dict[ast.AST, bool] = {}
        nodes = [(module, node) for module in modules for node in ast.walk(module.tree)]
        used = {_name(node) for _, node in nodes if _is_read(node)}
        for module, node in nodes:
            for name, value in _bindings(node):
                self._bound[name].append((module, value))
                self._is_used[value] = name in used
        #: Every text in the source.
        self.texts = {
            node.value
            for _, node in nodes
            if isinstance(node, ast.Constant) and isinstance(node.value, str)
        }

    def patterns(self) -> Iterator[tuple[Module, str]]:
        for module in self._modules:
            for pattern in sorted(set(self._read_in(module, module.tree))):
                yield module, pattern

    def from_working_directory(self) -> Iterator[tuple[Module, str]]:
        """The relative paths that are opened as they stand."""
        for module in self._modules:
            for node in ast.walk(module.tree):
                match node:
                    case ast.Call(args=[ast.Constant(str(text)), *_]) if _reads(node):
                        if called(node) in ("open", "Path") and not os.path.isabs(text):
                            yield module, text

    def _read_in(self, module: Module, node: ast.AST) -> Iterator[str]:
        if paths := _absolute(self._value(module, node)):
            if node not in self._is_used:
                yield from paths
            elif not self._is_used[node]:  # a library may still read it, as a setting
                yield from (path for path in paths if not path.endswith(".."))
            return
        parts = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Call) and not _reads(node):
            parts = parts[1:] if called(node).startswith("write_") else []
        for part in parts:
            yield from self._read_in(module, part)

    def _value(self, module: Module, node: ast.AST) -> Values:
        if not isinstance(node, ast.expr) or isinstance(getattr(node, "ctx", None), ast.Store):
            return _UNKNOWN
        if node not in self._known:
            self._known[node] = _UNKNOWN  # for a name that is defined by itself
            self._known[node] = frozenset(islice(self._evaluate(module, node), _MOST_VALUES))
        return self._known[node] or _UNKNOWN

    def _evaluate(self, module: Module, node: ast.expr) -> Iterable[str]:
        def joined(separator: str, *parts: ast.AST) -> Iterator[str]:
            values = [sorted(self._value(module, part)) for part in parts]
            return (re.sub(r"\*+", "*", separator.join(each)) for each in product(*values))

        def extended(start: ast.AST, *ends: str) -> Iterator[str]:
            return map("/".join, product(_absolute(self._value(module, start)), ends))

        function = called(node)
        match node:
            case ast.Constant(str(text)) if not os.path.isabs(text):
                return [glob.escape(text)]
            case ast.Name("__file__"):
                return [glob.escape(str(module.file))]
            case ast.JoinedStr(parts):
                return self._concatenated(module, parts)
            case ast.BinOp(left, ast.Add(), right):
                return self._concatenated(module, [left, right])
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
            case ast.Call(ast.Attribute(ast.Constant(str(text)), "format")):
                return [re.sub(r"\{.*?\}", "*", glob.escape(text))]
            case ast.Call(args=[first, *rest]) if function in ("files", "get_data"):
                ends = list(joined("/", *rest)) if rest else ["."]
                return map("/".join, product(_package_folders(module, first), ends))
            case ast.Call(callee):
                return _absolute(self._named(module, _name(callee)))
            case ast.Name(name):
                return self._named(module, name)
            case ast.Attribute(_, name):
                return _absolute(self._named(module, name))
        return ()

    def _concatenated(self, module: Module, parts: list[ast.expr]) -> Iterator[str]:
        """After the first part, a text that starts with a slash is no absolute path."""
        values = [
            [glob.escape(part.value)]
            if index and isinstance(part, ast.Constant) and isinstance(part.value, str)
            else sorted(self._value(module, part))
            for index, part in enumerate(parts)
        ]
        return (re.sub(r"\*+", "*", "".join(each)) for each in product(*values))

    def _named(self, module: Module, name: str) -> list[str]:
        everywhere = self._bound.get(name, [])
        bindings = [binding for binding in everywhere if binding[0] is module] or everywhere
        values = {value for binding in bindings for value in self._value(*binding)}
        # Another function may have a parameter of this name, which can be anything.
        return sorted(values if name.isupper() else values | _UNKNOWN)


def _absolute(values: Iterable[str]) -> list[str]:
    return sorted(filter(os.path.isabs, values))


def _name(node: ast.AST) -> str:
    return str(getattr(node, "attr", getattr(node, "id", "")))


def _is_read(node: ast.AST) -> bool:
    return isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)


def _bindings(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    match node:
        case ast.Assign(targets, value):
            yield from ((_name(target), value) for target in targets if _name(target))
        case ast.AnnAssign(target, _, ast.expr() as value) if _name(target):
            yield _name(target), value
        case ast.alias(name, str(alias)):
            yield alias, ast.Name(name, ast.Load())
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
            returns = (inner for inner in ast.walk(node) if isinstance(inner, ast.Return))
            yield from ((name, each.value) for each in returns if each.value)


def _reads(call: ast.Call) -> bool:
    """False for a call that only writes to its path, or puts it on `sys.path`."""
    if called(call) == "open":
        given = [*call.args[:2], *(k.value for k in call.keywords if k.arg == "mode")]
        texts = [str(each.value) for each in given if isinstance(each, ast.Constant)]
        return not any(re.fullmatch("[wax][bt+]*", text) for text in texts)
    on_sys_path = isinstance(call.func, ast.Attribute) and _name(call.func.value) == "path"
    return called(call) not in (("insert", "append") if on_sys_path else _NOT_READING)


def _package_folders(module: Module, package: ast.expr) -> list[str]:
    """Where `importlib.resources` and `pkgutil` would look."""
    match package:
        case ast.Name("__package__" | "__name__"):
            return [glob.escape(str(module.file.parent))]
        case ast.Constant(str(name)) if len(specs := [*specs_along(name)]) > name.count("."):
            return [glob.escape(folder) for folder in specs[-1].submodule_search_locations or ()]
    return []
