"""Makes the ADK nodes of one workflow, and then the flow from those and the workflow's edges."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from google.adk.apps import App
from google.adk.workflow import START, Workflow
from pydantic import BaseModel

from flowc.engine import Deployment, FlowGraph, Node, Route, Wiring
from flowc_adk.compile.exits import Leads, read_targets, read_to
from flowc_adk.compile.names import app_name, forced_name
from flowc_adk.runtime.claims import ClaimSession
from flowc_adk.runtime.drawing import Drawing, DrawnFlow, miswired
from flowc_adk.runtime.forms import AdmitReplies
from flowc_adk.runtime.nodes import (
    End,
    FlowNode,
    Merge,
    Pause,
    Sibling,
    SingleNode,
    Stepper,
    Worker,
)
from flowc_adk.runtime.program import Program
from flowc_adk.runtime.schemas import json_schema
from flowc_adk.runtime.sealed_messages import SealSecrets
from flowc_adk.runtime.start import Start, program_of


class Nodes:
    """Takes the arguments of a `Flow`. Its first node starts."""

    def __init__(self, name: str, state: type[BaseModel], **options: Any) -> None:
        self._arguments = {"name": name, "state": state, **options}
        #: Each of the flow's nodes as ADK has it, and its arguments.
        self._declared: list[tuple[FlowNode, dict[str, Any]]] = []
        self._start: Start | None = None

    def node(self, name: str, action: Any = None, **options: Any) -> SingleNode:
        """A node that has its superstep to itself.

        It takes the options of `Flow.node` and, with `route=`, those of `Flow.route`. Its edges
        say where it leads, unless `to` or `targets` do. `adk_name` replaces a reserved name.
        """
        node = SingleNode.named(name, options.pop("adk_name", None))
        self._declared.append((node, {"name": name, "action": action, **options}))
        return node

    def sibling(self, name: str, action: Any = None, **options: Any) -> Sibling:
        """The same for a node that runs beside others. A merge node commits its writes."""
        node = Sibling.named(name, options.pop("adk_name", None))
        self._declared.append((node, {"name": name, "action": action, **options}))
        return node

    def start(self, name: str) -> Start:
        self._start = Start(name=name)
        return self._start

    def pause(self, name: str) -> Pause:
        return Pause(name=name)

    def merge(self, name: str) -> Merge:
        return Merge(name=name)

    def stepper(self, name: str) -> Stepper:
        return Stepper(name=name)

    def end(self, name: str) -> End:
        return End(name=name)

    @property
    def input_schema(self) -> dict[str, Any]:
        return json_schema(self._fields.schema.input_model, "validation")

    @property
    def output_schema(self) -> dict[str, Any]:
        return json_schema(self._fields.schema.output_model, "serialization")

    def connect(self, workflow: Workflow) -> Workflow:
        """Reads the flow from the workflow's edges, for `flow_of`."""
        drawing = Drawing(workflow)
        nodes = [_node(drawing.leads(node), **arguments) for node, arguments in self._declared]
        flow = DrawnFlow(nodes=nodes, description=workflow.description, **self._arguments)
        flow.attach(drawing)
        for node, _ in self._declared:
            node.describe(flow)
        for drawn in drawing.nodes:
            if isinstance(drawn, Worker):
                drawn.flow = flow
        return workflow

    def deploy(self, workflow: Workflow, wiring: Wiring | None = None, **options: Any) -> Workflow:
        """`connect`, for the workflow that is run. It takes a runner's options, but for `store`."""
        flow = flow_of(self.connect(workflow))
        flow.attach(flow.drawing, wiring)
        if self._start:
            self._start.program = Program(Deployment(flow, wiring, **options), flow.drawing)
        return workflow

    @cached_property
    def _fields(self) -> FlowGraph:
        return FlowGraph(nodes=(), **self._arguments)


def _node(
    leads: Leads,
    *,
    name: str,
    route: Callable[[Any], Any] | None = None,
    to: Sequence[str] | None = None,
    targets: Mapping[Any, str] | Sequence[str] | None = None,
    **options: Any,
) -> Node:
    if route is None:
        if (to := read_to(leads) if to is None else to) is not None:
            return Node(name, to=to, **options)
    elif targets := targets or read_targets(leads, options.get("on_exhausted")):
        keys = options.keys() & {"many", "max_loops", "loop", "on_exhausted"}
        picking = Route(route, targets, **{key: options.pop(key) for key in keys})
        return Node(name, route=picking, **options)
    raise miswired(f"its edges do not say where {name} leads")


def flow_of(workflow: Workflow) -> DrawnFlow:
    """The flow that a generated workflow runs."""
    for node in workflow.graph.nodes if workflow.graph else ():
        if isinstance(node, Worker) and isinstance(node.flow, DrawnFlow):
            return node.flow
    raise miswired(f"the workflow {workflow.name} has none of its nodes")


def app_of(workflow: Workflow) -> App:
    """The workflow, with the plugins that see a message before ADK stores it."""
    program = program_of(workflow)
    plugins = [ClaimSession(program.graph), AdmitReplies(), SealSecrets(program)]
    # Unchecked, as a flow may have a name that only ADK's commands refuse.
    return App.model_construct(
        name=app_name(program.graph.name), root_agent=workflow, plugins=plugins
    )


def forcing_workflow(flow: FlowGraph, **options: Any) -> Workflow:
    """Resumes a run that began before its flow changed, if the run still fits.

    It leaves every superstep to the stepper, so it can take a run up at any point.
    """
    start, step = Start(name="_start"), Stepper(name="_step")
    workflow = Workflow(name=forced_name(flow), edges=[(START, start, step), step.looping()])
    deployment = Deployment(flow, flow.wiring if isinstance(flow, DrawnFlow) else None, **options)
    start.program = Program(deployment, Drawing(workflow), forces=True)
    return workflow
