"""Writes a flow out as a Temporal workflow and its worker."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Unpack

from flowc.engine import UNFINISHED, FlowGraph
from flowc.targets import Expression, Project, Source, Target, quoted
from flowc_temporal.compile.names import run_key, task_queue, type_name

if TYPE_CHECKING:
    from flowc.engine import NativeClient, Probe, Runner, RunnerOptions, Store, StoreLocation


class TemporalTarget(Target):
    name = extra = "temporal"
    engine = "temporalio"
    standalone = False

    def entry(self, graph: FlowGraph) -> str:
        return "workflow.py"

    def generate(self, source: Source) -> Project:
        graph = source.graph
        names = {
            "decorator": "\n".join(
                _call(0, "@workflow.defn", _name(graph.name), "sandboxed=False")
            ),
            "task_queue": task_queue(graph),
            "activities": [_activity(name) for name in graph.nodes],
        }
        files = ("workflow.py", "worker.py")
        return Project({f: source.render(__package__, f"{f}.jinja", None, **names) for f in files})

    def runner(self, module: ModuleType, **options: Unpack[RunnerOptions]) -> Runner[Any]:
        from flowc_temporal.client.runner import TemporalRunner

        return TemporalRunner(module, **options)

    def native(self, module: ModuleType, probe: Probe, store: StoreLocation) -> NativeClient[Any]:
        from flowc_temporal.client.native import TemporalClient

        return TemporalClient(module, probe, store)

    async def cancel_run(self, store: Store, run_id: str) -> None:
        self.require()
        from flowc_temporal.client.executions import cancel_left
        from flowc_temporal.runtime.connection import connect

        if info := await store.io(store.info, run_id):
            await cancel_left(await connect(), info)

    async def delete_runs(self, store: Store, runs: Sequence[tuple[str, str]]) -> None:
        """Deletes their payloads. Temporal deletes closed workflows by itself."""
        from flowc_temporal.runtime.folder import Folder

        for _, run_id in runs:
            if info := await store.io(store.info, run_id):
                if info.status in UNFINISHED:
                    await self.cancel_run(store, run_id)
                await store.io(Folder(run_key(info)).delete)


def _activity(node: str) -> str:
    lines = [
        *_call(4, "@activity.defn", _name(node)),
        *_call(4, f"async def visit_{node}", "self", "task: Any", suffix=" -> Any:"),
        *_call(8, "return await self.visit", quoted(node), "task"),
    ]
    return "\n".join(lines)


def _name(name: str) -> str:
    return f"name={quoted(type_name(name))}"


def _call(indent: int, head: str, *arguments: str, suffix: str = "") -> list[str]:
    return Expression(f"{head}(", [Expression(a) for a in arguments], ")").lines(indent, suffix)
