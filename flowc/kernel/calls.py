"""A call as a node's scope knows it, and which of a failed attempt's calls are made again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from flowc.kernel.branches import Branch
from flowc.kernel.raised import chain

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
    #: When it was made, and when it ended, by `Branches.tick`.
    made: int = 0
    ended: int = 0
    #: How it ended, if not with a value that the node could use. It may have been cancelled.
    error: BaseException | None = None
    replayed: bool = False
    #: An earlier, equal call whose result it may take over: see `Scope.unseen_result`.
    holder: Call | None = None
    #: Whether it was made while its branch was being cancelled, as in a `finally`.
    cleans_up: bool = False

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


def failed_with(failure: BaseException, calls: Sequence[Call], acted: Iterable[Call]) -> list[Call]:
    """The calls that any later attempt makes again: those that brought the work down.

    An error that the node caught and went on from is not among them. It replays.
    """
    links = set(map(id, chain(failure)))
    failed = [call for call in calls if call.error is not None]
    escaped = [call for call in failed if id(call.error) in links]
    # A failure inside an `except` block has the caught error behind it, without being its doing.
    acted_on, overtaken = preceding(acted), preceding(escaped)
    is_cut_off = not isinstance(failure, Exception)
    causes = {
        call
        for call in escaped
        if not (overtaken(call) and acted_on(call)) and (_was_cancelled(call) or not is_cut_off)
    }
    has_failed_call = not all(map(_was_cancelled, causes))
    went_on = preceding(call for call in calls if not call.cleans_up)
    return [
        call
        for call in failed
        if call in causes or ((has_failed_call or _was_cancelled(call)) and not went_on(call))
    ]


def to_retry(calls: Sequence[Call], acted: Iterable[Call]) -> list[Call]:
    """The failed calls and model calls that a retry makes again: those that no tool rests on.

    If one of the others ended differently, the node could repeat a tool in other words.
    """
    tools = [call for call in calls if call.kind == "tool" and not call.cleans_up]
    models = [call for call in calls if call.kind in ("model", "turn")]
    acted_on = set(filter(preceding(tools), (call for call in models if call.error is None)))
    rested_on = preceding([*acted, *acted_on])
    doubtful = dict.fromkeys([*models, *(call for call in calls if call.error is not None)])
    return [call for call in doubtful if call not in acted_on and not rested_on(call)]


def _was_cancelled(call: Call) -> bool:
    return not isinstance(call.error, Exception)
