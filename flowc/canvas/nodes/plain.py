"""Nodes that only pass values on, and users' own types."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from flowc.canvas.document import CanvasNode
from flowc.canvas.masking import Vault
from flowc.canvas.nodes.base import Step, Values, objects
from flowc.canvas.scope import Scope
from flowc.canvas.settings import NodeError, Settings
from flowc.canvas.state import input_fields
from flowc.canvas.values import Named
from flowc.errors import FlowError
from flowc.ir.graph import Action, Mistake
from flowc.kernel.context import Context
from flowc.state.codec import plain
from flowc.tools.functions import arity, as_async


@dataclass(frozen=True)
class Marker(Step):
    """block-start, block-end, break and continue. The loop looks at which of them ran."""

    async def work(self, inputs: Values, scope: Scope, ctx: Context) -> Values:
        return inputs


@dataclass(frozen=True)
class Start(Marker):
    """Publishes the run's inputs, which the state's model has checked and concealed."""

    @classmethod
    def faults(cls, node: CanvasNode) -> Iterator[Mistake]:
        return iter(())

    async def run(self, state: Any, ctx: Context) -> Values:
        held = {name: getattr(state, field) for name, field in input_fields(type(state)).items()}
        return self.record({name: value for name, value in held.items() if value is not None})


@dataclass(frozen=True)
class End(Marker):
    def writes(self, outputs: Values, vault: Vault) -> Values:
        outputs = vault.conceal(outputs)
        return self.record(outputs) | {"canvas_outputs": outputs}


@dataclass(frozen=True)
class RequireEnd(Action):
    """The last node of a canvas whose paths might all stop short of an End."""

    ends: Sequence[str]

    async def run(self, state: Any, ctx: Context) -> None:
        if not any(record["id"] in self.ends for record in state.canvas_nodes):
            last = state.canvas_nodes[-1]["id"]
            message = f"The run reached no End node. It stopped at {last!r}: connect that to one."
            raise FlowError("node", ctx.node, message)


@dataclass(frozen=True)
class Variable(Step):
    @classmethod
    def parts(cls, data: Values) -> Values:
        rows = objects(data, "assign")
        if not all(isinstance(row.get("left"), str) and row["left"] for row in rows):
            raise NodeError(
                "Each assignment needs a name as its left. Another node's output cannot be changed."
            )
        assign = Named({row["left"]: row.get("right") for row in rows})
        return super().parts(data) | {"assign": assign}

    async def work(self, inputs: Values, scope: Scope, ctx: Context) -> Values:
        assign = self.node.parts["assign"]
        return scope.resolve(assign) if assign else inputs


def custom_types(settings: Settings) -> dict[str, Callable[..., Any]]:
    return {name.lower(): fn for name, fn in settings.nodes.items()}


@dataclass(frozen=True)
class Custom(Step):
    """A node of a type in `Settings.nodes`."""

    @classmethod
    def faults(cls, node: CanvasNode) -> Iterator[Mistake]:
        yield from super().faults(node)
        if arity(custom_types(node.canvas.settings)[node.type], 1, 3) is None:
            fix = "Register a function of (inputs) or (inputs, data, ctx)."
            yield Mistake("bad-signature", f"is a {node.type}, which cannot be called.", fix)

    async def work(self, inputs: Values, scope: Scope, ctx: Context) -> Values:
        fn, count = self._function
        # Constants belong to the graph, which other runs share.
        given = [copy.deepcopy(inputs)]
        outputs = await fn(*given, *([copy.deepcopy(self.node.data), ctx] if count == 3 else []))
        outputs = {} if outputs is None else plain(outputs)
        return outputs if isinstance(outputs, Mapping) else {"result": outputs}  # type: ignore[return-value]

    @cached_property
    def _function(self) -> tuple[Callable[..., Any], int | None]:
        fn = custom_types(self.settings)[self.node.type]
        return as_async(fn), arity(fn, 1, 3)
