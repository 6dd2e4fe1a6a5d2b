"""The rules by which writes to a field merge."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal


@dataclass(frozen=True, slots=True)
class Merge:
    """A field's merge rule, given as `Annotated[list[str], Merge.append]`."""

    kind: Literal["replace", "last", "append", "sum", "keyed", "by"]
    argument: Any = None

    #: The default: the value. Two writers in one superstep conflict.
    replace: ClassVar[Merge]
    #: The last write, in the order of node names.
    last: ClassVar[Merge]
    #: A list adds its elements; any other value is one element.
    append: ClassVar[Merge]
    #: Added to the current value; a list adds each element.
    sum: ClassVar[Merge]

    @staticmethod
    def keyed(by: str | Callable[[Any], Any]) -> Merge:
        """Like append, but an item replaces the one with its key, in that one's place."""
        return Merge("keyed", by)

    @staticmethod
    def by(fn: Callable[[Any, Any], Any]) -> Merge:
        """`fn(current, write)`."""
        return Merge("by", fn)

    def key_of(self, item: Any) -> Any:
        by = self.argument
        if not isinstance(by, str):
            return by(item)
        return item[by] if isinstance(item, Mapping) else getattr(item, by)

    def write_for(self, before: Any, after: Any) -> Any:
        """The write that takes a field from one value to another, and leaves room for siblings'."""
        if self.kind in ("replace", "last"):
            return after
        if self.kind == "sum":
            return after - before
        if self.kind != "by" and before is not None and after is not None:
            same = self.key_of if self.kind == "keyed" else lambda item: item
            if list(map(same, before)) == list(map(same, after[: len(before)])):
                replaced = [new for old, new in zip(before, after, strict=False) if new != old]
                return [*replaced, *after[len(before) :]]
        return Reset(after)

    def __repr__(self) -> str:
        if self.argument is None:
            return f"Merge.{self.kind}"
        shown = repr(self.argument) if isinstance(self.argument, str) else "..."
        return f"Merge.{self.kind}({shown})"


Merge.replace = Merge("replace")
Merge.last = Merge("last")
Merge.append = Merge("append")
Merge.sum = Merge("sum")


@dataclass(frozen=True, slots=True)
class Reset:
    """A write that sets a field outright, before the superstep's other writes merge on top."""

    value: Any
