"""The graph's channels. Only the log is stored, and the state's fields are views of it.

So a checkpoint holds what changed, in flowc's exact encoding, while streams, `get_state` and the
output show ordinary values.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

from langgraph.channels import EphemeralValue, LastValue, UntrackedValue
from langgraph.errors import EmptyChannelError

from flowc.engine import StoreError
from flowc_langgraph.runtime import compat
from flowc_langgraph.runtime.batches import Batch, compacted
from flowc_langgraph.runtime.invocation import Invocation
from flowc_langgraph.runtime.state_view import StateView, no_outside_updates

#: LangGraph's own bound on the steps between two snapshots of a delta channel.
_SNAPSHOT_EVERY = 5000


class InputChannel(EphemeralValue[Any]):
    """The input as it was given. Its schema is the state's."""

    _invocation: Invocation | None = None

    @property
    def ValueType(self) -> Any:
        return dict  # drawing the graph makes an empty one

    def from_checkpoint(self, checkpoint: Any) -> Self:
        channel = super().from_checkpoint(checkpoint)
        invocation = channel._invocation = compat.shared_by_first_channel()
        invocation.view.has_input |= channel.is_available()
        return channel


class StartChannel(InputChannel):
    """Stands in for LangGraph's own, to see an input before it is stored."""

    def update(self, values: Sequence[Any]) -> bool:
        if values and self._invocation:
            self._invocation.admit(values[0])
        return super().update(values)


class InvocationChannel(UntrackedValue[Invocation]):
    """Gives nodes the `Invocation`, a new one each time that a checkpoint is loaded."""

    def __init__(self, make: Callable[[], Invocation]) -> None:
        super().__init__(Invocation)
        self._make = make

    def from_checkpoint(self, checkpoint: Any) -> Self:
        channel = type(self)(self._make)
        channel.update([invocation := self._make()])
        compat.share_with_next_channels(invocation)
        return channel


class LogChannel(compat.DeltaChannel[list[Batch]]):
    """The batches of records that nodes have returned."""

    _view: StateView | None = None

    def __init__(self, reducer: Any = None, typ: Any = list, **_: Any) -> None:
        super().__init__(_extend, typ, snapshot_frequency=_SNAPSHOT_EVERY)

    def from_checkpoint(self, checkpoint: Any) -> Self:
        channel = super().from_checkpoint(checkpoint)
        view = channel._view = compat.shared_by_first_channel().view
        view.batches = lambda: channel.value
        return channel

    def get(self) -> list[Batch]:
        """The log at its shortest, as a snapshot stores it."""
        try:
            if self._view and len(self.value) > 1:
                return [compacted(self._view.log(), self._view.sealer)]
        except StoreError:  # whoever needs the log is told, and nothing of it is lost
            pass
        return list(self.value)


def _extend(batches: list[Batch], writes: Sequence[Batch]) -> list[Batch]:
    batches += writes
    return batches


class SizeChannel(LastValue[int]):
    """How many records the log must have. Each checkpoint holds this itself, so a gap shows."""

    _view: StateView | None = None

    def from_checkpoint(self, checkpoint: Any) -> Self:
        channel = super().from_checkpoint(checkpoint)
        view = channel._view = compat.shared_by_first_channel().view
        view.size = channel.get() if channel.is_available() else 0
        return channel

    def update(self, values: Sequence[int]) -> bool:
        if values and self._view:
            self._view.size = max(values)
        return super().update([max(values)] if values else ())


class FieldChannel(UntrackedValue[Any]):
    """One field of the state. A write only announces a change, and is not stored."""

    def __init__(self, typ: Any, name: str, view: StateView | None = None) -> None:
        super().__init__(typ)
        self._name, self._view = name, view

    def from_checkpoint(self, checkpoint: Any) -> Self:
        return type(self)(self.typ, self._name, compat.shared_by_first_channel().view)

    def copy(self) -> Self:
        return self

    def update(self, values: Sequence[Any]) -> bool:
        if values and not (self._view and self._view.run):
            raise no_outside_updates()
        return bool(values)

    def is_available(self) -> bool:
        return True

    def get(self) -> Any:
        values = self._view.values() if self._view else {}
        if self._name not in values:
            raise EmptyChannelError
        return _own(values[self._name])


class WholeStateChannel(LastValue[Any]):
    """All the fields at once, if it has a type, and otherwise nothing. Its writes are stored.

    LangGraph reads the output after a write to it. A last step that is recovered from its stored
    writes has none to a `FieldChannel`, so it has one to this.
    """

    def __init__(self, typ: Any, view: StateView | None = None) -> None:
        super().__init__(typ)
        self._view = view

    def from_checkpoint(self, checkpoint: Any) -> Self:
        return type(self)(self.typ, compat.shared_by_first_channel().view)

    def update(self, values: Sequence[Any]) -> bool:
        return bool(values)

    def is_available(self) -> bool:
        return True

    def get(self) -> Any:
        if self.typ is None or self._view is None:
            raise EmptyChannelError
        return {name: _own(value) for name, value in self._view.values().items()}


def _own(value: Any) -> Any:
    """The view's lists grow in place, so each reader gets its own."""
    return value.copy() if type(value) is list else value
