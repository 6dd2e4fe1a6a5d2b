"""Follows a run's events in the canvas's own terms: one `Execution` each time a node runs."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from flowc.canvas.document import CanvasNode
from flowc.canvas.importer import canvas_of
from flowc.events import Event
from flowc.ir.graph import FlowGraph
from flowc.state.codec import plain

ExecutionStatus = Literal["running", "paused", "succeeded", "failed", "canceled"]
_STATUSES: dict[str, ExecutionStatus] = {
    "node.paused": "paused",
    "node.finished": "succeeded",
    "node.failed": "failed",
    "node.canceled": "canceled",
}


@dataclass(slots=True)
class Execution:
    """Plain JSON data, with keys masked. Times are in seconds since the epoch."""

    #: The visit's id: unique in the run, and the same when a resumed run repeats the visit.
    id: str
    #: The canvas's own id for the node.
    node: str
    #: The item's index in each loop around the node, from the outermost.
    items: list[int]
    started: float
    ended: float | None = None
    status: ExecutionStatus = "running"
    inputs: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Any] | None = None
    branch: str | None = None
    error: str | None = None


def node_at(graph: FlowGraph, path: str) -> CanvasNode | None:
    """The node that an IR name, or the `path` of an event, a request or an error, stands for.

    None for a node that flowc added, or for one in a flow that a tool node called.
    """
    names, node = canvas_of(graph).by_name, None
    for step in path.split("/"):
        outer, node = node, names.get(step.partition("[")[0])
        if node is None or (outer and node.parent is not outer):
            return None
    return node


class Executions:
    """A listener for one run. Calling it returns the execution that the event changed, if any."""

    def __init__(self, graph: FlowGraph) -> None:
        self._graph = graph
        #: By id, in the order that they started.
        self.all: dict[str, Execution] = {}

    def __call__(self, event: Event) -> Execution | None:
        if event.type == "node.started":
            if not (event.id and (node := node_at(self._graph, event.path))):
                return None
            items = [int(index) for index in re.findall(r"\[(\d+)\]", event.path)]
            self.all[event.id] = Execution(event.id, node.id, items, event.time)
            return self.all[event.id]
        if not (execution := self.all.get(event.id or "")):
            return None
        if event.type == "progress" and isinstance(event.data, dict) and "inputs" in event.data:
            execution.inputs = event.data["inputs"]
            return execution
        if event.type not in _STATUSES:
            return None
        execution.status, execution.error = _STATUSES[event.type], event.error
        execution.ended = None if execution.status == "paused" else event.time
        if event.type == "node.finished":
            (record,) = event.data["writes"][0]["canvas_nodes"]
            execution.outputs, execution.branch = plain(record["outputs"]), record.get("branch")
        return execution
