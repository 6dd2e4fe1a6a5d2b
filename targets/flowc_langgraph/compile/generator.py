"""Writes `graph.py` and `langgraph.json`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Unpack

from flowc.engine import END, FlowGraph
from flowc.targets import Expression, Project, Requirements, Source, Target, quoted
from flowc_langgraph.compile.analysis import Layout
from flowc_langgraph.compile.bundle import CONFIG, as_installable, merge_config

if TYPE_CHECKING:
    from flowc.engine import NativeClient, Probe, Runner, RunnerOptions, Store, StoreLocation

_ENTRY = "graph.py"


class LangGraphTarget(Target):
    name = engine = extra = "langgraph"

    def entry(self, graph: FlowGraph) -> str:
        return _ENTRY

    def generate(self, source: Source) -> Project:
        layout = Layout(source.graph)
        helpers = {layout.begin: "begin", layout.merge: "merge", layout.pause: "pause"}
        work = {name: Expression(f"steps.{kind}") for name, kind in helpers.items()}
        for node, alias in layout.names.items():
            work[alias] = Expression("steps.node(", [Expression(quoted(node))], ")")
        calls = {
            name: _add_node(name, work[name], destinations)
            for name, destinations in layout.destinations().items()
        }
        name = Expression(f"name={quoted(source.graph.name)}")
        parts = [Expression("builder"), Expression("checkpointer"), name]
        code = source.render(
            __package__,
            "graph.py.jinja",
            layout=layout,
            calls=calls,
            compile=Expression("return steps.compile(", parts, ")").text(4),
        )
        config = {"dependencies": ["."], "graphs": {source.graph.name: f"./{_ENTRY}:graph"}}
        notes = [
            f"LangGraph reserves the name {name!r}, so that node is {alias!r} there."
            for name, alias in layout.names.items()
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


def _add_node(name: str, work: Expression, destinations: Mapping[str, str | None]) -> str:
    def code(target: str) -> str:
        return "END" if target == END else quoted(target)

    if any(destinations.values()):
        entries = [f"{code(to)}: {quoted(label or to)}" for to, label in destinations.items()]
        leads = Expression("{", [Expression(entry) for entry in entries], "}")
    else:
        leads = Expression("(", [Expression(code(to)) for to in destinations], ")")
    parts = [Expression(quoted(name)), work, leads.prefixed("destinations=")]
    return Expression("builder.add_node(", parts, ")").text(4)
