"""What all the runs of one built workflow share."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from google.adk.workflow import Workflow

from flowc.engine import Deployment, Record, Run, dumps, shape_of
from flowc_adk.runtime.edges import Edges
from flowc_adk.runtime.history import History, LogWriter
from flowc_adk.runtime.invocation import Invocation


class Program:
    edges: Edges

    def __init__(self, deployment: Deployment) -> None:
        self.graph, self.deployment = deployment.graph, deployment
        #: Whether it takes up runs that began under another shape, or on other edges.
        self.forces = False
        #: Runs that a flowc runner has opened itself, by ADK's invocation id.
        self.handed_over: dict[str, Invocation] = {}

    def read_edges(self, workflow: Workflow) -> None:
        """They are drawn after the nodes are made."""
        if not hasattr(self, "edges"):
            self.edges = Edges(workflow.graph.edges if workflow.graph else ())

    def invocation(self, run: Run, stored: History, unstored: Sequence[Record]) -> Invocation:
        heading = {"shape": self._shape, "wiring": self.edges.digest}
        writer = LogWriter(stored, heading, run.session.options.sealer)
        invocation = Invocation(run, self.edges, writer, unstored)
        if tag := stored.heading.get("tag"):
            invocation.tag = tag
        return invocation

    @cached_property
    def _shape(self) -> str:
        return dumps(shape_of(self.graph))
