"""Finds the flow that a FLOW reference names: `path.py[:name]`, `module:name` or a canvas."""

from __future__ import annotations

import dataclasses
import importlib
import importlib.util
import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from flowc.errors import UsageError, did_you_mean
from flowc.hosting.wiring import Wiring
from flowc.importing.places import import_root, is_library, module_file, would_hide_a_library
from flowc.importing.projects import importing_from, set_aside
from flowc.ir.graph import FlowGraph
from flowc.tools.functions import arity

#: The top-level packages that references have named. They are the user's code, even if installed.
named_packages: set[str] = set()
#: The files that flows were loaded from, the latest last.
loaded_files: dict[Path, None] = {}


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a flow comes from: a file, or a module, found under `root` unless it is installed."""

    name: str | None = None
    file: Path | None = None
    module: str | None = None
    root: Path | None = None
    #: Kept, as another project's module may since have taken its name.
    loaded: ModuleType | None = dataclasses.field(default=None, compare=False, repr=False)

    @property
    def is_canvas(self) -> bool:
        return self.file is not None and _is_canvas(self.file.name)

    def seen_from(self, folder: Path) -> tuple[str, str | None]:
        """The reference and the root, as a file in `folder` would give them."""

        def relative(path: Path) -> str:
            return Path(os.path.relpath(path, folder.resolve())).as_posix()

        where = relative(self.file) if self.file else self.module
        root = relative(self.root) if self.root else None
        return ":".join(filter(None, [where, self.name])), root

    def namespace(self) -> Mapping[str, Any]:
        """The top level of the flow's module."""
        if self.is_canvas:
            return {}
        if self.loaded:
            return vars(self.loaded)
        return vars(_import_file(self.file) if self.file else sys.modules[str(self.module)])


def load_flow(
    reference: str, base: Path | None = None, root: str | None = "."
) -> tuple[FlowGraph, Origin]:
    """The validated flow. Paths start at `base`, and modules are also looked for in `root`.

    `name` may be a function that takes no arguments and returns a flow.
    """
    base = base or Path.cwd()
    if _is_canvas(reference):
        _note_loaded(file := _existing(reference, base))
        from flowc.canvas import load_canvas

        return load_canvas(file), Origin(file=file)
    where, name = split_reference(reference)
    module, origin = _load_module(where, base, root)
    flow, name = _pick(module, name, where)
    if module.__file__:
        _note_loaded(Path(module.__file__))
    return flow.validate(), dataclasses.replace(origin, name=name, loaded=module)


def find_wiring(
    flow: Origin | Mapping[str, Any],
    deps: str | None = None,
    executor: str | None = None,
    base: Path | None = None,
    root: str | None = ".",
) -> Wiring:
    """What the references name, or else what the flow's module calls `deps` and `executor`.

    A reference is `path.py:name`, `module:name`, or a bare name in the flow's own module.
    """
    own = flow.namespace() if isinstance(flow, Origin) else flow

    def named(reference: str) -> Any:
        where, name = split_reference(reference)
        if name is None:
            where, name, namespace = "The flow's module", reference, own
        else:
            namespace = vars(_load_module(where, base or Path.cwd(), root)[0])
        if name not in namespace:
            public = [key for key in namespace if not key.startswith("_")]
            raise UsageError(f"{where} has no {name!r}. {did_you_mean(name, public)}")
        return namespace[name]

    found = named(executor) if executor else own.get("executor")
    return Wiring(named(deps) if deps else own.get("deps"), found, executor)


def locate(reference: str) -> Origin | None:
    """Where a reference of `find_wiring`'s leads, or None if it is a bare name."""
    where, name = split_reference(reference)
    return dataclasses.replace(_load_module(where, Path.cwd(), ".")[1], name=name) if name else None


def _note_loaded(file: Path) -> None:
    loaded_files.pop(file, None)
    loaded_files[file] = None


def _is_canvas(reference: str) -> bool:
    return reference.lower().endswith(".json")


def split_reference(reference: str) -> tuple[str, str | None]:
    where, colon, name = reference.rpartition(":")
    return (where, name) if colon and name.isidentifier() else (reference, None)


def _existing(path: str, base: Path) -> Path:
    file = (base / Path(path).expanduser()).resolve()
    if not file.is_file():
        others = [other.name for other in file.parent.glob(f"*{file.suffix}")]
        fix = did_you_mean(file.name, others) if others else "Check the path."
        raise UsageError(f"There is no file {path!r}. {fix}")
    return file


def _load_module(where: str, base: Path, root: str | None) -> tuple[ModuleType, Origin]:
    try:
        if where.endswith(".py"):
            file = _existing(where, base)
            return _import_file(file), Origin(file=file)
        is_other_file = "." in where and (base / where).is_file()
        if is_other_file or not all(part.isidentifier() for part in where.split(".")):
            raise UsageError(
                f"{where!r} does not name a flow. Give path.py, path.py:name, module:name "
                "or a FlowGram .json file."
            )
        folder = None if root is None else (base / root).resolve()
        named_packages.add(where.partition(".")[0])
        module = _import_module(where, folder)
    except SystemExit:
        raise UsageError(
            f"{where} exits when it is imported. Put what it runs as a script under "
            '`if __name__ == "__main__":`.'
        ) from None
    except ImportError as error:
        if not str(error).startswith("attempted relative import"):
            raise
        raise UsageError(
            f"A relative import in {where} leads outside any package. Put an __init__.py "
            "in each folder of its package, or name it as package.module:flow."
        ).with_traceback(error.__traceback__) from None
    return module, Origin(module=where, root=folder if _is_own(module, folder) else None)


def _is_own(module: ModuleType, folder: Path | None) -> bool:
    file = getattr(module, "__file__", None)
    return bool(folder and file and not is_library(file) and folder in Path(file).resolve().parents)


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
    root = import_root(file)
    parts = [*file.parent.relative_to(root).parts, *{file.stem} - {"__init__"}]
    with importing_from([root], file):
        if parts and "." not in file.stem and not _is_taken(parts[0], root):
            module = importlib.import_module(".".join(parts))
        else:
            module = _import_under_alias(file)
    # Cached bytecode knows its source's time to the second, and so could hide a quick next edit.
    if time.time() - file.stat().st_mtime < 2:
        with suppress(OSError):
            os.remove(importlib.util.cache_from_source(str(file)))
    return module


def _import_under_alias(file: Path) -> ModuleType:
    """No import statement can reach such a file, so generated code will go through the flow."""
    alias = f"flowc-{file.stem.replace('.', '-')}"
    if getattr(sys.modules.get(alias), "__file__", None) != str(file):
        set_aside(alias)
        spec: Any = importlib.util.spec_from_file_location(alias, file)
        sys.modules[alias] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[alias]
            raise
    return sys.modules[alias]


def _import_module(name: str, folder: Path | None) -> ModuleType:
    folders = [folder] if folder else []
    try:
        with importing_from(folders, module_file(name, folders)):
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise UsageError(
            f"There is no module {name!r}. Install it, or give the path of its .py file."
        ) from None


def _is_taken(name: str, root: Path) -> bool:
    if name == "__main__" or would_hide_a_library(name, root):
        return True
    file = getattr(sys.modules.get(name), "__file__", None)
    return name in sys.modules and not (file and Path(file).resolve().is_relative_to(root))
