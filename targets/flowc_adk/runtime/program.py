"""What all the runs of one built workflow share."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from flowc.engine import Deployment, Record, Run, dumps, shape_of
from flowc_adk.runtime.drawing import Drawing
from flowc_adk.runtime.history import HIDDEN_KEY, History, LogWriter
from flowc_adk.runtime.invocation import Invocation


class Program:
    def __init__(self, deployment: Deployment, drawing: Drawing, *, forces: bool = False) -> None:
        self.graph, self.deployment, self.drawing = deployment.graph, deployment, drawing
        #: Whether it takes up runs that began under another shape, or on other edges.
        self.forces = forces
        #: Runs that a flowc runner has opened itself, by ADK's invocation id.
        self.handed_over: dict[str, Invocation] = {}

    def invocation(self, run: Run, stored: History, unstored: Sequence[Record]) -> Invocation:
        heading = {"shape": self._shape, "wiring": self.drawing.digest}
        writer = LogWriter(stored, heading, run.session.options.sealer)
        if self.graph.schema.outputs.keys() != self.graph.schema.fields.keys():
            writer.key = HIDDEN_KEY
        invocation = Invocation(run, self.drawing, writer, unstored)
        if tag := stored.heading.get("tag"):
            invocation.tag = tag
        return invocation

    @cached_property
    def _shape(self) -> str:
        return dumps(shape_of(self.graph))
