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
#: By how the type of a node's or a tool's event ends.
STATUSES: dict[str, ExecutionStatus] = {
    "paused": "paused",
    "finished": "succeeded",
    "failed": "failed",
    "canceled": "canceled",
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
            if not (event.id and (node := self.node_id(event.path))):
                return None
            items = [int(index) for index in re.findall(r"\[(\d+)\]", event.path)]
            self.all[event.id] = Execution(event.id, node, items, event.time)
            return self.all[event.id]
        if not (execution := self.all.get(event.id or "")):
            return None
        if event.type == "progress":
            match event.data:
                case {"inputs": dict(inputs)}:
                    execution.inputs = inputs
                    return execution
        if not (status := STATUSES.get(event.type.removeprefix("node."))):
            return None
        execution.status, execution.error = status, event.error
        execution.ended = None if execution.status == "paused" else event.time
        if event.type == "node.finished":
            execution.outputs, execution.branch = self.outcome(event.public_data or event.data)
        return execution

    def node_id(self, path: str) -> str | None:
        """What the node at an event's path is called, or None to leave it out."""
        node = node_at(self._graph, path)
        return node.id if node else None

    def outcome(self, finished: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
        """The outputs and the branch, from the data of a `node.finished` event."""
        (record,) = finished["writes"][0]["canvas_nodes"]
        return plain(record["outputs"]), record.get("branch")
