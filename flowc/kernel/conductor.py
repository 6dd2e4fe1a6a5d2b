"""Decides when the calls of one scope go on, where that depends on its other branches.

- Finished calls replay in the order in which they first finished, and not before the calls and
  timers that came in between, so races end as they did.
- A new call is held until the node has repeated all its finished ones. If it cannot, it fails.
- A call that needs a reply is parked until no branch can get further. Then the node pauses. Any
  sooner, a TaskGroup would cancel the other calls, or a `gather` pass the pause on as a value.
"""

from __future__ import annotations

import asyncio
import heapq
import math
import weakref
from collections.abc import Iterable
from contextlib import nullcontext
from time import monotonic
from typing import Any, NamedTuple

from flowc.errors import ReplayError
from flowc.kernel.branches import Branch, Branches
from flowc.kernel.calls import Call
from flowc.kernel.entries import Entries
from flowc.kernel.idleness import Idleness
from flowc.kernel.journal import Entry
from flowc.requests import Paused
from flowc.tools.functions import wake_up
from flowc.tools.retry import timeouts_held

Line = dict[Any, asyncio.Future[None]]
#: Turns of the event loop in which a result or an error gets from one branch to the next: before
#: the next result replays, and before anything is concluded from the branches standing still.
_REPLAY_TURNS, _STILL_TURNS = 4, 12
_POLL = 0.02
#: How much slower than before a replay may be and still end its races as it did, in seconds.
_SLACK = 1.0


class _Replay(NamedTuple):
    order: int
    made: int
    call: Call
    #: The one that awaits the call, which another may have made.
    branch: Branch
    #: How long the call took, and so when it would end if it were made again.
    took: float
    due: float


class Conductor:
    def __init__(self, scope: Entries, root: asyncio.Task[Any] | None) -> None:
        # Not a cycle, so that a finished scope is freed at once: a Map has one for each item.
        self._scope: Entries = weakref.proxy(scope)
        self.branches = Branches(root, self._note_change)
        self.idleness = Idleness(self.branches, id(scope))
        #: Calls that wait: for their entry to be chosen, to be allowed to run, for a reply, and
        #: to be cancelled by the node as they were before.
        self.unmatched: Line = {}
        self.held: Line = {}
        self.parked: Line = {}
        self.hanging: Line = {}
        self._replaying: Line = {}
        self._replay_order: list[_Replay] = []
        #: Until when a held call waits for the node's own timeout to strike, as it may have before.
        self._timeouts_due: float | None = None
        #: The scope itself waits here once its body is over, under whether that has failed.
        self._ending: Line = {}
        self._changes = 0
        self._task: asyncio.Task[None] | None = None
        self._change: asyncio.Future[None] | None = None
        #: Once set, every call raises `Paused`, to unwind the node.
        self.stopped = self._is_closed = False
        self.mismatch: ReplayError | None = None
        #: Whether the node's own task had to be cancelled to unwind it.
        self.cancelled_root = False

    @property
    def is_alone(self) -> bool:
        return len(self.branches.live) == 1

    async def wait(self, line: Line, who: Any, limit: float | None = None) -> None:
        """Waits in one of the lines, for `limit` seconds at most. Raises `Paused` once stopped."""
        loop, branch = asyncio.get_running_loop(), self.branches.current()
        before, line[who] = branch.state, (turn := loop.create_future())
        timer = None if limit is None else loop.call_later(limit, wake_up, turn)
        self.branches.move(branch, "waiting")
        try:
            if self.is_alone and line is not self.held:
                self.idleness.locked = []
                while not turn.done() and (self._act() or self._act_when_idle()):
                    pass
            elif self._task is None or self._task.done():
                self._task = asyncio.Task(self._conduct())  # not through the loop: it is no branch
            await turn
        finally:
            line.pop(who, None)
            self.branches.move(branch, before)
            if timer:
                timer.cancel()
        if self.stopped and line is not self._ending:
            raise Paused(())

    async def wait_to_replay(self, call: Call, entry: Entry) -> None:
        """A cancellation is put off until the branch next waits, as the result once came first."""
        if self.is_alone:
            return
        order, took = entry["at"][0] if "at" in entry else 0, entry.get("took", 0)
        heapq.heappush(
            self._replay_order,
            _Replay(order, call.made, call, self.branches.current(), took, monotonic() + took),
        )
        try:
            await self.wait(self._replaying, call)
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if self._is_closed or task is None:
                raise
            task.get_loop().call_soon(_cancel_if_still_due, task, task.cancelling())

    async def wait_to_end(self, *, failed: bool) -> None:
        """Lets calls in flight finish. Unless the node has failed, it may yet pause or mismatch."""
        if not (self.is_alone and (failed or not self._scope.awaits_calls)):
            await self.wait(self._ending, failed)

    def stop(self, mismatch: ReplayError | None = None) -> None:
        self.stopped, self.mismatch = True, self.mismatch or mismatch
        for line in (self.unmatched, self.held, self.parked, self.hanging, self._replaying):
            _release(line, list(line))
        root = self.branches.root
        for task in self.branches.live.keys() - {root.task}:
            if task:
                hush(task)
        if root.state == "free" and root.task and self.idleness.waits_for_signal(root):
            self.cancelled_root = root.task.cancel()  # no error of a branch would ever reach it

    def close(self) -> None:
        self._is_closed = True
        self.branches.changed = _ignore
        if self._task:
            self._task.cancel()

    def _note_change(self) -> None:
        self._changes += 1
        if self._change:
            wake_up(self._change)

    async def _conduct(self) -> None:
        quiet = busy = 0.0
        lines = (self.unmatched, self.held, self.parked, self.hanging, self._replaying)
        while self._ending or any(lines):
            is_still = await self._settle(_REPLAY_TURNS if self._replaying else _STILL_TURNS)
            if self._act():
                quiet, busy, self._timeouts_due = 0.0, 0.0, None
            elif not is_still or not (self._ending or any(lines)):
                continue
            elif self._replaying or self._awaits_timeout():
                await self._next_change(_POLL)
            elif self.branches.calling:
                quiet = 0.0
                await self._next_change(None)
            elif not self.idleness.is_idle(quiet, busy, self._branches_awaited()):
                with timeouts_held() if self.parked else nullcontext():
                    waited = await self._next_change(_POLL)
                quiet, busy = quiet + waited, busy + waited
            elif not self._act_when_idle():
                await self._next_change(None)

    def _branches_awaited(self) -> set[str] | None:
        matching = self._scope.matching
        if matching and (matching.required or self.unmatched):
            return matching.branches_awaited()
        return None

    async def _settle(self, turns: int) -> bool:
        """Lets the loop turn until nothing has changed for so many turns, or for a while."""
        still = 0
        for _ in range(8 * turns):
            changes = self._changes
            await asyncio.sleep(0)
            still = still + 1 if changes == self._changes else 0
            if still == turns:
                return True
        return False

    async def _next_change(self, limit: float | None) -> float:
        loop = asyncio.get_running_loop()
        started, self._change = loop.time(), loop.create_future()
        await asyncio.wait([self._change], timeout=limit)
        return loop.time() - started

    def _act(self) -> bool:
        """Lets something go on that need not wait for the other branches to stand still."""
        matching = self._scope.matching
        while self._replay_order:
            call = self._replay_order[0].call
            if call in self._replaying and self._would_overtake(self._replay_order[0]):
                break
            heapq.heappop(self._replay_order)
            if call in self._replaying:
                return _release(self._replaying, [call])
        if matching and not matching.required:
            new = [call for call in self.unmatched if not matching.may_match(call)]
            # A new call that overtook a replay would come after it on the next one.
            free = [] if self._replaying else list(self.held)
            if _release(self.unmatched, new) or _release(self.held, free):
                return True
        if self._ending and not self.branches.calling:
            is_waiting = self.unmatched or self.held or self.parked or self._scope.awaits_calls
            if True in self._ending or self.stopped or not is_waiting:
                return _release(self._ending, list(self._ending))
        return False

    def _would_overtake(self, replay: _Replay) -> bool:
        """Whether the result came only after a timeout or a call that is still to come."""
        matching, now = self._scope.matching, monotonic()
        if matching is None or now > replay.due + _SLACK:
            return False
        watchers = (
            parent.lineage(0) if (parent := replay.branch.parent) and now < replay.due else ()
        )
        if any(self.idleness.timeout(branch) < replay.took for branch, _ in watchers):
            return True
        awaited = matching.first_awaited(replay.order)
        return bool(awaited and self.idleness.is_on_its_way(awaited.path or ""))

    def _awaits_timeout(self) -> bool:
        """A replay is quicker, so it can get to a call that the node's timeout came before."""
        matching = self._scope.matching
        if not (matching and matching.required and matching.seconds and self.held):
            return False
        self._timeouts_due = self._timeouts_due or monotonic() + matching.seconds + _SLACK
        branches = (branch for call in self.held for branch, _ in call.branch.lineage(0))
        return monotonic() < self._timeouts_due and any(
            self.idleness.timeout(branch) < math.inf for branch in branches
        )

    def _act_when_idle(self) -> bool:
        """No branch can make another call. False if all there is to do is to wait for a timeout."""
        scope, matching, locked = self._scope, self._scope.matching, self.idleness.locked
        # The entries that follow a call to rerun cannot be come to before it has run.
        if _release(self.held, [call for call in self.held if "rerun" in scope.entry(call)]):
            return True
        try:
            if matching and self.hanging and not self._ending:
                # Such a branch goes on after its timeout, so no other may take its entries.
                return self._assign(matching.pairs_in_branch(self.unmatched))
            if matching and self.unmatched:
                pairs = matching.pairs(self.unmatched, locked, force=scope.session.is_forced)
                return self._assign(pairs) or _release(self.unmatched, list(self.unmatched))
            if matching and (missing := matching.missing(locked)):
                if self._cancel_again():
                    return True
                if not scope.session.is_forced:
                    raise matching.mismatch(missing, [c for c in self.held if not scope.entry(c)])
                scope.let_go(missing)
                return True
        except ReplayError as mismatch:
            self.stop(mismatch)
            return True
        if not _release(self.held, list(self.held)):
            self.stop()
        return True

    def _cancel_again(self) -> bool:
        """Cancels the waiting calls of branches that have lost a cancellation, as a failing
        TaskGroup does. The calls that are missing are then those of branches that did stop.
        """
        turns = [
            turn
            for call, turn in (self.held | self.parked).items()
            if any(up.task and up.task.cancelling() for up, _ in call.branch.lineage(0))
        ]
        return sum(turn.cancel() for turn in turns) > 0

    def _assign(self, pairs: list[tuple[Call, str]]) -> bool:
        for call, key in pairs:
            self._scope.assign(call, key)
        return _release(self.unmatched, [call for call, _ in pairs])


def hush(task: asyncio.Task[Any]) -> None:
    """Or asyncio would log the pause that unwinds it, if the node does not await the task."""
    task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())


def _ignore() -> None:
    pass


def _cancel_if_still_due(task: asyncio.Task[Any], count: int) -> None:
    if task.cancelling() >= count > 0 and not task.done():  # a timeout that is left takes it back
        task.uncancel()
        task.cancel()


def _release(line: Line, who: Iterable[Any]) -> bool:
    """Whether there was anyone to release."""
    turns = [line.pop(each) for each in who]
    for turn in turns:
        wake_up(turn)
    return bool(turns)
