"""Makes the ADK nodes of one workflow."""

from __future__ import annotations

from typing import Any

from google.adk.workflow import START, Workflow

from flowc.ir.graph import FlowGraph
from flowc.kernel.session import Options
from flowc_adk.names import node_name, unused, workflow_name
from flowc_adk.runtime.nodes import Alone, End, Merge, Pause, Sibling, Start, Stepper
from flowc_adk.runtime.program import Program


class Nodes:
    """The options are those of a flowc runner, without `store`: ADK's session is the store."""

    def __init__(self, flow: FlowGraph, **options: Any) -> None:
        given = {name: value for name, value in options.items() if value is not None}
        self._program = Program(flow, Options(**given))

    def node(self, name: str) -> Alone:
        """A node of the flow that has its superstep to itself."""
        return Alone.of(self._program.graph, name)

    def sibling(self, name: str) -> Sibling:
        """A node of the flow that runs beside others. A merge node commits its writes."""
        return Sibling.of(self._program.graph, name)

    def start(self, name: str) -> Start:
        return Start.of(self._program, name)

    def pause(self, name: str) -> Pause:
        return Pause(name=name, description="Waits until the next nodes are approved.")

    def merge(self, name: str) -> Merge:
        return Merge(name=name, description="Merges the writes of parallel nodes.")

    def stepper(self, name: str) -> Stepper:
        return Stepper(name=name, description="Takes a superstep that is not drawn.")

    def end(self, name: str) -> End:
        return End(name=name, description="Gives the final state.")


def stepping_workflow(flow: FlowGraph) -> Workflow:
    """A workflow that can take up a run at any point, as it leaves every step to the stepper."""
    nodes, taken = Nodes(flow), {node_name(flow, name) for name in flow.nodes}
    step, end = nodes.stepper(unused("_step", taken)), nodes.end("_end")
    return Workflow(
        name=workflow_name(flow),
        edges=[(START, nodes.start("_start"), step), (step, {"_step": step, "_end": end})],
    )
