"""What all the runs of one built workflow share."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from google.adk.workflow import Workflow

from flowc.engine import Deployment, dumps, shape_of
from flowc_adk.runtime.edges import Wiring

if TYPE_CHECKING:
    from flowc_adk.runtime.invocation import Invocation


class Program:
    wiring: Wiring

    def __init__(self, deployment: Deployment) -> None:
        self.graph, self.deployment = deployment.graph, deployment
        #: Whether it takes up runs that began under another shape, or on other edges.
        self.forces = False
        #: Runs that a flowc runner has begun or restored itself, by ADK's invocation id.
        self.handed_over: dict[str, Invocation] = {}

    def wire(self, workflow: Workflow) -> None:
        """Reads the edges, which are drawn after the nodes are made."""
        if not hasattr(self, "wiring"):
            self.wiring = Wiring(workflow.graph.edges if workflow.graph else ())

    @cached_property
    def shape(self) -> str:
        return dumps(shape_of(self.graph))
