"""The loop node: its body is a sub-flow that runs for one item after another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from flowc.actions.subflow import SubFlow
from flowc.canvas.document import CanvasNode
from flowc.canvas.nodes.base import Step, Values, bindings
from flowc.canvas.schemas import from_editor, type_of
from flowc.canvas.scope import Scope, enclosing
from flowc.canvas.settings import NodeError
from flowc.ir.graph import FlowGraph
from flowc.kernel.context import Context
from flowc.kernel.session import Pacer


def locals_of(loop: CanvasNode) -> str:
    return f"{loop.id}_locals"


@dataclass(frozen=True)
class Loop(Step):
    needs = (("loopFor",),)

    @classmethod
    def parts(cls, data: Values) -> Values:
        parts = super().parts(data)
        if data.get("loopFor"):
            parts["inputs"]["loopFor"] = data["loopFor"]
        parts["collect"].update(bindings(data, "loopOutputs"))
        return parts

    def children(self) -> Sequence[FlowGraph]:
        return [self._body.graph]

    async def work(self, inputs: Values, scope: Scope, ctx: Context) -> Values:
        collected: Values = {name: [] for name in self.node.parts["collect"]}
        pacer = Pacer()
        for index, item in self._items(inputs, scope):
            if pacer.due():
                await pacer.rest()
            given = {locals_of(self.node): {"item": scope.vault.conceal(item), "index": index}}
            inner = replace(scope, records=(), given=given, outer=scope)
            outputs, stop = await ctx.branch(str(index), partial(self._iterate, inner))
            for name, value in scope.vault.reveal(outputs).items():
                collected[name].append(value)
            if stop:
                break
        return collected

    def _items(self, inputs: Values, scope: Scope) -> Iterator[tuple[int, Any]]:
        items, limits = from_editor(inputs.get("loopFor"), {"type": "array"}), self.settings.limits
        if not isinstance(items, list):
            raise NodeError(f"loopFor must be of type array, not {type_of(items)}.")
        if len(items) > limits.loop_items:
            raise NodeError(
                f"It has {len(items):,} items, and the limit is {limits.loop_items:,}. "
                "Pass fewer, or raise Limits.loop_items."
            )
        for entry in enumerate(items):
            scope.iterations[0] += 1
            if scope.iterations[0] > limits.iterations:
                raise NodeError(
                    f"With the loops around and in it, it has run {limits.iterations:,} items. "
                    "Pass fewer, or raise Limits.iterations."
                )
            yield entry

    async def _iterate(self, scope: Scope, ctx: Context) -> list[Any]:
        """The item's outputs, and whether the loop stops after it."""
        token = enclosing.set(scope)
        try:
            records = (await self._body.run_item({}, None, ctx)).canvas_nodes
        finally:
            enclosing.reset(token)
        ran = {self.node.canvas.nodes[record["id"]].type for record in records}
        if "break" in ran or "continue" in ran:
            return [{}, "break" in ran]
        outputs = replace(scope, records=records).resolve(self.node.parts["collect"])
        return [scope.vault.conceal(outputs), False]

    @cached_property
    def _body(self) -> SubFlow:
        assert self.node.body_graph is not None
        return SubFlow(self.node.body_graph)
