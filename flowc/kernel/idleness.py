"""Tells whether a node's branches can still get anywhere while some of its calls wait.

A node pauses, or is found not to repeat its calls, only once no branch is on its way to another
call. A branch that sleeps or reads from a socket is on its way. One that waits for a lock, or for
another branch, may never move until the waiting calls do.
"""

from __future__ import annotations

import asyncio
import dis
import gc
import math
from collections.abc import Collection, Iterator
from enum import Enum, auto
from functools import lru_cache
from types import CodeType, FrameType, MethodType
from typing import Any

from flowc.kernel.branches import UNPLACED, Branch, Branches, owns
from flowc.kernel.tasks import Suspension, suspension
from flowc.state.reachable import reachable

#: The most that a pause waits, in all, for branches that are busy outside any call, in seconds.
BUSY_LIMIT = 60.0


class Activity(Enum):
    #: It sleeps, or waits for a thread or for I/O.
    BUSY = auto()
    #: It has come round to the same wait again, as a heartbeat does.
    LOOPS = auto()
    #: It waits for a lock or a semaphore.
    LOCKED = auto()
    #: It waits for an event, a queue or a future that another branch may be the one to set.
    UNSURE = auto()
    #: It waits for its own branches, or cannot make a call, or nothing waits for it.
    IDLE = auto()


#: How long after the last call a branch may still move, in seconds: before a pause, and before a
#: failure. In the second case a locked branch is not waited for, as its calls are not missed.
_PATIENCE = {
    Activity.BUSY: (math.inf, math.inf),
    Activity.LOOPS: (5.0, 5.0),
    Activity.LOCKED: (1.0, 0.0),
    Activity.UNSURE: (1.0, 5.0),
    Activity.IDLE: (0.0, 0.0),
}
_JOINING = ("asyncio.tasks", "asyncio.taskgroups")
_AS_COMPLETED = ("asyncio.tasks", "_wait_for_one")
_LOCKING = ("asyncio.locks", "asyncio.queues")


class Idleness:
    def __init__(self, branches: Branches, scope_id: int) -> None:
        self._branches, self._scope_id = branches, scope_id
        self._can_call: dict[Branch, bool] = {}
        self._waits: dict[Branch, dict[Any, Any]] = {}
        self._looping: set[Branch] = set()
        #: The paths of the branches that were locked at the last look.
        self.locked: list[str] = []

    def is_idle(self, quiet: float, busy: float, awaited: Collection[str] | None) -> bool:
        """Whether no branch is to be waited for any longer.

        `quiet` is the time since the last call, and `busy` the time waited in all. Unless the node
        is only pausing, `awaited` holds the paths of the branches whose calls have yet to come.
        """
        branches, self.locked = self._branches, []
        parents: set[Branch] | None = None
        for branch in filter(self.can_call, branches.free):
            assert branch.task is not None
            if parents is None:
                callers = filter(self.can_call, branches.live.values())
                parents = {
                    up for each in callers if each.parent for up, _ in each.parent.lineage(0)
                }
            activity = self._activity(branch, suspension(branch.task), branch in parents)
            if activity is Activity.LOCKED:
                self.locked.append(branch.path)
                if any(owns(path, [branch.path]) and path != branch.path for path in awaited or ()):
                    activity = Activity.UNSURE  # the branch that waits for it has calls to come
            elif activity in (Activity.BUSY, Activity.LOOPS) and owns(branch.path, awaited or ()):
                return False
            if quiet < _PATIENCE[activity][awaited is not None] and busy < BUSY_LIMIT:
                return False
        return True

    def is_on_its_way(self, path: str) -> bool:
        """Whether the branch at `path`, or the one that will start it, needs only time to go on."""
        while path not in self._branches.by_path:
            path = path.rpartition("/")[0]
        branch = self._branches.by_path[path]
        if branch.task is None or branch.state != "free":
            return False
        activity = self._activity(branch, suspension(branch.task), branch.has_children)
        return activity in (Activity.BUSY, Activity.LOOPS) or self.timeout(branch) < math.inf

    def timeout(self, branch: Branch) -> float:
        """The shortest timeout that the node's own code has put around the branch, in seconds."""
        place, shortest = branch.task and suspension(branch.task), math.inf
        for frame, coroutine in zip(place.frames, place.coroutines, strict=True) if place else ():
            module, function = _names(frame)
            if (module, function) == ("flowc.kernel.scope", "run"):  # the node's code begins here
                shortest = math.inf
            elif module == "asyncio.tasks":
                shortest = min(shortest, frame.f_locals.get("timeout") or math.inf)
            elif not module.startswith("flowc."):
                shortest = min([shortest, *_entered_timeouts(coroutine)])
        return shortest

    def can_call(self, branch: Branch) -> bool:
        """False for a task that has no way to the node's `ctx`, such as a client's own."""
        if branch.has_called or branch.parent is None or branch.task is None:
            return True
        if branch not in self._can_call:
            held = (v for frame in suspension(branch.task).frames for v in frame.f_locals.values())
            self._can_call[branch] = any(
                id(found) == self._scope_id for value in held for found in reachable(value, 7, 300)
            )
        return self._can_call[branch]

    def waits_for_signal(self, branch: Branch) -> bool:
        """Whether it waits for a lock, an event or a queue."""
        return branch.task is not None and _is_signal(suspension(branch.task))

    def _activity(self, branch: Branch, place: Suspension, has_branches: bool) -> Activity:
        if not place.frames or (place.future and place.future.done()):  # it is about to go on
            return Activity.BUSY
        module, function = _names(place.frames[-1])
        in_anyio = _is_in_anyio(place)
        if function.startswith("acquire") and (module in _LOCKING or in_anyio) and not has_branches:
            return Activity.LOCKED
        is_joining = place.future is not None and place.future in self._branches.live
        if is_joining or _AS_COMPLETED in map(_names, place.frames[-2:]):
            return Activity.IDLE
        if _is_signal(place) or (function == "to_thread" and self._is_called_back()):
            return Activity.UNSURE
        joins = (module in _JOINING and function != "sleep") or (in_anyio and _leaves_group(place))
        if has_branches and (joins or type(place.future) not in (asyncio.Future, type(None))):
            return Activity.IDLE
        if (has_branches or (len(place.frames) == 1 and _is_bare(place))) and not (
            in_anyio or module.startswith("asyncio")
        ):
            return Activity.UNSURE
        if _only_beats(place) or self._has_looped(branch, place):
            if branch.parent and branch.parent.state == "waiting":
                return Activity.IDLE
            return Activity.BUSY if branch.has_called else Activity.LOOPS
        return Activity.BUSY

    def _is_called_back(self) -> bool:
        """Whether a call waits that was made from a thread, which then waits for it in turn."""
        live = self._branches.live.values() if f"/{UNPLACED}" in self._branches.by_path else ()
        return any(branch.state == "waiting" and UNPLACED in branch.path for branch in live)

    def _has_looped(self, branch: Branch, place: Suspension) -> bool:
        line = tuple((frame.f_code, frame.f_lasti) for frame in place.frames)
        if self._waits.setdefault(branch, {}).setdefault(line, place.future) is not place.future:
            self._looping.add(branch)
        return branch in self._looping


def _entered_timeouts(coroutine: Any) -> Iterator[float]:
    """An `async with` keeps its `__aexit__` on the stack, which only the collector can show."""
    for held in gc.get_referents(coroutine):
        entered = held.__self__ if type(held) is MethodType else None
        if isinstance(entered, asyncio.Timeout) and (when := entered.when()):
            yield when - asyncio.get_running_loop().time()


def _is_bare(place: Suspension) -> bool:
    """Whether it waits for a future that nothing is seen to work on, as a thread would be."""
    return type(place.future) is asyncio.Future and "_chain_future" not in repr(place.future)


def _only_beats(place: Suspension) -> bool:
    """Whether it is a loop around one sleep, and awaits nothing else."""
    if len(place.frames) != 2 or _names(place.frames[1]) != ("asyncio.tasks", "sleep"):
        return False
    return _loops_around_one_await(place.frames[0].f_code)


@lru_cache(maxsize=256)
def _loops_around_one_await(code: CodeType) -> bool:
    steps = list(dis.get_instructions(code))
    awaits = [step.offset for step in steps if step.opname == "GET_AWAITABLE"]
    jumps = (s for s in steps if "BACKWARD" in s.opname and "INTERRUPT" not in s.opname)
    return len(awaits) == 1 and any(jump.argval < awaits[0] < jump.offset for jump in jumps)


def _leaves_group(place: Suspension) -> bool:
    return any(_names(frame)[1] == "__aexit__" for frame in place.frames[-3:])


def _names(frame: FrameType) -> tuple[str, str]:
    return str(frame.f_globals.get("__name__")), frame.f_code.co_name


def _is_in_anyio(place: Suspension) -> bool:
    return any(_names(frame)[0].startswith("anyio") for frame in place.frames[-2:])


def _is_signal(place: Suspension) -> bool:
    # anyio waits for its sockets with asyncio's events.
    return (
        bool(place.frames) and _names(place.frames[-1])[0] in _LOCKING and not _is_in_anyio(place)
    )
