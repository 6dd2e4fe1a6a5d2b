"""Writes `graph.py` and `langgraph.json`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Unpack

from flowc.engine import END, FlowGraph
from flowc.targets import Definition, Project, Requirements, Source, Target
from flowc_langgraph.compile.analysis import Layout
from flowc_langgraph.compile.builders import BuilderText
from flowc_langgraph.compile.bundle import CONFIG, as_installable, merge_config

if TYPE_CHECKING:
    from flowc.engine import NativeClient, Probe, Runner, RunnerOptions, Store, StoreLocation

_ENTRY = "graph.py"
_OWN_NAMES = (
    *("START", "StateGraph", "CompiledStateGraph", "Steps", "flow_of", "WIRING", "FLOW"),
    *("steps", "builder", "checkpointer", "options", "graph"),
)


class LangGraphTarget(Target):
    name = engine = extra = "langgraph"

    def entry(self, graph: FlowGraph) -> str:
        return _ENTRY

    def generate(self, source: Source) -> Project:
        graph = source.graph
        # What the fingerprint does not cover must not be copied, so its names are kept free too.
        reserved = {*_OWN_NAMES, *(flow.function for flow in source.definition.flows)}
        definition = Definition(graph, function="build", reserved=reserved)
        del definition.imports.modules["END"]  # LangGraph's is the same
        *children, flow = definition.flows
        code = source.render(
            __package__,
            "graph.py.jinja",
            definition,
            subflows=[(child.function, BuilderText(child)) for child in children],
            body=BuilderText(flow),
            has_end=any(END in n.targets for each in graph.family for n in each.nodes.values()),
        )
        path = f"./{_ENTRY}:graph"
        export = {"path": path, "description": graph.description} if graph.description else path
        config = {"dependencies": ["."], "graphs": {graph.name: export}}
        notes = [
            f"LangGraph reserves the name {name!r}, so that node is {alias!r} there."
            for each in graph.family
            for name, alias in Layout(each).names.items()
            if alias != name
        ]
        files = {_ENTRY: code, CONFIG: json.dumps(config, indent=2) + "\n"}
        return Project(files, notes, shared={CONFIG: merge_config})

    def bundle(self, graph: FlowGraph, project: Project, requirements: Requirements) -> Project:
        return as_installable(
            super().bundle(graph, project, requirements), graph.name, requirements
        )

    def runner(self, module: ModuleType, **options: Unpack[RunnerOptions]) -> Runner[Any]:
        from flowc_langgraph.client.runner import LangGraphRunner

        return LangGraphRunner(module, **options)

    def native(self, module: ModuleType, probe: Probe, store: StoreLocation) -> NativeClient[Any]:
        from flowc_langgraph.client.native import LangGraphClient

        return LangGraphClient(module, probe, store)

    async def delete_runs(self, store: Store, runs: Sequence[tuple[str, str]]) -> None:
        from flowc_langgraph.client.savers import saver_for

        saver = saver_for(store)
        for _, run_id in runs:
            await saver.adelete_thread(run_id)
