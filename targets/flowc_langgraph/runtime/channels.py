"""The graph's channels. Only the log is stored, and the state's fields are views of it.

So a checkpoint holds what changed, in flowc's exact encoding, while streams, `get_state` and the
output show ordinary values.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, Self

from langgraph.channels import BaseChannel, EphemeralValue, LastValue, UntrackedValue
from langgraph.errors import EmptyChannelError

from flowc.engine import StoreError
from flowc_langgraph.runtime import compat
from flowc_langgraph.runtime.batches import Batch, compacted
from flowc_langgraph.runtime.invocation import Invocation
from flowc_langgraph.runtime.program import Program
from flowc_langgraph.runtime.state_view import StateView
from flowc_langgraph.runtime.writes import NodeInput

#: LangGraph's own bound on the steps between two snapshots of a delta channel.
_SNAPSHOT_EVERY = 5000


class _Viewed(BaseChannel[Any, Any, Any]):
    """A channel that takes part in the view of its checkpoint."""

    _invocation: Invocation | None = None

    def from_checkpoint(self, checkpoint: Any) -> Self:
        channel: Self = super().from_checkpoint(checkpoint)  # type: ignore[safe-super]
        invocation = channel._invocation = compat.shared_by_first_channel()
        channel._tell(invocation.view)
        return channel

    def update(self, values: Sequence[Any]) -> bool:
        is_changed = super().update(values)  # type: ignore[safe-super]
        if is_changed and self._invocation:
            self._tell(self._invocation.view)
        return is_changed

    def _tell(self, view: StateView) -> None:
        """Gives the view this channel's value."""


class InputChannel(_Viewed, EphemeralValue[Any]):
    """The input as it was given."""

    def _tell(self, view: StateView) -> None:
        if self.is_available():
            view.has_input, view.input = True, self.get()


class StartChannel(InputChannel):
    """Stands in for LangGraph's own, to see an input before it is stored."""

    def update(self, values: Sequence[Any]) -> bool:
        if values and self._invocation:
            self._invocation.admit(values[0])
        return super().update(values)


class SizeChannel(_Viewed, LastValue[int]):
    """How many records the log must have. Each checkpoint holds this itself, so a gap shows."""

    def update(self, values: Sequence[int]) -> bool:
        return super().update([max(values)] if values else ())

    def _tell(self, view: StateView) -> None:
        view.size = self.get() if self.is_available() else 0


class IdsChannel(_Viewed, LastValue[Any]):
    """How the messages are numbered."""

    def update(self, values: Sequence[Any]) -> bool:
        return super().update(values[-1:])

    def _tell(self, view: StateView) -> None:
        view.transcripts.load(self.get() if self.is_available() else {})


class InvocationChannel(UntrackedValue[Any]):
    """Each node's input. It carries the `Invocation`, a new one for each checkpoint loaded."""

    def __init__(self, program: Program) -> None:
        super().__init__(Any)
        self.program = program

    def from_checkpoint(self, checkpoint: Any) -> Self:
        channel = type(self)(self.program)
        channel.value = Invocation(self.program)
        compat.share_with_next_channels(channel.value)
        return channel

    def get(self) -> NodeInput:
        invocation: Invocation = super().get()
        return invocation.node_input()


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

    def update(self, values: Sequence[Any]) -> bool:
        if values and self._view and not self._view.run:
            self._view.has_recovered = True
        return super().update(values)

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


class FieldChannel(UntrackedValue[Any]):
    """One output. A write is only for the `updates` stream, and is not stored."""

    def __init__(self, typ: Any, name: str, view: StateView | None = None) -> None:
        super().__init__(typ)
        self._name, self._view = name, view

    def from_checkpoint(self, checkpoint: Any) -> Self:
        return type(self)(self.typ, self._name, compat.shared_by_first_channel().view)

    def copy(self) -> Self:
        return self

    def update(self, values: Sequence[Any]) -> bool:
        """Siblings' writes change nothing until they merge."""
        return bool(values and self._view and self._view.has_news)

    def is_available(self) -> bool:
        return True

    def get(self) -> Any:
        if self._view is None or self._name not in self._view.values():
            raise EmptyChannelError
        return self._view.field(self._name)


class WholeStateChannel(FieldChannel):
    """All the outputs at once, for a flow whose outputs cannot each have a channel."""

    def __init__(self, typ: Any, names: Collection[str], view: StateView | None = None) -> None:
        super().__init__(typ, "", view)
        self._names = names

    def from_checkpoint(self, checkpoint: Any) -> Self:
        return type(self)(self.typ, self._names, compat.shared_by_first_channel().view)

    def get(self) -> Any:
        if self._view is None:
            raise EmptyChannelError
        return self._view.fields(self._names)
