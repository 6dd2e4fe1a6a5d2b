"""How generated code finds the flow that it was compiled from, and its `deps` and `executor`."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from flowc.codegen.definition import Definition
from flowc.errors import UsageError
from flowc.hosting.wiring import Wiring
from flowc.ir.graph import FlowGraph
from flowc.loading import find_wiring, load_flow

#: The reference to a flow that `compile_flow` was handed as an object.
IN_MEMORY = "<in memory>"
being_compiled = ContextVar[tuple[FlowGraph, Wiring] | None]("being_compiled", default=None)
#: The top level of the flow's module, by the generated file that has loaded it.
_namespaces: dict[Path, Mapping[str, Any]] = {}


class StaleCode(UsageError):
    """Generated code no longer matches its flow."""


@contextmanager
def load_source(
    file: str, reference: str, *, root: str | None = None, shape: str
) -> Iterator[FlowGraph]:
    """Loads the user's flow, relative to the generated `file`, and checks that it is unchanged."""
    if reference == IN_MEMORY and (given := being_compiled.get()):
        yield given[0]
        return
    with _keeping_its_name(here := Path(file).resolve()):
        graph, origin = load_flow(reference, here.parent, root)
        if Definition(graph).fingerprint != shape:
            raise StaleCode(
                f"Flow {graph.name!r} has changed since {here.name} was generated from it. "
                "Run `flowc compile` again."
            )
        _namespaces[here] = origin.namespace()
        yield graph


def load_wiring(
    file: str, *, deps: str | None = None, executor: str | None = None, root: str | None = None
) -> Wiring:
    """After `load_source`: the `deps` and the `executor` that `flowc run` would give the flow."""
    here = Path(file).resolve()
    if here not in _namespaces and (given := being_compiled.get()):
        return given[1]
    with _keeping_its_name(here):
        return find_wiring(_namespaces[here], deps, executor, here.parent, root)


@contextmanager
def _keeping_its_name(file: Path) -> Iterator[None]:
    """The user's module may have the generated one's name, and take its place for a moment."""
    generated = sys.modules.get(file.stem)
    try:
        yield
    finally:
        if generated and Path(getattr(generated, "__file__", None) or "").resolve() == file:
            sys.modules[file.stem] = generated
