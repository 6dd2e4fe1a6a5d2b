"""One attempt at a piece of journaled work: a node's visit, an item, or a tool that has a `ctx`.

It gives each call its entry in the journal, replays those that have finished, and stores the
others' results before the work sees them.
"""

from __future__ import annotations

import asyncio
import inspect
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import cached_property
from typing import Any, NoReturn, TypeVar

from flowc.errors import ApprovalDenied, FlowError, InvalidUpdate, ReplayError
from flowc.kernel.calls import Call, refuse_confusion
from flowc.kernel.conductor import Conductor, hush
from flowc.kernel.entries import Entries
from flowc.kernel.journal import Entry
from flowc.kernel.raised import dump_error, load_error, masked_error
from flowc.kernel.repeats import note_what_to_repeat
from flowc.kernel.second_tries import SecondTries, inner_id
from flowc.kernel.session import Session
from flowc.kernel.surroundings import caller_digest
from flowc.kernel.tasks import Task, is_cancellation, task_owner
from flowc.requests import Paused

T = TypeVar("T")
Work = Callable[[Call], Awaitable[Any]]
#: How much longer than before a replayed call waits for the node to cancel it, in seconds.
_CANCEL_MARGIN = 2.0
#: A call that takes longer, in seconds, may lose a race against one of the node's timers.
_NOTICEABLE = 0.02


class Scope(Entries):
    # Most scopes are of work that makes no call, so all else is made on first use.
    _conducted = _closed = False
    second_tries: SecondTries | None = None

    def __init__(self, session: Session, id: str, retrying: bool) -> None:
        super().__init__(session, id, retrying)
        self.loop, self._owner = asyncio.get_running_loop(), asyncio.current_task()
        if self.matching:
            self.second_tries = SecondTries(self)

    @cached_property
    def _conductor(self) -> Conductor:
        self._conducted, self._began = True, self.loop.time()
        self._calls: list[Call] = []
        self._unstarted: dict[Call, Coroutine[Any, Any, Any]] = {}
        #: By stem: how many calls were made, and the last number that a new one was given.
        self._made: dict[str, int] = {}
        self._numbers: dict[str, int] = {}
        self._latest: dict[object, Call] = {}  # by stem, and by stem and place
        self._requests: dict[tuple[int, ...], list[str]] = {}  # by their calls' ranks
        return Conductor(self, self._owner)

    def spawn(self, coroutine: Any, create: Callable[[], Task]) -> Task:
        task = self._conductor.branches.spawn(coroutine, create)
        if self._conductor.stopped:
            hush(task)
        return task

    # Calls

    def prepare(self, call: Call, work: Work) -> Coroutine[Any, Any, Any]:
        """Places the call now, in the order of the code, and not when its task starts."""
        _ = self._conductor
        if self.is_on_loop():
            self._place(call)
        self._unstarted[call] = coroutine = self._perform(call, work)
        return coroutine

    async def stored(self) -> None:
        """Returns once the journal is durable. If the store fails, the whole run stops."""
        if save := self.session.save:
            try:
                await save()
            except asyncio.CancelledError:
                self.session.was_save_cut = True
                raise
            except Exception as error:
                self.session.fault = error
        if self.session.fault:
            self._conductor.stop()
            raise Paused(())

    def is_on_loop(self) -> bool:
        try:
            return asyncio.get_running_loop() is self.loop
        except RuntimeError:  # a sync function is making the call, to return it
            return False

    def _place(self, call: Call, *, in_root: bool = False) -> None:
        branches, stem = self._conductor.branches, call.stem
        branch = call.branch = branches.root if in_root else branches.current()
        spot = (stem, branch.path, branch.last_call)
        equal, twin = self._latest.get(stem), self._latest.get(spot)
        for other in (equal, twin):
            if other and other.branch is not branch:
                refuse_confusion(call, other, same_place=other is twin)
        call.place = (branch.path, branch.last_call, twin.place[2] + 1 if twin else 0)
        call.made, call.since, branch.has_called = branches.tick(), self.order, True
        if branch.parent and (call.kind == "turn" or not call.summary):
            call.about = caller_digest()
        call.cleans_up = isinstance(sys.exception(), asyncio.CancelledError)
        self._latest[stem] = self._latest[spot] = call
        self._calls.append(call)
        if call.summary or call.kind == "turn":  # a call without arguments tells no branch apart
            branch.last_call = stem
        if self.matching:
            self._made[stem] = occurrence = self._made.get(stem, 0) + 1
            if key := self.matching.exact(call, occurrence):
                self.assign(call, key)
        if not (call.key or (self.matching and self.matching.may_match(call))):
            self._number(call)

    def _number(self, call: Call) -> None:
        number, taken = (
            self._numbers.get(call.stem, 0) + 1,
            self.session.journal.scopes.get(self.id),
        )
        while taken and f"{call.stem}-{number}" in taken:
            number += 1
        self._numbers[call.stem], call.key = number, f"{call.stem}-{number}"

    async def _perform(self, call: Call, work: Work, *, in_root: bool = False) -> Any:
        self._unstarted.pop(call, None)
        if not self.is_on_loop():  # a sync function awaits it on an event loop of its own
            moved = self._perform(call, work, in_root=True)
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(moved, self.loop))
        conductor = self._conductor
        if self._closed:
            raise asyncio.CancelledError
        if conductor.stopped or self.session.fault:
            raise Paused(())  # if a pause was swallowed, this call rests on a missing answer
        if not call.made:
            self._place(call, in_root=in_root)
        branch = conductor.branches.current()
        branch.has_called, rank = True, branch.next_rank()
        try:
            entry = await self._finished_entry(call) if self.matching else None
            if self.second_tries:
                self.second_tries.take_over(call)
            if entry:
                value = self._replayed(call, entry)
            else:
                value = await self._made_anew(call, work, rank)
            if self.session.codec.classes.include_secrets:
                self.session.secrets.collect(value)
            return call.check(value) if call.check else value
        except (Exception, asyncio.CancelledError) as error:
            is_cancelled = not isinstance(error, Exception)
            if is_cancelled and (
                not call.key or (call.replayed and "cancelled" not in self.entry(call))
            ):
                raise  # it had not got to its entry, which says what it did before
            call.error = error
            if is_cancelled and not (conductor.stopped or self._closed):
                self._requests.pop(rank, None)  # the node no longer waits for the reply
                self._note_cancelled(call)
            if call.kind == "tool":
                self.second_tries = self.second_tries or SecondTries(self)
                self.second_tries.note_failure(self, call)
            raise
        finally:
            call.ended = conductor.branches.tick()
            if self.matching:
                self.to_replay.discard(call)

    def _note_cancelled(self, call: Call) -> None:
        """The node has given the call up, as `wait_for` does, and must do so again on a replay."""
        if "cancelled" not in self.entry(call):
            self.note(call, cancelled=round(self.loop.time() - self._began, 1))

    async def _finished_entry(self, call: Call) -> Entry | None:
        """The entry to replay or, once the call is free to be made anew, None."""
        conductor = self._conductor
        if not call.key:
            await conductor.wait(conductor.unmatched, call)
        if not call.key:
            self._number(call)
        entry = self.entry(call)
        if "cancelled" in entry:
            call.replayed = True
            await conductor.wait(conductor.hanging, call, 1.5 * entry["cancelled"] + _CANCEL_MARGIN)
            self.session.journal.drop(self.id_of(call), "cancelled")
        call.replayed = "value" in entry or "error" in entry
        if call.replayed:
            await conductor.wait_to_replay(call, entry)
            return entry
        if (task := asyncio.current_task()) and task.cancelling():
            await asyncio.sleep(0)  # lets in a cancellation that a replay has put off
        has_no_effect = call.kind == "once" or (call.kind == "ask" and entry)
        is_early = self.awaits_calls or self.to_replay or conductor.held  # it overtakes none
        if is_early and not has_no_effect and not self.session.rehearsal:
            await conductor.wait(conductor.held, call)
        return None

    def _replayed(self, call: Call, entry: Entry) -> Any:
        session = self.session
        if "value" in entry:
            return session.stored_result(self.id_of(call), entry)
        raise load_error(entry["error"], session.codec)

    async def _made_anew(self, call: Call, work: Work, rank: tuple[int, ...]) -> Any:
        conductor, session = self._conductor, self.session
        branch = conductor.branches.current()
        before, outside = branch.state, task_owner.set(None)
        conductor.branches.move(branch, "calling")
        try:
            if session.rehearsal and not any(
                map(session.rehearsal.reaches, (self.id_of(call), inner_id(self, call)))
            ):
                raise Paused(())
            return await self._journaled(call, work)
        except Paused as pause:
            if conductor.stopped:
                raise
            self._requests[rank] = pause.ids
            if "at" not in self.entry(call):
                self.note(call)
        finally:
            conductor.branches.move(branch, before)
            task_owner.reset(outside)
        await conductor.wait(conductor.parked, call)

    async def _journaled(self, call: Call, work: Work) -> Any:
        session, began = self.session, self.loop.time()

        def took() -> Entry:
            seconds = self.loop.time() - began
            return {"took": round(seconds, 2)} if seconds > _NOTICEABLE else {}

        try:
            value = await work(call)
            result = session.result_to_store(value)
            if "unusable" in result:
                if call.kind == "tool":
                    self.note(call, returned=result)
                session.stored_result(self.id_of(call), result, is_final=call.kind == "tool")
            elif result.pop("simplified", False):  # the node gets what a replay would give it
                value = session.stored_result(self.id_of(call), result)
        except Exception as error:
            if mismatch := _mismatch_in(error):  # no caller may catch it and go on
                self._conductor.stop(mismatch)
                raise Paused(()) from None
            # Its text may quote a secret of `deps`, which is never stored.
            stored = session.secrets.redact_within(dump_error(error, session.codec), afresh=True)
            self.note(call, "rerun", error=stored, **took())
            await self.stored()
            raise
        # A value that the code did not ask for before must not stand in the way of a rollback.
        if call.kind == "once" and self.awaits_calls:
            self.note(call, **result, loose=True)
        else:
            self.note(call, "rerun", "returned", "thread", "loose", **result, **took())
        if session.save or session.fault:
            await self.stored()
        return value

    # The work itself

    async def run(self, body: Awaitable[T]) -> T:
        """Awaits the work of this scope. Raises `Paused` if any part of it waits for a reply."""
        owner: list[Any] = [self]
        outside, failure = task_owner.set(owner), None
        try:
            if self.matching and self.session.was_save_cut:
                await self._store_before(body)
            result = await body
        except BaseException as error:
            failure = error
        finally:
            task_owner.reset(outside)
        try:
            if self._conducted or self.matching:
                failure = await self._conclude(failure)
        finally:
            self._closed = True
            owner.clear()
        if failure is not None:
            raise _denial_in(failure) or failure
        return result

    async def _store_before(self, body: Awaitable[Any]) -> None:
        """A result that replays may be one whose call was cancelled on its way to the store."""
        try:
            await self.stored()
        except BaseException:
            if inspect.iscoroutine(body):
                body.close()
            raise

    def blame(self, error: InvalidUpdate) -> None:
        """Names the calls whose results may be what does not fit, as a retry will replay them."""
        calls = self._calls if self._conducted else ()
        ids = [self.id_of(c) for c in calls if c.kind == "tool" and "value" in self.entry(c)]
        if ids:
            error.add_note(
                f"after the call {', '.join(ids[-3:])}; if its result is at fault, make it again "
                "with rerun=[CALL_ID] (--rerun CALL_ID)"
            )

    async def _conclude(self, failure: BaseException | None) -> BaseException | None:
        """What the work raises in the end, given what its body raised."""
        conductor = self._conductor
        if conductor.cancelled_root and self._owner:
            self._owner.uncancel()
        is_final = failure and (
            is_cancellation(failure) or isinstance(failure, KeyboardInterrupt | SystemExit)
        )
        if isinstance(failure, GeneratorExit):
            return failure
        if conductor.stopped and not is_final:
            failure = None  # it may be an effect of the unwinding. If not, it will come again.
        elif isinstance(failure, Paused):
            self._requests[()], failure = failure.ids, None
        try:
            if not is_final:
                await conductor.wait_to_end(failed=failure is not None)
        except asyncio.CancelledError as cancellation:
            failure = cancellation
        for call in self._calls:
            if call.error:  # asyncio logs it, if nothing awaited its task
                masked_error(call.error, self.session.secrets)
        await self._close(keeping_idle_tasks=failure is None and not conductor.stopped)
        if failure is None and (conductor.mismatch or self._requests or self.session.fault):
            ids = (id for _, ids in sorted(self._requests.items()) for id in ids)
            return conductor.mismatch or Paused(ids)
        note_what_to_repeat(self, [call for call in self._calls if call.key], failure)
        if isinstance(failure, InvalidUpdate):
            self.blame(failure)
        if any(map(_is_unstarted, self._unstarted.values())) and (
            failure is None or "coroutine" in str(failure).lower()
        ):
            _never_awaited(self._unstarted.values(), failure)
        return failure

    async def _close(self, *, keeping_idle_tasks: bool) -> None:
        """No call outlives the work, and none begins after it."""
        conductor = self._conductor
        conductor.close()
        others = [branch for branch in conductor.branches.live.values() if branch.parent]
        in_calls = [branch.task for branch in others if branch.task and branch.state != "free"]
        for branch in others:
            if branch.task and (branch.state != "free" or not keeping_idle_tasks):
                _ = conductor.idleness.can_call(branch) and branch.task.cancel()
        self._closed = True
        if in_calls:  # each may have a thread to account for
            await asyncio.wait(in_calls)


def _mismatch_in(error: Exception) -> ReplayError | None:
    """A sub-flow gives its node's `ReplayError` as the cause of a `FlowError`."""
    cause = error.__cause__ if isinstance(error, FlowError) and error.result is None else error
    return cause if isinstance(cause, ReplayError) else None


def _is_unstarted(coroutine: Coroutine[Any, Any, Any]) -> bool:
    return inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED


def _never_awaited(
    calls: Iterable[Coroutine[Any, Any, Any]], failure: BaseException | None
) -> NoReturn:
    for call in calls:
        call.close()  # or Python would warn of it as well
    raise TypeError(
        "A ctx.call, ctx.ask or ctx.once never ran. Put `await` before it."
    ) from failure


def _denial_in(error: BaseException) -> BaseException | None:
    """The first denial in a TaskGroup's errors, if they are all denials."""
    if not isinstance(error, BaseExceptionGroup) or error.split(ApprovalDenied)[1]:
        return None
    return _denial_in(error.exceptions[0]) or error.exceptions[0]
