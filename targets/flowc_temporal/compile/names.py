"""What a flow's parts are called on Temporal."""

from __future__ import annotations

from functools import lru_cache

from flowc.engine import FlowGraph, RunInfo, digest, shape_of

_OWN = "flowc.runner-"
#: The most of a run's id, or of a path, that goes into the id of a workflow.
LONGEST_ID = 100


@lru_cache(maxsize=64)
def shape_digest(graph: FlowGraph) -> str:
    return digest(shape_of(graph), 6)


def task_queue(graph: FlowGraph) -> str:
    """Has the flow's shape in it, so that a worker never gets the runs of another shape."""
    return f"flowc-{graph.name[:40]}-{shape_digest(graph)}"


def runners_queues(graph: FlowGraph) -> str:
    """How the queue of a runner's own worker starts. Others lack its executor and its deps."""
    return f"{_OWN}{shape_digest(graph)}-"


def is_runners_queue(name: str) -> bool:
    return name.startswith(_OWN)


def type_name(name: str) -> str:
    """A workflow's or an activity's name: the flow's or the node's, unless Temporal reserves it."""
    return f"flowc.{name}" if name.startswith("__temporal") else name


def is_listed(key: str) -> bool:
    """Whether it is a `run_key`. A plain client's run has a slash and an execution's id last."""
    return "@" in key.rpartition("/")[2]


def run_key(info: RunInfo) -> str:
    """Tells a run from others with its id, which other stores may hold."""
    return f"{info.run_id[:LONGEST_ID]}@{digest([info.flow, info.run_id, info.created])}"
