"""A call as a node's scope knows it, and how it stands to the scope's other calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from flowc.errors import UsageError
from flowc.kernel.branches import Branch

#: A `turn` is a model call of `LLM`, `Agent` or `generate`, and a `model` is any other.
Kind = Literal["tool", "model", "turn", "once", "ask"]


@dataclass(slots=True, eq=False)
class Call:
    kind: Kind
    #: Its callee, and the digest of its arguments. Equal calls share it.
    stem: str
    #: Its arguments in short, to show how a later call differs from it.
    summary: str = ""
    #: Gives what sets it apart beyond its stem: its function, and the values of its secrets.
    identity: Callable[[], object] | None = None
    #: Reads its result. If that raises and so fails the node, the call is made again.
    check: Callable[[Any], Any] | None = None
    #: Set once it is known which entry of the journal is its own.
    key: str = ""
    branch: Branch = None  # type: ignore[assignment]
    #: Its branch's path, the stem of that branch's last call, and how many had both before.
    place: tuple[str, str, int] = ("", "", 0)
    #: Digests of its caller's variables, in a branch, if its own arguments do not identify it.
    about: str = ""
    #: `Entries.order` when it was made.
    since: int = 0
    #: When it was made, and when it ended, by `Branches.tick`.
    made: int = 0
    ended: int = 0
    #: How it ended, if not with a value that the node could use. It may have been cancelled.
    error: BaseException | None = None
    replayed: bool = False
    #: An earlier, equal call whose result it may take over: see `SecondTries`.
    holder: Call | None = None
    #: Whether it was made while its branch was being cancelled, as in a `finally`.
    cleans_up: bool = False
    #: The position of the message that its result is for, if that is drafted: see `drafts`.
    answers: int | None = None

    @property
    def callee(self) -> str:
        return self.stem.rpartition("-")[0]


def preceding(calls: Iterable[Call]) -> Callable[[Call], bool]:
    """Tells whether a call had ended before any of these was made, in a way that code could see.

    What happens in a parallel branch cannot be seen, so timing makes no difference.
    """
    latest: dict[Branch, int] = {}
    for call in calls:
        for branch, moment in call.branch.lineage(call.made):
            latest[branch] = max(moment, latest.get(branch, 0))
    return lambda call: any(0 < call.ended < latest.get(b, 0) for b, _ in call.branch.lineage(0))


def following(calls: Iterable[Call]) -> Callable[[Call], bool]:
    """Tells whether a call was made after any of these had ended: the inverse of `preceding`."""
    earliest: dict[Branch, int] = {}
    for call in calls:
        for branch, _ in call.branch.lineage(0):
            earliest[branch] = min(call.ended, earliest.get(branch, call.ended))
    return lambda call: any(earliest.get(b, at) < at for b, at in call.branch.lineage(call.made))


def refuse_confusion(call: Call, other: Call, *, same_place: bool) -> None:
    """Refuses calls from two branches that a replay could match only by their timing."""
    if same_place:
        raise UsageError(
            f"Parallel branches make equal calls of {call.callee!r} that a replay could not tell "
            "apart, as they were started from a thread or a callback, or as a bare asyncio.Task. "
            "Start them with gather, a TaskGroup or create_task, or pass an argument that differs."
        )
    if call.identity and other.identity and call.identity() != other.identity():
        raise UsageError(
            f"Parallel branches make calls of {call.callee!r} that a replay could not tell "
            "apart: they differ only in their function or in a secret. Give each tool its "
            "own name=, or pass an argument that differs."
        )
