"""A node's writes and its input, in the form that LangGraph's streams and traces have for them."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, Self

from langgraph.types import Overwrite

from flowc.engine import Outcome, Reset, Schema, Values, thaw


class NodeInput(dict[str, Any]):
    """The state, as streams and traces show it. It is empty if nobody watches."""

    __slots__ = ("is_watched", "outputs", "owner")
    is_watched: bool
    #: What the node works with, and the names of the fields that a caller's stream may show.
    owner: Any
    outputs: Any

    @classmethod
    def of(cls, owner: Any, schema: Schema, state: Values | None, outputs: Container[str]) -> Self:
        fields = schema.model.model_fields if state else {}
        made = cls({k: v for k, v in state.items() if not fields[k].exclude} if state else ())
        made.owner, made.outputs, made.is_watched = owner, outputs, state is not None
        return made

    def __copy__(self) -> Self:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return dict, (dict(self),)


def own_writes(outcome: Outcome, schema: Schema) -> Values:
    """What a node has written to the outputs. A `Reset` is LangGraph's `Overwrite`."""
    writes: Values = {}
    for _, update in outcome.updates:
        for name, write in update.items():
            if (field := schema.outputs.get(name)) is None:
                continue
            kind, before = field.kind, writes.get(name)
            if type(write) is Reset:
                value = thaw(write.value)
                writes[name] = value if kind in ("replace", "last") else Overwrite(value)
            elif kind in ("replace", "last", "by"):
                writes[name] = thaw(write)
            elif type(before) is Overwrite:
                writes[name] = Overwrite(_added(kind, before.value, write))
            else:
                writes[name] = _added(kind, before, write)
    return writes


def _added(kind: str, before: Any, parts: list[Any]) -> Any:
    """A Map's items each make a write of their own."""
    if kind != "sum":
        before = before or []
        before += thaw(parts)
        return before
    for part in parts:
        before = part if before is None else before + part
    return before
