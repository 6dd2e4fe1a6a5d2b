"""What a flow and its nodes are called in ADK."""

from __future__ import annotations

from collections.abc import Container

from flowc.engine import FlowGraph

#: ADK's entry node, and its fall-back route, which a route named after a node would become.
RESERVED = ("__START__", "__DEFAULT__")
FORCED = "__forced"


def unused(name: str, *taken: Container[str]) -> str:
    while any(name in names for names in taken):
        name += "_"
    return name


def node_name(graph: FlowGraph, name: str) -> str:
    return unused(name, RESERVED, graph.nodes) if name in RESERVED else name


def workflow_name(graph: FlowGraph) -> str:
    """A workflow is the author of its events, and ADK takes those of "user" for messages."""
    return unused(graph.name, ["user"])


def forced_name(graph: FlowGraph) -> str:
    """Under another name, a workflow has no stored routes for ADK to replay."""
    return workflow_name(graph) + FORCED


def app_name(flow: str) -> str:
    return f"{flow}_agent"
