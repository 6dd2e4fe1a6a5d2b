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


def module_name(name: str) -> str:
    """One name for a file's module, whether it was imported or run as a script."""
    if name != "__main__" and "-" not in name:
        return name
    return Path(getattr(sys.modules.get(name), "__file__", None) or name).stem


def full_name(cls: type) -> str:
    return f"{module_name(cls.__module__)}:{cls.__qualname__}"


def subclasses(cls: type) -> Iterator[type]:
    children: list[type] = type.__subclasses__(cls)
    for child in children:
        if ReadOnly not in child.__bases__:
            yield child
            yield from subclasses(child)


def _loaded(name: str) -> Any:
    module, _, qualname = name.partition(":")
    for key in [module] if module in sys.modules else list(sys.modules):
        if key == module or module_name(key) == module:
            scope: Any = sys.modules[key]
            for part in qualname.split("."):
                scope = getattr(scope, "__dict__", {}).get(part)
            if isinstance(scope, type):
                return scope
    return None


class Classes:
    """The classes that one flow stores: those its annotations name, and any at a module's top."""

    def __init__(self) -> None:
        self._by_name: dict[str, type] = {}
        self._names: dict[type, str] = {}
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
        if _loaded(full_name(cls)) is cls or cls in self._relatives():
            return self._add(cls)
        raise Unstorable(
            f"{cls.__qualname__} cannot be stored, because another process could not find the "
            "class. Define it at the top level of a module, or name it in the state's annotations."
        )

    def find(self, name: str) -> type:
        if found := self._by_name.get(name) or _loaded(name):
            return found
        module, _, qualname = name.partition(":")
        # The file may have been renamed since, or the class be a local subclass of a known one.
        alike = {cls for cls in (*self._names, *self._relatives()) if cls.__qualname__ == qualname}
        exact = {cls for cls in alike if full_name(cls) == name}
        if len(exact or alike) == 1:
            return (exact or alike).pop()
        raise Unstorable(
            f"The run holds a {qualname}, and no such class is loaded. "
            f"Import {module} in the flow's file."
        )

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
