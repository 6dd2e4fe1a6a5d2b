"""What a flow's parts are called on Temporal."""

from __future__ import annotations

import re
from functools import lru_cache

from flowc.ir.graph import FlowGraph
from flowc.ir.shape import shape_of
from flowc.state.codec import digest
from flowc.stores.base import RunInfo

_OWN = "flowc.runner-"


@lru_cache(maxsize=64)
def shape_digest(graph: FlowGraph) -> str:
    return digest(shape_of(graph), 6)


def task_queue(graph: FlowGraph) -> str:
    """Has the flow's shape in it, so that a worker never gets the runs of another shape."""
    return f"flowc-{graph.name[:40]}-{shape_digest(graph)}"


def runners_queue(graph: FlowGraph, workflow_id: str) -> str:
    """For a runner's own worker, so that no other runs the nodes without its executor and deps."""
    return f"{_OWN}{shape_digest(graph)}-{workflow_id}"


def is_runners_queue(name: str) -> bool:
    return name.startswith(_OWN)


def type_name(name: str) -> str:
    """A workflow's or an activity's name: the flow's or the node's, unless Temporal reserves it."""
    return f"flowc.{name}" if name.startswith("__temporal") else name


def workflow_id(info: RunInfo) -> str:
    """A run's own id if flowc made that up. A chosen one may be in use in another store too."""
    if re.fullmatch(r"run_[0-9a-f]{20}", info.run_id):
        return info.run_id
    return f"{info.run_id[:60]}@{digest([info.flow, info.run_id, round(info.created, 6)])}"
