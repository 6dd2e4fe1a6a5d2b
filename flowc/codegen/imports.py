"""The names by which generated code reaches the user's functions, classes and other objects."""

from __future__ import annotations

import builtins
import inspect
import keyword
import re
import sys
from collections.abc import Collection, Iterable
from types import FunctionType, ModuleType
from typing import Any

import flowc
from flowc.codegen.layout import WIDTH, Expression
from flowc.tools.tool import Tool

_FLOWC, _BUILTINS = "flowc", "builtins"
#: Stands for the module of a name that is itself a module, and needs a plain `import`.
_ITSELF = ""


class Imports:
    """Each name means one thing, so a second object of that name is refused."""

    def __init__(self, reserved: Collection[str]) -> None:
        self._reserved = reserved
        #: The module that each name comes from.
        self.modules: dict[str, str] = {}
        self._values: dict[str, Any] = {}
        self._names_by_id: dict[str, dict[int, str]] = {}

    def of_flowc(self, name: str) -> str:
        self.modules[name] = _FLOWC
        return name

    def name_of(self, value: Any, home: str) -> str | None:
        """Its name where it is defined, or else a name that it has in the module `home`."""
        if own := self._own_name(value):
            return own
        if home not in self._names_by_id:
            namespace = vars(sys.modules.get(home, flowc)).copy().items()
            self._names_by_id[home] = {id(v): k for k, v in reversed(namespace) if k != "_"}
        name = self._names_by_id[home].get(id(value))
        return name if name and self._take(name, home, value) else None

    def take_globals(self, fn: FunctionType, names: Iterable[str]) -> bool:
        """Imports these of the function's globals under the same names, if that can be done."""

        def take(name: str) -> bool:
            if name not in fn.__globals__:
                return hasattr(builtins, name) and self._take(name, _BUILTINS, vars(builtins)[name])
            value = fn.__globals__[name]
            if isinstance(value, ModuleType) and value.__name__ == name:
                return self._take(name, _ITSELF, value)
            is_own = getattr(_definition(value), "__name__", None) == name and self._own_name(value)
            return bool(is_own) or self._take(name, fn.__module__, value)

        return all(map(take, sorted(names)))

    def flowc_lines(self, used: Collection[str], *more: str) -> list[str]:
        names = {name for name in used if self.modules.get(name) == _FLOWC}
        return _from_import(_FLOWC, {*names, *more}, 0)

    def user_lines(self, used: Collection[str], indent: int) -> list[str]:
        by_module: dict[str, set[str]] = {}
        for name, module in self.modules.items():
            if name in used and module not in (_FLOWC, _BUILTINS):
                by_module.setdefault(module, set()).add(name)
        pad = " " * indent
        groups = [[f"{pad}import {name}"] for name in sorted(by_module.pop(_ITSELF, ()))]
        groups += [_from_import(module, by_module[module], indent) for module in sorted(by_module)]
        # How a linter would order them depends on the project that it is run in.
        return [line for group in groups for line in ("", f"{pad}# isort: split", *group)][2:]

    def _own_name(self, value: Any) -> str | None:
        named = _definition(value)
        if named and self._take(named.__name__, named.__module__ or "?", value):
            return str(named.__name__)
        return None

    def _take(self, name: str, module: str, value: Any) -> bool:
        if name in vars(flowc)["__all__"]:
            return getattr(flowc, name) is value and bool(self.of_flowc(name))
        if name in self.modules:
            return self._values[name] is value
        parts = [name, *(module.split(".") if module != _ITSELF else ())]
        is_there = module == _ITSELF or vars(sys.modules.get(module, flowc)).get(name) is value
        can_be_named = all(part.isidentifier() and not keyword.iskeyword(part) for part in parts)
        if not (is_there and can_be_named) or name in self._reserved or name.startswith("__"):
            return False
        self.modules[name], self._values[name] = module, value
        return True


def _definition(value: Any) -> Any:
    """The function or the class whose name the value may go by."""
    named = value.fn if isinstance(value, Tool) else value
    return named if inspect.isfunction(named) or isinstance(named, type) else None


def _from_import(module: str, names: set[str], indent: int) -> list[str]:
    """In isort's order: constants, classes, then the rest."""

    def order(name: str) -> tuple[int, list[Any]]:
        kind = 0 if name.isupper() and len(name) > 1 else 1 if name[0].isupper() else 2
        return kind, [
            int(part) if index % 2 else part
            for index, part in enumerate(re.split(r"(\d+)", name.lower()))
        ]

    parts = [Expression(name) for name in sorted(sorted(names), key=order)]
    line = " " * indent + Expression(f"from {module} import ", parts).flat()
    if len(line) <= WIDTH:
        return [line]
    return [
        " " * indent + text
        for text in (f"from {module} import (", *(f"    {part.head}," for part in parts), ")")
    ]
