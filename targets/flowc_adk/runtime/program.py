"""What all the runs of one built workflow share."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from flowc.ir.graph import FlowGraph
from flowc.ir.shape import shape_of
from flowc.kernel.session import Options
from flowc.state.codec import dumps

if TYPE_CHECKING:
    from flowc_adk.runtime.invocation import Invocation
    from flowc_adk.runtime.wiring import Wiring


@dataclass(eq=False)
class Program:
    graph: FlowGraph
    options: Options
    #: Read from the workflow's edges when it first runs.
    wiring: Wiring | None = None
    #: Runs that a flowc runner has begun or restored itself, by ADK's invocation id.
    handed_over: dict[str, Invocation] = field(default_factory=dict)

    @cached_property
    def shape(self) -> str:
        return dumps(shape_of(self.graph))

    @cached_property
    def can_stream(self) -> bool:
        return any(node.takes_context for node in self.graph.nodes.values())
