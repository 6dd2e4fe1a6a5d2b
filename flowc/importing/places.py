"""Where modules are: among the libraries, or in a folder of the user's."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path

LIBRARIES = tuple(
    {Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")}
)
OWN_PACKAGES = ("flowc", "flowc_adk", "flowc_langgraph", "flowc_parity", "flowc_temporal")


def is_library(file: str | None) -> bool:
    """Whether a module's file is Python's own or an installed package's."""
    return file is None or any(map(Path(file).resolve().is_relative_to, LIBRARIES))


def import_root(file: Path) -> Path:
    """The folder around the file's outermost package."""
    root = file.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    return root


def would_hide_a_library(name: str, root: Path) -> bool:
    """A package that is also installed is taken to be that one's source, and does not count."""
    if name in sys.stdlib_module_names:
        return True
    installed = PathFinder.find_spec(name, [str(folder) for folder in LIBRARIES])
    return installed is not None and not (root / name).is_dir()


def module_file(name: str, folders: Sequence[Path]) -> Path | None:
    """The source that an import of `name` would find in the folders, if nothing were loaded."""
    file = None
    for part in name.split("."):
        options = (at / each for at in folders for each in (f"{part}/__init__.py", f"{part}.py"))
        if file := next(filter(os.path.isfile, options), None):
            folders = [file.parent] if file.stem == "__init__" else []
        else:
            folders = [at / part for at in folders if os.path.isdir(at / part)]
    return file


def names_in(folder: Path) -> set[str]:
    """The modules and the regular packages at a folder's top."""
    modules = {file.stem for file in folder.glob("*.py")} - {"__init__", "__main__"}
    return modules | {file.parent.name for file in folder.glob("*/__init__.py")}


def loaded_file(name: str) -> str | None:
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else None


def top_of(name: str) -> str:
    return name.partition(".")[0]
