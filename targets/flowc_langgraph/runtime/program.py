"""What all the calls of one built graph share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from flowc.engine import Deployment, FlowGraph, KeptLoop
from flowc_langgraph.compile.analysis import RESERVED, Layout
from flowc_langgraph.runtime.messages import message_fields


class Program:
    #: The compiled subgraph of a sub-flow.
    subgraph_of: Callable[[FlowGraph], Any]

    def __init__(self, deployment: Deployment) -> None:
        self.deployment, self.graph, self.sealer = deployment, deployment.graph, deployment.sealer
        self.layout = Layout(self.graph)
        #: For `graph.invoke`, which calls nodes from plain threads: see `Invocation.loop`.
        self.loop = KeptLoop()
        self.outputs = self.graph.schema.outputs
        #: A field that cannot have a channel of its name is shown with the others, in one.
        self.is_shown_whole = not self.outputs or not RESERVED.isdisjoint(self.outputs)
        self.message_fields = message_fields(self.graph)
