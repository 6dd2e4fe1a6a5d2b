"""Finds the flow that a FLOW reference names: `path.py[:name]` or `module:name`."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from flowc.errors import UsageError, did_you_mean
from flowc.ir.graph import FlowGraph
from flowc.tools.functions import arity

_LIBRARIES = tuple(
    {Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")}
)


@dataclass(frozen=True)
class Origin:
    """Where a flow comes from: a file, or a module, found under `root` unless it is installed."""

    name: str | None = None
    file: Path | None = None
    module: str | None = None
    root: Path | None = None

    def seen_from(self, folder: Path) -> tuple[str, str | None]:
        """The reference and the root, as a file in `folder` would give them."""

        def relative(path: Path) -> str:
            return Path(os.path.relpath(path, folder.resolve())).as_posix()

        where = relative(self.file) if self.file else self.module
        return ":".join(filter(None, [where, self.name])), relative(
            self.root
        ) if self.root else None


def load_flow(
    reference: str, base: Path | None = None, root: str | None = "."
) -> tuple[FlowGraph, Origin]:
    """The validated flow. Paths start at `base`, and modules are also looked for in `root`.

    `name` may be a function that takes no arguments and returns a flow.
    """
    base = base or Path.cwd()
    where, name = re.fullmatch(r"(?s)(.*?)(?::([^\W\d]\w*))?", reference).groups()  # type: ignore[union-attr]
    if where.endswith(".py"):
        file = (base / Path(where).expanduser()).resolve()
        if not file.is_file():
            others = [path.name for path in file.parent.glob("*.py")]
            raise UsageError(
                f"There is no file {where!r}. "
                f"{did_you_mean(file.name, others) if others else 'Check the path.'}"
            )
        flow, name = _pick(_import_file(file), name, where)
        return flow.validate(), Origin(name, file)
    if not all(part.isidentifier() for part in where.split(".")):
        raise UsageError(
            f"{reference!r} does not name a flow. Give path.py, path.py:name or module:name."
        )
    folder = None if root is None else (base / root).resolve()
    module = _import_module(where, folder)
    flow, name = _pick(module, name, where)
    own = (
        folder
        and Path(module.__file__ or "").resolve().is_relative_to(folder)
        and not _is_library(module)
    )
    return flow.validate(), Origin(name, None, where, folder if own else None)


def _is_flow(value: Any) -> bool:
    return not isinstance(value, type) and any(
        cls.__module__.startswith("flowc.") and cls.__name__ in ("Flow", "FlowGraph")
        for cls in type(value).__mro__
    )


def _pick(module: ModuleType, name: str | None, where: str) -> tuple[Any, str]:
    flows = {key: value for key, value in vars(module).items() if _is_flow(value)}
    if name is None:
        if len(set(map(id, flows.values()))) == 1:
            name = next(iter(flows))
        elif flows:
            name = _outermost(flows, where)
        else:
            raise UsageError(
                f"{where} has no flow at its top level. Assign one, "
                f"or name a function that returns one: {where}:make_flow."
            )
    if not hasattr(module, name):
        raise UsageError(f"{where} has no {name!r}. {did_you_mean(name, flows)}")
    found = getattr(module, name)
    if not _is_flow(found) and arity(found, 0) == 0:
        found = found()
    if not _is_flow(found):
        raise UsageError(
            f"{where}:{name} is neither a Flow, nor a function without arguments that returns one."
        )
    return found, name


def _outermost(flows: dict[str, Any], where: str) -> str:
    """The one flow that no other has as a sub-flow."""
    graphs = {name: flow.validate() for name, flow in flows.items()}
    inner = {
        child
        for graph in graphs.values()
        for children in graph.children.values()
        for child in children
    }
    outer = [name for name, graph in graphs.items() if graph not in inner]
    if len(outer) != 1:
        raise UsageError(
            f"{where} has several flows: {', '.join(flows)}. Name one, as in {where}:{outer[0]}."
        )
    return outer[0]


def _import_file(file: Path) -> ModuleType:
    root, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        parts.insert(0, root.name)
        root = root.parent
    _put_first(root)
    if parts and all(part.isidentifier() for part in parts) and not _is_taken(parts[0], root):
        return importlib.import_module(".".join(parts))
    # No import statement can reach this file, so generated code will go through the flow.
    alias = f"flowc-{file.stem.replace('.', '-')}"
    if getattr(sys.modules.get(alias), "__file__", None) != str(file):
        spec: Any = importlib.util.spec_from_file_location(alias, file)
        sys.modules[alias] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[alias]
            raise
    return sys.modules[alias]


def _import_module(name: str, folder: Path | None) -> ModuleType:
    if folder:
        _put_first(folder)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise UsageError(
            f"There is no module {name!r}. Install it, or give the path of its .py file."
        ) from None


def _is_library(module: Any) -> bool:
    file = getattr(module, "__file__", None)
    return file is None or any(map(Path(file).resolve().is_relative_to, _LIBRARIES))


def _is_taken(name: str, root: Path) -> bool:
    if name in sys.stdlib_module_names or name == "__main__":
        return True
    file = getattr(sys.modules.get(name), "__file__", None)
    return name in sys.modules and not (file and Path(file).resolve().is_relative_to(root))


def _put_first(root: Path) -> None:
    """Makes the folder's modules the ones that import, in place of another project's namesakes."""
    if str(root) in sys.path:
        sys.path.remove(str(root))
    own = {path.stem: path for path in root.glob("*.py")} | {
        p.parent.name: p for p in root.glob("*/__init__.py")
    }
    # A file named like a standard module must not hide that from the libraries.
    sys.path.insert(
        0 if own.keys().isdisjoint(sys.stdlib_module_names) else len(sys.path), str(root)
    )
    importlib.invalidate_caches()
    for name in own.keys() & sys.modules.keys():
        module = sys.modules[name]
        if (
            name.startswith(("flowc", "__"))
            or _is_library(module)
            or Path(module.__file__ or "").resolve() == own[name].resolve()
        ):
            continue
        for loaded in [key for key in sys.modules if key.partition(".")[0] == name]:
            del sys.modules[loaded]
