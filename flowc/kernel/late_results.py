"""Where the result of a sync tool that has outlived its caller is kept: see `late.py`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from flowc.state.codec import Json

#: How a thread ended: with what the tool `returned` and its line of the `ledger`, or with nothing.
Ending = dict[str, Json]
#: How long a stopped node waits for its threads, where nothing could store their results later.
LINGER = 5.0


class LateResults:
    """Keeps late results in this process. A subclass also keeps them where others can read them."""

    #: Starts the names that it gives to threads, so that it can tell which it knows of.
    kind = "process"

    def __init__(self, *, after_halt: float = 0.0, after_cancel: float = 0.0) -> None:
        #: How long a node waits for its threads once it has paused or failed, or is cancelled.
        self.after_halt, self.after_cancel = after_halt, after_cancel

    def expect(self, name: str) -> Callable[[Ending], None]:
        """Notes that a thread runs. The thread calls the returned function as it ends."""
        return lambda ending: None

    async def look_up(self, name: str) -> Ending | Literal["running", "unknown"]:
        """What has become of a thread in another process."""
        return "unknown"
