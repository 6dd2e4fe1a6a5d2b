"""Makes the ADK nodes of one workflow."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

from google.adk.apps import App
from google.adk.workflow import START, Workflow

from flowc.engine import Deployment, FlowGraph, Wiring
from flowc_adk.compile.names import app_name, forced_name
from flowc_adk.runtime.claims import ClaimSession
from flowc_adk.runtime.nodes import (
    End,
    Merge,
    Pause,
    Sibling,
    SingleNode,
    Start,
    Stepper,
    program_of,
)
from flowc_adk.runtime.program import Program
from flowc_adk.runtime.sealed_messages import SealSecrets

#: The wiring of each generated module, by its `FLOW`, so that a forced run keeps its guards.
_wirings = WeakKeyDictionary[FlowGraph, Wiring]()


class Nodes:
    """The options are those of a flowc runner, without `store`: ADK's session is the store."""

    def __init__(self, flow: FlowGraph, wiring: Wiring | None = None, **options: Any) -> None:
        if wiring:
            _wirings[flow] = wiring
        self._program = Program(Deployment(flow, _wirings.get(flow), **options))

    def node(self, name: str) -> SingleNode:
        """A node of the flow that has its superstep to itself."""
        return SingleNode.of(self._program.graph, name)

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


def app_of(workflow: Workflow) -> App:
    """The workflow, with the plugins that see a message before ADK stores it."""
    program = program_of(workflow)
    plugins = [ClaimSession(program.graph), SealSecrets(program)]
    # Unchecked, as a flow may have a name that only ADK's commands refuse.
    return App.model_construct(
        name=app_name(program.graph.name), root_agent=workflow, plugins=plugins
    )


def forcing_workflow(flow: FlowGraph, **options: Any) -> Workflow:
    """Resumes a run that began before its flow changed, if the run still fits.

    It leaves every superstep to the stepper, so it can take a run up at any point.
    """
    nodes = Nodes(flow, **options)
    start, step, end = nodes.start("_start"), nodes.stepper("_step"), nodes.end("_end")
    start.program.forces = True
    edges: list[Any] = [(START, start, step), (step, {"_step": step, "_end": end})]
    return Workflow(name=forced_name(flow), edges=edges)
