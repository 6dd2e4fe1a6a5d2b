"""Writes a flow, and each of its sub-flows, as a function that builds an ADK `Workflow`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Unpack

from flowc.engine import FlowGraph
from flowc.targets import Definition, Expression, Project, Requirements, Source, Target
from flowc_adk.compile.builder_text import BuilderText
from flowc_adk.compile.bundle import as_package
from flowc_adk.compile.names import RESERVED, app_name, node_name

if TYPE_CHECKING:
    from flowc.engine import NativeClient, Probe, Runner, RunnerOptions, Store, StoreLocation

#: What the template imports or defines at its top level.
_TEMPLATE_NAMES = {"Any", "JoinNode", "Nodes", "START", "Workflow", "app_of", "flow_of"}
_TEMPLATE_NAMES |= {"FLOW", "WIRING", "app", "root_agent"}


class AdkTarget(Target):
    name = extra = "adk"
    engine = "google.adk"

    def entry(self, graph: FlowGraph) -> str:
        return f"{app_name(graph.name)}/agent.py"

    def generate(self, source: Source) -> Project:
        graph = source.graph
        definition = Definition(
            graph,
            function="build",
            reserved=_TEMPLATE_NAMES,
            subflow=lambda function: Expression("flow_of(", [Expression(f"{function}()")], ")"),
        )
        taken = {*_TEMPLATE_NAMES, *definition.imports.modules}
        taken |= {flow.function for flow in definition.flows}
        builders = [BuilderText(flow, taken, flow.graph is graph) for flow in definition.flows]
        helpers = {kind for builder in builders for kind in builder.helpers}
        text = source.render(
            __package__, "agent.py.jinja", definition, builders=builders, helpers=helpers
        )
        notes = [note for builder in reversed(builders) for note in _notes(builder)]
        return Project({self.entry(graph): text}, notes)

    def bundle(self, graph: FlowGraph, project: Project, requirements: Requirements) -> Project:
        return as_package(super().bundle(graph, project, requirements), self.entry(graph))

    def runner(self, module: ModuleType, **options: Unpack[RunnerOptions]) -> Runner[Any]:
        from flowc_adk.client.runner import AdkRunner

        return AdkRunner(module, **options)

    def native(self, module: ModuleType, probe: Probe, store: StoreLocation) -> NativeClient[Any]:
        from flowc_adk.client.native import AdkClient

        return AdkClient(module, probe, store)

    async def delete_runs(self, store: Store, runs: Sequence[tuple[str, str]]) -> None:
        from flowc_adk.client.sessions import Sessions

        await Sessions(store).delete(runs)


def _notes(builder: BuilderText) -> Iterator[str]:
    graph = builder.graph
    where = "" if builder.is_root else f" of sub-flow {graph.name}"
    if stepped := builder.plan.stepped:
        yield (
            f"These nodes{where} share a superstep with different siblings at different times, so "
            "they can fall back to the stepper, whose steps `adk web` does not draw: "
            f"{', '.join(stepped)}."
        )
    for name in RESERVED:
        if name in graph.nodes:
            own = node_name(graph, name)
            yield f"ADK reserves the name {name}, so that node{where} is called {own}."
