"""The graph's channels. Only the log is stored, and the state's fields are views of it.

So a checkpoint holds what changed, in flowc's exact encoding, while streams, `get_state` and the
output show ordinary values.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

from langgraph.channels import DeltaChannel, EphemeralValue, LastValue, UntrackedValue
from langgraph.errors import EmptyChannelError

from flowc.engine import UsageError
from flowc_langgraph.runtime.batches import Batch, History, pack
from flowc_langgraph.runtime.invocation import Invocation

#: LangGraph's own bound on the steps between two snapshots of a delta channel.
_SNAPSHOT_EVERY = 5000
# LangGraph loads a checkpoint by making each channel anew, in order, without a pause. `Current`
# comes first, and leaves its invocation here for the others.
_loading = threading.local()


class Input(EphemeralValue[Any]):
    """The input as it was given. Its schema is the state's."""

    @property
    def ValueType(self) -> Any:
        return dict  # drawing the graph makes an empty one


class Current(UntrackedValue[Invocation]):
    """Gives nodes the `Invocation`, a new one each time that a checkpoint is loaded."""

    def __init__(self, make: Callable[[], Invocation]) -> None:
        super().__init__(Invocation)
        self._make = make

    def from_checkpoint(self, checkpoint: Any) -> Self:
        channel = type(self)(self._make)
        channel.update([invocation := self._make()])
        _loading.invocation = weakref.ref(invocation)
        return channel


class Log(DeltaChannel[list[Batch]]):
    """The batches of records that nodes have returned."""

    def __init__(self, reducer: Any = None, typ: Any = list, **_: Any) -> None:
        super().__init__(_extend, typ, snapshot_frequency=_SNAPSHOT_EVERY)

    def from_checkpoint(self, checkpoint: Any) -> Self:
        channel = super().from_checkpoint(checkpoint)
        _loading.invocation().batches = lambda: channel.value
        return channel

    def get(self) -> list[Batch]:
        """The log at its shortest, as a snapshot stores it."""
        history = History.of(self.value)
        return [pack(history.size - 1, [history.record()])] if history.size else []


def _extend(batches: list[Batch], writes: Sequence[Batch]) -> list[Batch]:
    batches += writes
    return batches


class View(UntrackedValue[Any]):
    """One field of the state. A write only announces a change, and is not stored."""

    def __init__(self, typ: Any, name: str, invocation: Invocation | None = None) -> None:
        super().__init__(typ)
        self._name, self._invocation = name, invocation

    def from_checkpoint(self, checkpoint: Any) -> Self:
        return type(self)(self.typ, self._name, _loading.invocation())

    def copy(self) -> Self:
        return self

    def update(self, values: Sequence[Any]) -> bool:
        if values and not (self._invocation and self._invocation.run):
            raise UsageError(
                "A flow's state cannot be updated from outside. "
                'Edit it at a gate, with the reply {"approve": true, "edit": {...}}.'
            )
        return bool(values)

    def is_available(self) -> bool:
        return True

    def get(self) -> Any:
        values = self._invocation.values() if self._invocation else {}
        if self._name not in values:
            raise EmptyChannelError
        return _own(values[self._name])


class Whole(LastValue[Any]):
    """All the fields at once, if it has a type, and otherwise nothing. Its writes are stored.

    LangGraph reads the output after a write to it. A last step that is recovered from its stored
    writes has none to a `View`, so it has one to this.
    """

    def __init__(self, typ: Any, invocation: Invocation | None = None) -> None:
        super().__init__(typ)
        self._invocation = invocation

    def from_checkpoint(self, checkpoint: Any) -> Self:
        return type(self)(self.typ, _loading.invocation())

    def update(self, values: Sequence[Any]) -> bool:
        return bool(values)

    def is_available(self) -> bool:
        return True

    def get(self) -> Any:
        if self.typ is None or self._invocation is None:
            raise EmptyChannelError
        return {name: _own(value) for name, value in self._invocation.values().items()}


def _own(value: Any) -> Any:
    """The invocation's lists grow in place, so each reader gets its own."""
    return value.copy() if type(value) is list else value
