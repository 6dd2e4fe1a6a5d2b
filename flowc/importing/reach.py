"""Which of the user's modules a file needs, and which of them it imports only as it runs."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from flowc.errors import UsageError
from flowc.importing.places import (
    OWN_PACKAGES,
    import_root,
    is_library,
    loaded_file,
    module_file,
    names_in,
    top_of,
)
from flowc.importing.statements import imported, parse, tried


class _Import(NamedTuple):
    name: str
    is_late: bool
    is_optional: bool


class Reach:
    def __init__(self, start: Path, folders: Sequence[Path], borrowed: Sequence[Path]) -> None:
        """`borrowed` are other projects' folders, in which no optional import is meant to look."""
        #: None for an optional module that the project lacks.
        self.files: dict[str, Path | None] = {}
        #: The names that a function imports, and all that those modules import.
        self.late: set[str] = set()
        self.imported_by: dict[Path, set[str]] = {}
        self._start, self._folders = start, folders
        waiting = [(start, ".".join(start.parent.relative_to(import_root(start)).parts), False)]
        for file, package, is_late in waiting:
            for name, in_function, is_optional in self._imports(file, package):
                found = module_file(name, [*folders, *(() if is_optional else borrowed)])
                if not (found or is_optional):
                    continue
                self.files[name] = self.files.get(name) or found
                self.imported_by.setdefault(file, set()).add(name)
                if late := is_late or in_function:
                    self.late.add(name)
                inside = name if found and found.stem == "__init__" else name.rpartition(".")[0]
                if found and (found, inside, late) not in waiting:
                    waiting.append((found, inside, late))

    def _imports(self, file: Path, package: str) -> Iterator[_Import]:
        try:
            tree = parse(file)
        except (UsageError, OSError):  # the import itself will say so
            return
        functions = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
        late = {node for at in ast.walk(tree) if isinstance(at, functions) for node in ast.walk(at)}
        optional = set(tried(tree))
        yield from (_Import(name, False, False) for name in _users_along(package))
        for node in ast.walk(tree):
            needed, possible = imported(node, package, self._starting_with)
            for name in (each for whole in (*needed, *possible) for each in _users_along(whole)):
                yield _Import(name, node in late, node in optional)

    def _starting_with(self, start: str) -> list[str]:
        package, dot, _ = start.rpartition(".")
        root = import_root(self._start)
        folders = [at.joinpath(*package.split(".")) for at in self._folders] if dot else [root]
        names = {f"{package}{dot}{name}" for folder in folders for name in names_in(folder)}
        return [
            name
            for name in sorted(names)
            if name.startswith(start) and module_file(name, [root]) != self._start
        ]


def _users_along(name: str) -> list[str]:
    """`a`, `a.b` and `a.b.c`, unless `a` is known to be a library."""
    top = top_of(name)
    if not top or top in sys.stdlib_module_names or top in (*OWN_PACKAGES, "__main__"):
        return []
    if (file := loaded_file(top)) and is_library(file):
        return []
    return list(accumulate(name.split("."), "{}.{}".format))
