"""What a target is, and how one is found: in the entry-point group `flowc.targets`."""

from __future__ import annotations

import ast
import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import entry_points
from pathlib import PurePosixPath
from types import ModuleType
from typing import TYPE_CHECKING, Any, Unpack

from flowc.codegen.definition import SOURCE, Arguments, Definition, FlowText, call
from flowc.codegen.layout import Expression, quoted
from flowc.errors import MissingExtra, UsageError, did_you_mean
from flowc.ir.graph import FlowGraph
from flowc.parsing import parse_python

if TYPE_CHECKING:
    from flowc.engine import NativeClient, Probe, Runner, RunnerOptions, Store, StoreLocation

__all__ = [
    "LOCAL",
    "Arguments",
    "Definition",
    "Expression",
    "FlowText",
    "Project",
    "Requirements",
    "Source",
    "Target",
    "call",
    "find_target",
    "quoted",
    "target_names",
]
LOCAL = "local"
#: Common ignore files leave out any folder called `wheels` or `vendor`.
_WHEELS = "flowc_wheels"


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
    #: Whether the references are to a bundle's copies of the user's files.
    bundled: bool = False

    def render(
        self, package: str, template: str, definition: Definition | None = None, **values: Any
    ) -> str:
        """A jinja2 template of Python code, from the package's `templates` folder.

        Besides `values` it has `graph`, `reference`, `define` (the source of a function that
        returns the graph), `wiring` (of the line after it that sets `WIRING`, which needs the name
        `load_wiring`), `flowc_imports(*more_names)` and the filter `quoted`.

        A target that writes the flow out itself gives its own `definition`. In place of `define`
        it uses `loading`: the statement that loads the flow, and imports what the code names.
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
        imports = (definition or self.definition).imports
        named = [Expression(f"{name}={quoted(text)}") for name, text in self.wiring.items()]
        wiring = Expression("WIRING = load_wiring(", [Expression("__file__"), *named], ")")

        def text(used: Collection[str]) -> str:
            return environment.get_template(template).render(
                graph=self.graph,
                reference=self.reference,
                define="" if definition else self._define(used),
                loading=self._loading(imports.user_lines(used, 4), SOURCE in used, 0),
                wiring=wiring.text(0),
                flowc_imports=lambda *more: "\n".join(imports.flowc_lines(used, *more)),
                **values,
            )

        draft = parse_python(text({SOURCE, *imports.modules}))
        names = (node for node in ast.walk(draft) if isinstance(node, ast.Name))
        return text({name.id for name in names if isinstance(name.ctx, ast.Load)})

    def _loading(self, imports: Sequence[str], uses_source: bool, indent: int) -> str:
        given = {"root": self.root and quoted(self.root), "bundled": self.bundled and "True"}
        given["shape"] = quoted(self.definition.fingerprint)
        parts = ["__file__", quoted(self.reference), *(f"{k}={v}" for k, v in given.items() if v)]
        opening = Expression("with load_source(", [*map(Expression, parts)], ")")
        lines = opening.lines(indent, f" as {SOURCE}:" if uses_source else ":")
        return "\n".join([*lines, *(imports or [" " * indent + "    pass"])])

    def _define(self, used: Collection[str]) -> str:
        definition = self.definition
        *children, flow = definition.flows
        blocks = [self._loading(definition.imports.user_lines(used, 8), SOURCE in used, 4)]
        for child in children:
            body = definition.constructor(child).prefixed("return ").statement(8)
            blocks.append(f"    def {child.function}() -> FlowGraph:\n{body}")
        blocks.append(definition.constructor(flow).prefixed("return ").statement(4))
        return "def define() -> FlowGraph:\n" + ("\n\n" if children else "\n").join(blocks)


@dataclass(frozen=True)
class Project:
    #: The content of each file, by its path within the output folder.
    files: Mapping[str, str | bytes]
    #: What the compiler should tell the user about this output.
    notes: Sequence[str] = ()
    #: The JSON files that users may add their own keys to, each with a function that merges:
    #: `merge(generated, found, generated_last_time)`. It raises `ValueError` for a conflict.
    shared: Mapping[str, Callable[[Any, Any, Any], Any]] = field(default_factory=dict)
    executable: Collection[str] = ()


@dataclass(frozen=True)
class Requirements:
    """What a bundle installs."""

    #: A line for pip for each package that comes from an index or a git host.
    pins: Sequence[str]
    #: The wheel of each other package, by its file's name, and that package with its extras.
    wheels: Mapping[str, bytes]
    wheel_packages: Mapping[str, str]

    def files(self) -> dict[str, str | bytes]:
        """pip finds a path from its working directory, but `--find-links` from this file."""
        own = [f"{name}=={file.split('-')[1]}" for file, name in self.wheel_packages.items()]
        lines = ["# Generated by `flowc compile --bundle`.", f"--find-links {_WHEELS}", *own]
        text = "".join(f"{line}\n" for line in [*lines, *self.pins])
        return {"requirements.txt": text} | {f"{_WHEELS}/{n}": w for n, w in self.wheels.items()}

    def wheels_under(self, url: str) -> list[str]:
        """A line for each wheel, given the URL of the folder that has `files`."""
        return [f"{name} @ {url}/{_WHEELS}/{file}" for file, name in self.wheel_packages.items()]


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
        """The path of the generated module, which has the flow as `FLOW`."""

    @abstractmethod
    def generate(self, source: Source) -> Project: ...

    @abstractmethod
    def runner(self, module: ModuleType, **options: Unpack[RunnerOptions]) -> Runner[Any]:
        """A runner for the generated module, which it keeps as `module`."""

    def bundle(self, graph: FlowGraph, project: Project, requirements: Requirements) -> Project:
        """The generated project, with what its deployment installs from, beside the entry file.

        flowc then adds the user's files, in the same folder.
        """
        home = PurePosixPath(self.entry(graph)).parent
        added = {str(home / name): content for name, content in requirements.files().items()}
        return replace(project, files={**project.files, **added})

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
