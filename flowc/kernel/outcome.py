"""How a node's visit ended, before anything has merged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from flowc.errors import ApprovalDenied, FlowError
from flowc.ir.graph import Node
from flowc.requests import Paused
from flowc.state.codec import Codec, Json
from flowc.state.merge import Reset
from flowc.state.schema import Schema, Update
from flowc.state.state import Changes

#: What stops a run short of its end.
Halt = Paused | FlowError | ApprovalDenied
HALTS = (Paused, FlowError, ApprovalDenied)


@dataclass(slots=True)
class Outcome:
    node: Node
    updates: Sequence[tuple[str, Update]] = ()
    targets: Sequence[str] = ()
    halt: Halt | None = None
    #: What its route returned.
    picked: object = None
    #: Set if the node ran alone, and merged its writes to show them to its route.
    merged: Changes | None = None

    def dump(self, codec: Codec) -> Json:
        """A finished visit, for the journal."""
        writes = [
            [
                [k, type(v) is Reset, codec.encode(v.value if type(v) is Reset else v)]
                for k, v in update.items()
            ]
            for _, update in self.updates
        ]
        return {"writes": writes, "to": list(self.targets)}

    @classmethod
    def load(cls, node: Node, stored: Json, codec: Codec, schema: Schema) -> Outcome:
        def write(reset: bool, data: Json) -> object:
            value = schema.codec.freeze(codec.decode(data))
            return Reset(value) if reset else value

        updates = [
            (node.name, {name: write(*rest) for name, *rest in update if name in schema.fields})
            for update in stored["writes"]
        ]
        return cls(node, updates, stored["to"] if node.route else node.to)


def first_halt(halts: Sequence[BaseException]) -> BaseException:
    """Of siblings or items in order: the first failure, or else all the pauses as one."""
    failure = next((halt for halt in halts if not isinstance(halt, Paused)), None)
    return failure or Paused(id for halt in halts if isinstance(halt, Paused) for id in halt.ids)
