"""Compiles a flow for a target: to files, or to a runner of those same files."""

from __future__ import annotations

import importlib.util
import itertools
import shutil
import sys
import tempfile
import weakref
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, Unpack

from flowc.codegen.bundled import being_checked
from flowc.codegen.definition import Definition
from flowc.codegen.source import IN_MEMORY, being_compiled, checked_wiring, wiring_arguments
from flowc.errors import UsageError
from flowc.hosting.deployment import Probe
from flowc.hosting.native import NativeClient
from flowc.hosting.wiring import Wiring
from flowc.ir.graph import FlowGraph, FlowOf
from flowc.loading import Origin
from flowc.runners.base import Runner, RunnerOptions
from flowc.runners.local import FlowRunner
from flowc.stores import StoreLocation
from flowc.targets import LOCAL, Project, Source, Target, find_target

S = TypeVar("S")
_numbers = itertools.count(1)


def generate(
    graph: FlowGraph,
    target: str,
    origin: Origin,
    out: Path,
    *,
    deps: str | None = None,
    executor: str | None = None,
) -> Project:
    """The project as it would stand in the folder `out`. The engine need not be installed.

    `deps` and `executor` are references, as `flowc run` takes them.
    """
    found = find_target(target)
    folder = (out / found.entry(graph)).parent
    if deps or executor:
        checked_wiring(origin, deps, executor)
    wiring = wiring_arguments(folder, deps, executor)
    return found.generate(Source(graph, Definition(graph), *origin.seen_from(folder), wiring))


def write_project(project: Project, out: Path) -> None:
    for name, content in project.files.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_bytes(content.encode() if isinstance(content, str) else content)
        if name in project.executable:
            (out / name).chmod(0o755)


def compile_flow(flow: FlowOf[S], target: str, **options: Unpack[RunnerOptions]) -> Runner[S]:
    """A runner on `target`. It generates the source that `flowc compile` would, and imports it."""
    if target == LOCAL:
        return FlowRunner(flow, **options)
    found = find_target(target)
    return found.runner(_generated_module(flow.validate(), found, Wiring()), **options)


def load_compiled(
    flow: FlowOf[S], target: str, out: Path, **options: Unpack[RunnerOptions]
) -> Runner[S]:
    """A runner for the project that `flowc compile` wrote to `out`."""
    found = find_target(target)
    return found.runner(_compiled_module(flow.validate(), found, out), **options)


def has_native_client(target: str) -> bool:
    return target != LOCAL and type(find_target(target)).native is not Target.native


def native_client(
    flow: FlowOf[S], target: str, probe: Probe, source: Path | Wiring, store: StoreLocation = None
) -> NativeClient[S] | None:
    """Drives generated code as it is deployed. None if the target has no client of its own.

    `source` is the folder that `flowc compile` wrote, or else the wiring for code that is
    generated now, which stands for what the flow's module has.
    """
    if not has_native_client(target):
        return None
    found = find_target(target)
    with probe.attached():
        if isinstance(source, Wiring):
            module = _generated_module(flow.validate(), found, source)
        else:
            module = _compiled_module(flow.validate(), found, source)
    return found.native(module, probe, store)


def _generated_module(graph: FlowGraph, target: Target, wiring: Wiring) -> ModuleType:
    target.require()
    folder, token = Path(tempfile.mkdtemp(prefix="flowc-")), being_compiled.set((graph, wiring))
    try:
        write_project(target.generate(Source(graph, Definition(graph), IN_MEMORY)), folder)
        module = _import(folder / target.entry(graph))
    except BaseException:
        shutil.rmtree(folder)
        raise
    finally:
        being_compiled.reset(token)
    weakref.finalize(module, shutil.rmtree, folder, ignore_errors=True)
    return module


def _compiled_module(graph: FlowGraph, target: Target, out: Path) -> ModuleType:
    target.require()
    if not (entry := out / target.entry(graph)).is_file():
        command = f"flowc compile --target {target.name} --out {out}"
        raise UsageError(f"There is no {entry}. Run `{command}`.")
    token = being_checked.set(True)
    try:
        return _import(entry)
    finally:
        being_checked.reset(token)


def _import(file: Path) -> ModuleType:
    name = f"flowc_generated_{next(_numbers)}"
    spec: Any = importlib.util.spec_from_file_location(name, file.resolve())
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        # From the text, as cached bytecode can miss an edit made within the same second.
        exec(compile(file.read_bytes(), spec.origin, "exec"), vars(module))
    finally:
        del sys.modules[name]  # it lives as long as its runner
    return module
