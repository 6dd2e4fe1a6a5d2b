"""One attempt at a piece of journaled work: a node's visit, an item, or a tool that has a `ctx`.

It hands out call ids, replays finished calls, and makes sure that a pause or failure waits for
the calls that run beside it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NoReturn, TypeVar

from flowc.errors import ApprovalDenied, ReplayError, Unstorable, UsageError
from flowc.kernel.raised import chain, dump_error, load_error
from flowc.kernel.session import Session
from flowc.requests import Paused

T = TypeVar("T")
#: How long a pausing node waits for its other tasks to make a new call, or to repeat an old one.
BRANCH_GRACE, REPLAY_GRACE = 1.0, 5.0
_POLL = 0.002
#: Turns of the event loop that let a branch's failure reach the node ahead of a pause.
_TURNS = 12


def is_cancellation(error: BaseException) -> bool:
    """Whether this task was really cancelled. Code that just raises `CancelledError` has failed."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and bool(task and task.cancelling())


class Scope:
    __slots__ = (
        "_callers", "_closed", "_errors", "_occurrences", "_owner", "_parked", "_running",
        "_started", "_tasks", "_unclaimed", "_unwinding", "_waiting", "id", "session", "unawaited",
    )  # fmt: skip

    def __init__(self, session: Session, id: str, retrying: bool) -> None:
        self.session, self.id = session, id
        self._unclaimed: set[str] = set()
        if entries := session.journal.scopes.get(id):
            if retrying:
                session.journal.forget(id, lambda _, entry: "error" in entry or "model" in entry)
            self._unclaimed = {key for key, entry in entries.items() if "loose" not in entry}
        self._owner = asyncio.current_task()
        self._tasks: set[Any] = set()  # other tasks that have made calls
        self._occurrences: dict[str, int] = {}
        self._callers: dict[str, tuple[Any, Callable[[], object]]] = {}
        self._errors: dict[str, tuple[Exception, int]] = {}  # with how many calls had started
        self._waiting: dict[int, list[str]] = {}  # request ids, by their call's place in line
        self._parked: set[Any] = set()  # tasks whose call waits for a reply
        self._started = self._running = self.unawaited = 0
        self._closed = self._unwinding = False

    def next_id(self, stem: str) -> str:
        """The id for one more call with this callee and these arguments."""
        occurrence = self._occurrences[stem] = self._occurrences.get(stem, 0) + 1
        return self.claim(f"{stem}-{occurrence}")

    def tell_apart(self, id: str, identity: Callable[[], object]) -> None:
        """Refuses different calls with one key from parallel branches: timing would match them."""
        try:
            task = asyncio.current_task()
        except RuntimeError:  # a sync function is making the call, to return it
            task = self._owner
        first_task, first = self._callers.setdefault(id.rpartition("-")[0], (task, identity))
        if first_task is not task and first() != identity():
            raise UsageError(
                f"Parallel branches make calls of {callee(id)!r} that a replay could not tell "
                "apart: they differ only in their function or in a secret. Give each tool its "
                "own name=, or pass an argument that differs."
            )

    def claim(self, key: str) -> str:
        self._unclaimed.discard(key)
        return f"{self.id}:{key}"

    async def call(self, id: str, work: Callable[[], Awaitable[Any]], **marks: Any) -> Any:
        """What the call gave before, or else the result of `work()`, which is journaled."""
        journal, codec, task = self.session.journal, self.session.codec, asyncio.current_task()
        entry = journal.get(id)
        if self._closed:
            raise asyncio.CancelledError
        if self._unwinding and not entry:
            raise Paused(())  # if the pause was swallowed, this call rests on a missing answer
        if task is not self._owner:
            self._tasks.add(task)
        self._started += 1
        if "value" in entry:
            return codec.decode(entry["value"])
        if "error" in entry:
            raise self.noted(id, load_error(entry["error"], codec))
        place = self._started
        self._running += 1
        try:
            value = await work()
        except Paused as pause:
            self._waiting[place] = pause.ids
        except Exception as error:
            journal.update(id, error=dump_error(error, codec))
            raise self.noted(id, error) from error.__cause__
        else:
            try:
                journal.update(id, value=codec.encode(value), **marks)
            except Unstorable as error:
                raise Unstorable(f"The result of {callee(id)!r}: {error}") from None
            return value
        finally:
            self._running -= 1
        await self._unwind(place)

    async def run(self, body: Awaitable[T]) -> T:
        """Awaits the work of this scope. Raises `Paused` if any part of it waits for a reply."""
        failure: BaseException | None = None
        try:
            try:
                result = await body
            except Paused as pause:
                self._waiting[0] = [] if self._unwinding else pause.ids
            except BaseException as error:
                if is_cancellation(error) or isinstance(error, KeyboardInterrupt | SystemExit):
                    raise
                # An error that follows a pause may be its effect. If not, it will come again.
                failure = None if self._unwinding else error
            if self.unawaited:
                await asyncio.sleep(0)  # a task that was only just created has not begun
            if self._tasks:
                pausing = failure is None and self._waiting
                await self._settle(lambda: pausing and self._unclaimed, REPLAY_GRACE)
        finally:
            self._closed = True
            for task in self._tasks if self._running else ():  # their calls must not outlive it
                task.cancel()
        if failure is not None:
            self._forget_escaped(failure)
            self._check_awaited(failure)
            raise _denial_in(failure) or failure
        if self._unclaimed:
            raise _not_replayed(self._unclaimed)
        if self._waiting:
            raise Paused(id for _, ids in sorted(self._waiting.items()) for id in ids)
        self._check_awaited(None)
        return result

    async def _unwind(self, place: int) -> NoReturn:
        """Raises `Paused` once the other branches have finished or paused too.

        Any sooner, a TaskGroup would cancel their calls, or a `gather` pass the pause as a value.
        """
        self._parked.add(asyncio.current_task())
        if self._tasks or self.unawaited:
            await asyncio.sleep(0)
            await self._settle(self._has_busy_branch, BRANCH_GRACE)
            for _ in range(_TURNS):
                await asyncio.sleep(0)
        self._unwinding = True
        raise Paused(self._waiting[place])

    def _has_busy_branch(self) -> bool:
        return not self._unwinding and not all(task.done() for task in self._tasks - self._parked)

    async def _settle(self, unsettled: Callable[[], object], grace: float) -> None:
        """Waits for calls in flight, and while `unsettled()` until `grace` after the last."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + grace
        while self._running or (loop.time() < deadline and unsettled()):
            if self._running:
                deadline = loop.time() + grace
            await asyncio.sleep(_POLL)

    def noted(self, id: str, error: Exception) -> Exception:
        """Notes that a call led to this error, in case it goes on to fail the work."""
        self._errors[id.rpartition(":")[2]] = (error, self._started)
        return error

    def _forget_escaped(self, failure: BaseException) -> None:
        """Calls whose errors failed the work run again on a resume. Caught errors replay."""
        links = {id(link) for link in chain(failure)}
        keys = {key for key, (error, _) in self._errors.items() if id(error) in links}
        if keys:
            keys |= {key for key, (_, started) in self._errors.items() if started == self._started}
            self.session.journal.forget(self.id, lambda key, _: key in keys)

    def _check_awaited(self, failure: BaseException | None) -> None:
        if self.unawaited and (failure is None or "coroutine" in str(failure).lower()):
            raise TypeError(
                "A ctx.call, ctx.ask or ctx.once never ran. Put `await` before it."
            ) from failure


def _denial_in(error: BaseException) -> BaseException | None:
    """The first denial in a TaskGroup's errors, if they are all denials."""
    if not isinstance(error, BaseExceptionGroup) or error.split(ApprovalDenied)[1]:
        return None
    return _denial_in(error.exceptions[0]) or error.exceptions[0]


def callee(key: str) -> str:
    return key.rpartition(":")[2].rsplit("-", 2)[0]


def _not_replayed(keys: Iterable[str]) -> ReplayError:
    names = ", ".join(sorted({repr(callee(key)) for key in keys})[:5])
    return ReplayError(
        f"It ran again, but did not repeat its earlier call of {names} with the same arguments. "
        "Get clocks, ids and random values with `await ctx.once(name, fn)`, so that they replay."
    )
