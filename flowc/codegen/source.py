"""How generated code finds the flow that it was compiled from, and its `deps` and `executor`."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from flowc.codegen.bundled import open_bundle
from flowc.codegen.definition import Definition
from flowc.errors import UsageError
from flowc.hosting.wiring import Wiring
from flowc.ir.graph import FlowGraph
from flowc.loading import Origin, find_wiring, load_flow, locate

#: The reference to a flow that `compile_flow` was handed as an object.
IN_MEMORY = "<in memory>"
being_compiled = ContextVar[tuple[FlowGraph, Wiring] | None]("being_compiled", default=None)
#: By generated file: the top level of its flow's module, and where its references start.
_loaded: dict[Path, tuple[Mapping[str, Any], Path]] = {}


class StaleCode(UsageError):
    """Generated code no longer matches its flow."""


@contextmanager
def load_source(
    file: str, reference: str, *, root: str | None = None, bundled: bool = False, shape: str
) -> Iterator[FlowGraph]:
    """Loads the user's flow, relative to the generated `file`, and checks that it is unchanged."""
    if reference == IN_MEMORY and (given := being_compiled.get()):
        yield given[0]
        return
    here = Path(file).resolve()
    start = open_bundle(here.parent) if bundled else nullcontext(here.parent)
    with _keeping_its_name(here), start as base:
        graph, origin = load_flow(reference, base, root)
        if Definition(graph).fingerprint != shape:
            raise StaleCode(
                f"Flow {graph.name!r} has changed since {here.name} was generated from it, "
                "or another release of flowc generated that. Run `flowc compile` again."
            )
        _loaded[here] = origin.namespace(), base
        yield graph


def load_wiring(
    file: str, *, deps: str | None = None, executor: str | None = None, root: str | None = None
) -> Wiring:
    """After `load_source`: the `deps` and the `executor` that `flowc run` would give the flow."""
    here = Path(file).resolve()
    if here not in _loaded and (given := being_compiled.get()):
        return given[1]
    namespace, base = _loaded[here]
    with _keeping_its_name(here):
        return find_wiring(namespace, deps, executor, base, root)


def checked_wiring(origin: Origin, deps: str | None, executor: str | None) -> Wiring:
    """A wrong reference is refused as the flow is compiled, and not once it is deployed."""
    if not (wiring := find_wiring(origin, deps, executor)).has_factories:
        wiring.values()
    return wiring


def wiring_arguments(folder: Path, deps: str | None, executor: str | None) -> dict[str, str]:
    """What `load_wiring` takes, for references that start at `folder`."""
    arguments: dict[str, str] = {}
    for name, named in (("deps", deps), ("executor", executor)):
        if named:
            arguments[name], root = at.seen_from(folder) if (at := locate(named)) else (named, None)
            arguments |= {"root": root} if root else {}
    return arguments


@contextmanager
def _keeping_its_name(file: Path) -> Iterator[None]:
    """The user's module may have the generated one's name, and take its place for a moment."""
    generated = sys.modules.get(file.stem)
    try:
        yield
    finally:
        if generated and Path(getattr(generated, "__file__", None) or "").resolve() == file:
            sys.modules[file.stem] = generated
