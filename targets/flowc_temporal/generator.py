"""Writes a flow out as a Temporal workflow and its worker."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any, Unpack

from flowc.ir.graph import FlowGraph
from flowc.targets import Project, Source, Target

if TYPE_CHECKING:
    from flowc.runners.base import Runner, RunnerOptions


class TemporalTarget(Target):
    name = extra = "temporal"
    engine = "temporalio"
    standalone = False

    def entry(self, graph: FlowGraph) -> str:
        return "workflow.py"

    def generate(self, source: Source) -> Project:
        raise NotImplementedError

    def runner(self, module: ModuleType, **options: Unpack[RunnerOptions]) -> Runner[Any]:
        raise NotImplementedError
