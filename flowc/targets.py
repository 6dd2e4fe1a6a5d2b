"""What a target is, and how one is found: in the entry-point group `flowc.targets`."""

from __future__ import annotations

import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from types import ModuleType
from typing import TYPE_CHECKING, Any, Unpack

from flowc.codegen.definition import Definition, import_lines
from flowc.codegen.layout import Expression, quoted
from flowc.errors import MissingExtra, UsageError, did_you_mean
from flowc.ir.graph import FlowGraph

if TYPE_CHECKING:
    from flowc.engine import NativeClient, Probe, Runner, RunnerOptions, Store, StoreLocation

__all__ = [
    "LOCAL",
    "Expression",
    "Project",
    "Source",
    "Target",
    "find_target",
    "quoted",
    "target_names",
]
LOCAL = "local"


@dataclass(frozen=True)
class Source:
    """The flow that a target generates from."""

    graph: FlowGraph
    definition: Definition
    #: The FLOW reference, and the folder of its module, as the target's entry file sees them.
    reference: str
    root: str | None = None
    #: The arguments of `load_wiring`, if `--deps` or `--executor` has named any.
    wiring: Mapping[str, str] = field(default_factory=dict)

    def render(self, package: str, template: str, **values: Any) -> str:
        """A jinja2 template from the package's `templates` folder.

        Besides `values` it has `graph`, `reference`, `define` (the source of a function that
        returns the graph), `wiring` (of the line after it that sets `WIRING`, which needs the name
        `load_wiring`), `flowc_imports(*more_names)` and the filter `quoted`.
        """
        from jinja2 import Environment, PackageLoader, StrictUndefined

        environment = Environment(
            loader=PackageLoader(package),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        environment.filters["quoted"] = quoted
        names = self.definition.flowc_names
        named = [Expression(f"{name}={quoted(text)}") for name, text in self.wiring.items()]
        wiring = Expression("WIRING = load_wiring(", [Expression("__file__"), *named], ")")
        return environment.get_template(template).render(
            graph=self.graph,
            reference=self.reference,
            define=self.definition.function(self.reference, self.root),
            wiring=wiring.text(0),
            flowc_imports=lambda *more: "\n".join(import_lines("flowc", {*names, *more})),
            **values,
        )


@dataclass(frozen=True)
class Project:
    #: The text of each file, by its path within the output folder.
    files: Mapping[str, str]
    #: What the compiler should tell the user about this output.
    notes: Sequence[str] = ()


class Target(ABC):
    """An engine that flows compile to. Importing a target must not import its engine."""

    name: str
    #: A module that is present when the engine is, and the extra that installs it.
    engine: str | None = None
    extra: str = ""
    #: False if it needs a server, so that `flowc parity` includes it only when asked.
    standalone = True

    @abstractmethod
    def entry(self, graph: FlowGraph) -> str:
        """The path of the generated module that has `FLOW = define()`."""

    @abstractmethod
    def generate(self, source: Source) -> Project: ...

    @abstractmethod
    def runner(self, module: ModuleType, **options: Unpack[RunnerOptions]) -> Runner[Any]:
        """A runner for the generated module, which it keeps as `module`."""

    def native(
        self, module: ModuleType, probe: Probe, store: StoreLocation
    ) -> NativeClient[Any] | None:
        """Drives the module's own export through the engine's client, for parity checks.

        None if the engine has no client of its own. The checks then use the runner.
        """
        return None

    async def delete_runs(self, store: Store, runs: Sequence[tuple[str, str]]) -> None:  # noqa: B027
        """Deletes what the engine keeps in a durable store of each (flow name, run id)."""

    async def cancel_run(self, store: Store, run_id: str) -> None:  # noqa: B027
        """Stops what the engine still runs of a canceled run, for a caller without its flow."""

    def is_installed(self) -> bool:
        try:
            return self.engine is None or importlib.util.find_spec(self.engine) is not None
        except ModuleNotFoundError:
            return False

    def require(self) -> None:
        if not self.is_installed():
            raise MissingExtra(f"Target {self.name!r}", self.extra or self.name)


def target_names() -> list[str]:
    """`local`, and then every registered target, whether or not its engine is installed."""
    return [LOCAL, *sorted(entry_points(group="flowc.targets").names)]


def find_target(name: str) -> Target:
    if name == LOCAL:
        raise UsageError("The local target runs a flow as it is, and has no code to generate.")
    for entry in entry_points(group="flowc.targets", name=name):
        target: Target = entry.load()
        return target
    raise UsageError(f"There is no target {name!r}. {did_you_mean(name, target_names())}")
