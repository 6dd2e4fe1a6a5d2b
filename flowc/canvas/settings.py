"""What the operator, rather than the canvas, decides."""

from __future__ import annotations

import os
import pkgutil
import runpy
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from flowc.canvas.addresses import host_rule
from flowc.errors import FlowcError, UsageError

if TYPE_CHECKING:
    from flowc.canvas.retrieval import Retriever
    from flowc.models.protocol import Model

SETTINGS_VARIABLE = "FLOWC_CANVAS_SETTINGS"
MIB = 2**20


class NodeError(FlowcError):
    """A canvas node cannot do its work. Trying again would not help."""

    retryable = False


@dataclass(frozen=True, kw_only=True)
class Limits:
    canvas_bytes: int = 8 * MIB
    nodes: int = 2_000
    #: Of the start node.
    inputs: int = 500
    #: Loops within loops.
    nesting: int = 8
    loop_items: int = 10_000
    #: Of one loop and all the loops inside it.
    iterations: int = 100_000
    #: What one node reads through references, or one loop collects.
    read_bytes: int = 64 * MIB
    #: Of an HTTP or model response once decompressed, and of a script's result.
    response_bytes: int = 16 * MIB
    http_seconds: float = 300
    http_retries: int = 10
    code_seconds: float = 10
    code_bytes: int = 64 * MIB


@dataclass(frozen=True, eq=False, kw_only=True)
class Settings:
    """Make one and keep it: graphs and tools are cached by its identity."""

    #: Node types by name: `fn(inputs)` or `fn(inputs, data, ctx)`, returning the outputs.
    nodes: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    #: Answers llm nodes that name no `apiHost`: a model, or `fn(modelName, serviceId)` giving one.
    model: Model | Callable[[str, str | None], Model | None] | None = None
    #: What tool nodes can call, besides the executor's tools.
    tools: Collection[Any] = ()
    #: Answers knowledge nodes, in place of `SqliteRetriever()`.
    retriever: Retriever | None = None
    #: Private hosts that a canvas may reach: "name", "name:port", "address" or "network/bits".
    allowed_hosts: Collection[str] = ()
    #: Whether it may reach any loopback or private address. By default only a file may.
    allow_private: bool | None = None
    limits: Limits = Limits()

    def __post_init__(self) -> None:
        if isinstance(self.allowed_hosts, str):
            raise UsageError(f"allowed_hosts takes a list, as in [{self.allowed_hosts!r}].")
        for host in self.allowed_hosts:
            host_rule(host)


def default_settings() -> Settings:
    """Those that `FLOWC_CANVAS_SETTINGS` names as `path.py[:name]` or `module:name`, if set."""
    reference = os.environ.get(SETTINGS_VARIABLE, "")
    where = reference.rpartition(":")[0]
    # A module is looked up anew, as its name may now be another project's.
    return _named(reference) if where and not where.endswith(".py") else _named_once(reference)


def _named(reference: str) -> Settings:
    if not reference:
        return Settings()
    full = f"{reference}:settings" if reference.endswith(".py") else reference
    where, _, name = full.rpartition(":")
    try:
        found = (
            runpy.run_path(where).get(name) if where.endswith(".py") else pkgutil.resolve_name(full)
        )
    except (OSError, ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"{SETTINGS_VARIABLE}={reference} cannot be loaded: {error}") from error
    if not isinstance(found, Settings):
        raise UsageError(
            f"{SETTINGS_VARIABLE} names {full}, which is not a flowc.canvas.Settings. "
            "Assign one there, as in `settings = Settings(...)`."
        )
    return found


_named_once = cache(_named)
