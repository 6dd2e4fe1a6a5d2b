"""Names the classes of stored values, and finds them again in another process.

A stored name never imports anything: it can only pick a class that the program has loaded.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any
from weakref import WeakSet

from flowc.errors import Unstorable
from flowc.state.annotations import classes_in
from flowc.state.records import ReadOnly
from flowc.state.secrets import is_secret

#: In `sys.modules`, between the name of a module that gave way to a namesake, and its folder.
SET_ASIDE = " from "


def module_name(name: str) -> str:
    """One name for a file's module, whether it was imported or run as a script."""
    return _file_name(name, sys.modules.get(name))


def _file_name(name: str, module: object) -> str:
    if name != "__main__" and "-" not in name:
        return name
    return Path(getattr(module, "__file__", None) or name).stem


def full_name(cls: type) -> str:
    return f"{module_name(cls.__module__)}:{cls.__qualname__}"


def subclasses(cls: type) -> Iterator[type]:
    children: list[type] = type.__subclasses__(cls)
    for child in children:
        if ReadOnly not in child.__bases__:
            yield child
            yield from subclasses(child)


def root_of(name: str, file: str) -> Path:
    """The folder that the module of this name and file was imported from."""
    return Path(file).parents[name.count(".") + (Path(file).stem == "__init__")].resolve()


def _loaded(name: str) -> dict[type, Path | None]:
    """The classes of this name, each with its import folder. Two projects may both have one."""
    module, _, qualname = name.partition(":")
    found, is_imported = {}, module in sys.modules
    for key, scope in sys.modules.copy().items():
        own_name = key.partition(SET_ASIDE)[0]
        if own_name == module or (not is_imported and _file_name(own_name, scope) == module):
            file = getattr(scope, "__dict__", {}).get("__file__")
            held: Any = scope
            for part in qualname.split("."):
                held = getattr(held, "__dict__", {}).get(part)
            if isinstance(held, type):
                found[held] = root_of(own_name, file) if file else None
    return found


class Classes:
    """The classes that one flow stores: those its annotations name, and any at a module's top."""

    def __init__(self) -> None:
        self._by_name: dict[str, type] = {}
        self._names: dict[type, str] = {}
        self._found: dict[str, type] = {}
        self._sources: WeakSet[Any] = WeakSet()
        #: While this is false, no value of the flow needs searching for secrets.
        self.include_secrets = False

    def learn(self, annotation: Any) -> None:
        if not (isinstance(annotation, type) and annotation in self._names):
            for cls in classes_in(annotation):
                self._add(cls)

    def learn_once(self, source: Any, annotations: Callable[[], Iterable[Any]]) -> None:
        """Learns the annotations of a tool or a sub-flow, the first time that it is used."""
        if source not in self._sources:
            for annotation in annotations():
                self.learn(annotation)
            self._sources.add(source)

    def name(self, cls: type) -> str:
        if cls in self._names:
            return self._names[cls]
        if cls in self._top_level(full_name(cls)) or cls in self._relatives():
            return self._add(cls)
        raise Unstorable(
            f"{cls.__qualname__} cannot be stored, because another process could not find the "
            "class. Define it at the top level of a module, or name it in the state's annotations."
        )

    def find(self, name: str) -> type:
        if found := self._by_name.get(name) or self._found.get(name):
            return found
        module, _, qualname = name.partition(":")
        if len(loaded := self._top_level(name)) == 1:
            return self._found.setdefault(name, loaded[0])
        if loaded:
            raise Unstorable(
                f"The run holds a {qualname}, and several projects in this process have one in a "
                f"module called {module}. Name the class in the state's annotations."
            )
        # The file may have been renamed since, or the class be a local subclass of a known one.
        alike = {cls for cls in (*self._names, *self._relatives()) if cls.__qualname__ == qualname}
        exact = {cls for cls in alike if full_name(cls) == name}
        if len(exact or alike) == 1:
            return (exact or alike).pop()
        raise Unstorable(
            f"The run holds a {qualname}, and no such class is loaded. "
            f"Import {module} in the flow's file."
        )

    def _top_level(self, name: str) -> list[type]:
        """Of namesakes, the one that was imported from the same folder as the flow's state."""
        loaded = _loaded(name)
        if len(loaded) > 1 and (state := next(iter(self._names), None)):
            home = _loaded(full_name(state)).get(state)
            return [cls for cls, root in loaded.items() if home and root == home] or [*loaded]
        return [*loaded]

    def _relatives(self) -> Iterator[type]:
        for cls in list(self._names):
            if "<locals>" in cls.__qualname__:
                yield from subclasses(cls)

    def _add(self, cls: type) -> str:
        if cls not in self._names:
            self.include_secrets |= is_secret(cls)
            name = full_name(cls)
            while name in self._by_name:  # a factory made several classes with one name
                name += "'"
            self._by_name[name], self._names[cls] = cls, name
        return self._names[cls]
