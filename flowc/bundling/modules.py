"""Follows a flow's imports, those inside functions too, without running any of them."""

from __future__ import annotations

import ast
import importlib.util
import os
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from flowc.importing.places import OWN_PACKAGES, import_root, is_library, loaded_file
from flowc.importing.statements import imported, parse, tried
from flowc.parsing import parse_python
from flowc.state.classes import SET_ASIDE


@dataclass(frozen=True, eq=False)
class Module:
    """One of the user's own."""

    file: Path
    #: The folder that must be on `sys.path` for it to import.
    root: Path
    tree: ast.Module

    @property
    def name(self) -> str:
        return f"{self.package}.{self.file.stem}".removesuffix(".__init__").lstrip(".")

    @property
    def package(self) -> str:
        return ".".join(self.file.parent.relative_to(self.root).parts)


class Modules:
    def __init__(self, provided: set[str]) -> None:
        """`provided` are the top-level packages that come with the target."""
        self.own: dict[Path, Module] = {}
        #: The files of the installed modules that the user's own import.
        self.installed: set[Path] = set()
        self.notes: list[str] = []
        self._exists: dict[str, bool] = {}
        self._roots: set[Path] = set()
        self._unfollowed: list[Module] = []
        self._skipped = {*provided, *OWN_PACKAGES, *sys.stdlib_module_names, "__main__"}
        self._provided_folders = [
            folder
            for name in (*provided, *OWN_PACKAGES)
            for spec in specs_along(name)
            for folder in spec.submodule_search_locations or ()
        ]

    @property
    def import_folders(self) -> list[Path]:
        """Those that the modules are found in, in the order of `sys.path`."""
        on_path = [Path(os.path.abspath(folder)) for folder in sys.path]
        ordered = dict.fromkeys([*on_path, *sorted(self._roots)])
        return [folder for folder in ordered if folder in self._roots]

    def add_file(self, file: Path, root: Path | None = None) -> None:
        self._roots.add(root := root or import_root(file))
        self._read(file, root)

    def add_script(self, file: Path) -> None:
        """A Python file that is run by its path. It may be a template, and not parse."""
        with suppress(SyntaxError):
            parse_python(file.read_bytes())
            self._read(file, file.parent)

    def is_provided(self, path: Path) -> bool:
        """Whether it is part of flowc or the target, which may be installed as editable."""
        return any(map(path.is_relative_to, self._provided_folders))

    def add(self, name: str) -> bool:
        """Adds a module and the packages that it is in. False if there is no such module."""
        if name not in self._exists:
            self._exists[name] = name.partition(".")[0] in self._skipped or self._add_along(name)
        return self._exists[name]

    def _add_along(self, name: str) -> bool:
        specs = list(specs_along(name))
        for depth, spec in enumerate(specs):
            if not (spec.has_location and spec.origin):
                continue
            if is_installed(file := Path(os.path.abspath(spec.origin))):
                self.installed.add(file)
            else:
                self.add_file(file, file.parents[depth + (file.stem == "__init__")])
        return len(specs) == len(name.split(".")) or (
            bool(specs) and is_installed(Path(specs[-1].origin or ""))
        )

    def add_loaded(self, name: str) -> None:
        """Adds a module that is in `sys.modules`, if it is the user's."""
        file = loaded_file(name)
        if file is not None and not is_installed(Path(file)) and SET_ASIDE not in name:
            self.add(name)

    def _read(self, file: Path, root: Path) -> None:
        if file in self.own:
            return
        self.own[file] = module = Module(file, root, parse(file))
        self._unfollowed.append(module)
        # Only the outermost call follows, as a chain of imports can be deeper than the stack.
        if len(self._unfollowed) == 1:
            for each in self._unfollowed:
                if each.package:
                    self.add(each.package)
                self.follow(each.tree, each.package, each.file.name)
            self._unfollowed.clear()

    def follow(self, tree: ast.Module, package: str, importer: str) -> None:
        optional = {id(node) for node in tried(tree)}
        for node in ast.walk(tree):
            needed, possible = imported(node, package, starting_with)
            for name in needed:
                if not self.add(name) and id(node) not in optional:
                    self.notes.append(
                        f"{importer} imports {name}, which is not installed, and so is not in "
                        "the bundle."
                    )
            for name in possible:
                self.add(name)


def is_installed(file: Path) -> bool:
    return is_library(str(file)) or not {"site-packages", "dist-packages"}.isdisjoint(file.parts)


def specs_along(name: str) -> Iterator[ModuleSpec]:
    """Of `a`, `a.b` and `a.b.c`, as far as they exist. Nothing is imported."""
    first, *rest = name.split(".")
    try:
        spec = importlib.util.find_spec(first)
    except (ImportError, ValueError):
        return
    while spec:
        yield spec
        folders = list(spec.submodule_search_locations or ())
        spec = PathFinder.find_spec(rest.pop(0), folders) if rest and folders else None


def starting_with(start: str) -> list[str]:
    package, _, stem = start.rpartition(".")
    specs = list(specs_along(package)) if package else []
    folders = list(specs[-1].submodule_search_locations or ()) if specs else []
    found = pkgutil.iter_modules(folders)
    return [f"{package}.{module.name}" for module in found if module.name.startswith(stem)]
