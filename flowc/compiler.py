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

from flowc.codegen.definition import Definition
from flowc.codegen.source import IN_MEMORY, being_compiled
from flowc.errors import UsageError
from flowc.ir.graph import FlowGraph, FlowOf
from flowc.loading import Origin
from flowc.runners.base import Runner, RunnerOptions
from flowc.runners.local import FlowRunner
from flowc.targets import LOCAL, Project, Source, find_target

S = TypeVar("S")
_numbers = itertools.count(1)


def generate(graph: FlowGraph, target: str, origin: Origin, out: Path) -> Project:
    """The project as it would stand in the folder `out`. The engine need not be installed."""
    found = find_target(target)
    reference, root = origin.seen_from((out / found.entry(graph)).parent)
    return found.generate(Source(graph, Definition(graph), reference, root))


def write_project(project: Project, out: Path) -> None:
    for name, text in project.files.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text(text, encoding="utf-8", newline="\n")


def compile_flow(flow: FlowOf[S], target: str, **options: Unpack[RunnerOptions]) -> Runner[S]:
    """A runner on `target`. It generates the source that `flowc compile` would, and imports it."""
    if target == LOCAL:
        return FlowRunner(flow, **options)
    graph, found = flow.validate(), find_target(target)
    found.require()
    folder, token = Path(tempfile.mkdtemp(prefix="flowc-")), being_compiled.set(graph)
    try:
        write_project(found.generate(Source(graph, Definition(graph), IN_MEMORY)), folder)
        module = _import(folder / found.entry(graph))
    except BaseException:
        shutil.rmtree(folder)
        raise
    finally:
        being_compiled.reset(token)
    weakref.finalize(module, shutil.rmtree, folder, ignore_errors=True)
    return found.runner(module, **options)


def load_compiled(
    flow: FlowOf[S], target: str, out: Path, **options: Unpack[RunnerOptions]
) -> Runner[S]:
    """A runner for the project that `flowc compile` wrote to `out`."""
    found = find_target(target)
    found.require()
    entry = out / found.entry(flow.validate())
    if not entry.is_file():
        raise UsageError(f"There is no {entry}. Run `flowc compile --target {target} --out {out}`.")
    return found.runner(_import(entry), **options)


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
