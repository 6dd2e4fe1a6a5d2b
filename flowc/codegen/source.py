"""How generated code finds the flow that it was compiled from."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from flowc.codegen.definition import Definition
from flowc.errors import UsageError
from flowc.ir.graph import FlowGraph
from flowc.loading import load_flow

#: The reference to a flow that `compile_flow` was handed as an object.
IN_MEMORY = "<in memory>"
being_compiled: ContextVar[FlowGraph] = ContextVar("being_compiled")


class StaleCode(UsageError):
    """Generated code no longer matches its flow."""


@contextmanager
def load_source(
    file: str, reference: str, *, root: str | None = None, shape: str
) -> Iterator[FlowGraph]:
    """Loads the user's flow, relative to the generated `file`, and checks that it is unchanged."""
    if reference == IN_MEMORY:
        yield being_compiled.get()
        return
    here = Path(file).resolve()
    # The user's module may have the generated one's name, and take its place for a moment.
    generated = sys.modules.get(here.stem)
    try:
        graph, _ = load_flow(reference, here.parent, root)
        if Definition(graph).fingerprint != shape:
            raise StaleCode(
                f"Flow {graph.name!r} has changed since {here.name} was generated from it. "
                "Run `flowc compile` again."
            )
        yield graph
    finally:
        if (
            generated is not None
            and Path(getattr(generated, "__file__", None) or "").resolve() == here
        ):
            sys.modules[here.stem] = generated
