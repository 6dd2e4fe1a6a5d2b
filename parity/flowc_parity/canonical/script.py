"""A case is a flow and a script: things to do to it, each followed by what must come of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from flowc import Flow
from flowc.requests import Reply
from flowc_parity.canonical.expected import Expected, Refused

if TYPE_CHECKING:
    from flowc_parity.canonical.kit import Kit

#: What happens once a body reaches `kit.hang()`: `runner.cancel`, a cancelled task (as on Ctrl-C),
#: a reader who leaves the stream, or SIGKILL: after time to store what has finished, or without.
Stop = Literal["cancel", "interrupt", "disconnect", "kill", "kill at once"]


@dataclass(frozen=True)
class Run:
    """Starts a run. With `changed`, the flow is built again with `kit.changed` set."""

    input: Mapping[str, Any] | None = None
    _: KW_ONLY
    thread: str | None = None
    stream: bool = False
    stop: Stop | None = None
    changed: bool = False
    force: bool = False


class Resume:
    """Resumes the latest run. The replies follow its pending requests, and None skips one.

    `turn` takes the requests from an earlier turn's result, and `checkpoint` resumes from that
    result's checkpoint. With `changed`, the flow is built again with `kit.changed` set. `rerun`
    names a tool, whose first call is to be made again.
    """

    def __init__(
        self,
        *replies: Reply | None,
        by_id: Mapping[str, Reply] | None = None,
        turn: int = -1,
        checkpoint: bool = False,
        changed: bool = False,
        force: bool = False,
        rerun: str = "",
    ) -> None:
        self.rerun = rerun
        self.replies, self.by_id, self.turn = replies, dict(by_id or {}), turn
        self.checkpoint, self.changed, self.force = checkpoint, changed, force


class Cancel:
    """Cancels the latest run, which has stopped."""


@dataclass(frozen=True)
class Turn:
    action: Run | Resume | Cancel
    #: None after a kill, which leaves no result.
    outcome: Expected | Refused | None

    @property
    def kills(self) -> bool:
        return isinstance(self.action, Run) and self.action.stop in ("kill", "kill at once")

    @property
    def changed(self) -> bool:
        return not isinstance(self.action, Cancel) and self.action.changed


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    #: The part of the rules that it checks, such as "loops".
    group: str
    build: Callable[[Kit], Flow[Any]] = field(repr=False)
    turns: Sequence[Turn] = field(repr=False)
    #: Options for the runner.
    options: Mapping[str, Any] = field(repr=False)

    @property
    def resumes(self) -> bool:
        """Whether a run must outlast one turn."""
        return len(self.turns) > 1

    @property
    def pauses(self) -> bool:
        outcomes = [turn.outcome for turn in self.turns]
        return any(isinstance(each, Expected) and each.facts["pending"] for each in outcomes)

    @property
    def kills(self) -> bool:
        return any(turn.kills for turn in self.turns)


def case(
    *script: Run | Resume | Cancel | Expected | Refused, **options: Any
) -> Callable[[Callable[[Kit], Flow[Any]]], Case]:
    """Makes a case of a function that builds its flow. A script starts with `Run()` by default."""
    turns: list[Turn] = []
    for part in script:
        if isinstance(part, Run | Resume | Cancel):
            turns.append(Turn(part, None))
        else:
            turns.append(Turn(turns.pop().action if turns else Run(), part))

    def decorate(build: Callable[[Kit], Flow[Any]]) -> Case:
        return Case(build.__name__, build.__module__.rpartition(".")[2], build, turns, options)

    return decorate
