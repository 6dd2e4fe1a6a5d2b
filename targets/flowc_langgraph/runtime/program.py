"""What all the calls of one built graph share."""

from __future__ import annotations

from flowc.engine import Deployment, KeptLoop
from flowc_langgraph.compile.analysis import RESERVED, Layout


class Program:
    def __init__(self, deployment: Deployment) -> None:
        self.deployment, self.graph, self.sealer = deployment, deployment.graph, deployment.sealer
        self.layout = Layout(self.graph)
        #: For `graph.invoke`, which calls nodes from plain threads: see `Invocation.loop`.
        self.loop = KeptLoop()
        fields = self.graph.schema.fields
        #: A field that cannot have a channel of its name is shown with the others, in one.
        self.is_shown_whole = not fields or not RESERVED.isdisjoint(fields)
