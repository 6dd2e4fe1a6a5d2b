"""A run while one ADK invocation advances it, and the events that store its progress."""

from __future__ import annotations

import asyncio
import itertools
import re
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Collection,
    Coroutine,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext
from typing import Any, TypeVar

from google.adk import Context, Event
from google.adk.events import EventActions
from google.adk.sessions import InMemorySessionService

from flowc.engine import LINGER, Halt, LateResults, Paused, Record, Reply, Run, Supersteps, trace
from flowc_adk.runtime import compat
from flowc_adk.runtime.claims import Claim
from flowc_adk.runtime.drawing import NEXT, Drawing
from flowc_adk.runtime.final_event import report, takes_secrets
from flowc_adk.runtime.history import LogWriter
from flowc_adk.runtime.level import Level, entered_levels
from flowc_adk.runtime.outbox import Outbox, current_outbox
from flowc_adk.runtime.requests import PLAIN_REPLIES, Asking
from flowc_adk.runtime.salvage import salvage
from flowc_adk.runtime.session_runs import marker_of
from flowc_adk.runtime.session_state import SessionFields

T = TypeVar("T")
#: How long finished work waits for more, to be stored in one event, in seconds.
_GATHER = 0.02


FlowLevel = Level["Invocation"]


class Invocation(FlowLevel):
    """It lives in ADK's invocation context, so a step costs the same however large the run is."""

    supersteps: Supersteps
    #: The context of the workflow, once the run has entered it.
    workflow: Context
    fields: SessionFields

    def __init__(
        self, run: Run, drawing: Drawing, writer: LogWriter, unstored: Sequence[Record]
    ) -> None:
        super().__init__(self, Supersteps(run), drawing)
        self.run, self.writer = run, writer
        self.resumed = bool(writer.size)
        self.replies: Mapping[str, Reply] = {}
        #: Under a flowc runner, which raises a failure itself. ADK would log it twice.
        self.driven = False
        #: None under a flowc runner, which claims the run in its store.
        self.claim: Claim | None = None
        #: False if the session dies with the process, so nothing is gained by storing early.
        self.durable = True
        #: Held to store a node's last event. If siblings queued theirs all at once, newly finished
        #: work would wait behind them for a slow service, where now the next event takes it along.
        self.turn: AbstractAsyncContextManager[None] = asyncio.Lock()
        self.asking = Asking()
        #: The fields whose values in the session's state are the caller's.
        self.theirs: Collection[str] = ()
        #: The text of the last event with content, if that is a model's answer.
        self.last_said: str | None = None
        #: The routes of nodes that had finished before this resume, by their paths.
        self.finished: dict[str, Any] = {}
        #: An error that is no node's failure, for the flowc runner to raise.
        self.fault: Exception | None = None
        self.canceled = False
        #: True from the run's end until ADK has stored the event that says so.
        self.storing_end = False
        # No node runs before the replies that let it run are stored.
        self.due = self.resumed
        #: How many nodes are at work.
        self._nodes = 0
        self._records = list(unstored)
        #: When the records must go into an event, by the loop's clock.
        self._due_at: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._working: set[asyncio.Task[Any]] = set()
        #: Of the nodes at work, the outermost first.
        self._outboxes: dict[Outbox, None] = {}
        #: How many pieces ADK has stored, and the calls that wait until it has so many.
        self._stored = writer.size
        self._savers: deque[tuple[int, asyncio.Future[None]]] = deque()
        # Each resume adds to the log before any node runs, so no id comes twice.
        self._run_ids = map(str, itertools.count(writer.size * 10**6 + 1))

    @property
    def tag(self) -> str:
        """What follows the id of each request that ADK's clients are shown."""
        return str(self.writer.heading.get("tag", ""))

    @tag.setter
    def tag(self, tag: str) -> None:
        self.writer.heading["tag"] = tag

    def enter(self, ctx: Context) -> None:
        """Takes its place in the context of the workflow."""
        entered_levels(ctx)[ctx.node_path] = self
        self.workflow = ctx
        self.fields = SessionFields(self.run, ctx, self.theirs, not self.resumed)
        self.writer.marker = marker_of(self.run.graph, ctx)
        if isinstance(ctx.get_invocation_context().session_service, InMemorySessionService):
            self.turn = nullcontext()
        else:
            self.run.session.save = self._save
            if not self.driven:  # once ADK has cancelled a node, it may soon resume it
                self.run.session.late_results = LateResults(after_halt=LINGER)
        self.run.session.native = self._native

    def start(self) -> None:
        if self.run.status == "done":  # ADK only replays it
            self.release()
            return
        self.run.session.sinks.append(self._note)
        trace(self.run, traced_by_engine=("run", "visit"))
        with compat.in_span_of(self.workflow):
            self.supersteps.start(self.replies)

    @property
    def is_settled(self) -> bool:
        """A flowc runner may cancel a node's work, which must then be in a task of its own."""
        return not (self.driven or self._records)

    def release(self) -> None:
        if self.claim:
            self.claim.release()

    async def catch_up(self) -> None:
        """Call it before making an event."""
        if self.claim:
            await self.claim.catch_up()

    def _note(self, record: Record) -> None:
        self._records.append(record)
        self.fields.note(record)
        if self._due_at is None and self.durable:
            self._due_at = asyncio.get_running_loop().time() + _GATHER
            if self._timer is None:
                self._set_timer(self._due_at)

    def _set_timer(self, when: float) -> None:
        # uvloop, which ADK's servers use, rounds a timer's own `when()` or has none.
        self._timer = asyncio.get_running_loop().call_at(when, self._look_at_the_time, when)

    def _look_at_the_time(self, set_for: float) -> None:
        """One timer serves many steps, as setting and cancelling one for each is costly."""
        self._timer = None
        if self._due_at == set_for:
            self._fall_due()
        elif self._due_at is not None:
            self._set_timer(self._due_at)

    async def _save(self) -> None:
        if (size := self.writer.size + bool(self._records)) > self._stored:
            self._savers.append((size, saved := asyncio.get_running_loop().create_future()))
            if self._records:
                self._fall_due()
            await saved

    @contextmanager
    def storing(self, event: T) -> Iterator[T]:
        """Around the `yield` of the latest event. ADK comes back for more once it has stored it."""
        size = self.writer.size
        try:
            yield event
        except BaseException:
            self._fall_due()  # a nested node may be broken off while others wait for this
            raise
        self._stored = max(size, self._stored)
        while self._savers and self._savers[0][0] <= size:
            if not (saved := self._savers.popleft()[1]).done():
                saved.set_result(None)

    def new_run_id(self) -> str:
        """For a nested workflow, which ADK must never replay."""
        return next(self._run_ids)

    def outbox_of(self, path: str) -> Outbox:
        """That of the node whose work this is. One that has ended takes events, and drops them."""
        if (outbox := current_outbox.get()) in self._outboxes:
            assert outbox is not None
            return outbox
        # A thread or a task that the node's code did not start has none of its context variables.
        name = re.split(r"[/\[]", path, maxsplit=1)[0]
        found = (outbox for outbox in self._outboxes if outbox.name == name)
        return next(found, None) or Outbox(self.workflow, name)

    def _native(self) -> Context:
        return self.outbox_of("").ctx

    async def stoppable(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Does work that `cancel` stops. ADK's own tasks go on, to store what had finished."""
        if self.canceled:
            raise asyncio.CancelledError
        task = asyncio.current_task()
        assert task is not None
        self._working.add(task)
        try:
            return await work()
        finally:
            self._working.discard(task)

    def cancel(self) -> None:
        self.canceled = True
        for task in self._working:
            task.cancel()

    async def attend(self, outbox: Outbox, task: asyncio.Task[Any]) -> AsyncGenerator[Any, None]:
        """Until the task is done, yields what the node posts and what needs to be stored.

        It may leave one event in the outbox, to go with the node's last.
        """
        self._outboxes[outbox] = None
        task.add_done_callback(outbox.wake)
        waiting = outbox.waiting
        try:
            while not task.done() or len(waiting) > 1 or any(map(callable, waiting)):
                if waiting and callable(streamed := waiting[0]):
                    waiting.popleft()
                    yield await streamed()
                elif waiting or self.due:
                    await self.catch_up()
                    if waiting or self.due:  # or another node has just seen to it
                        with self.storing(self.event(onto=outbox.take_event())) as event:
                            yield event
                else:
                    await outbox.woken()
        finally:
            del self._outboxes[outbox]
            if self.due:
                self._fall_due()
            if task.cancel():
                await asyncio.wait([task])

    @asynccontextmanager
    async def at_work(self, node: Context) -> AsyncIterator[None]:
        """Around a node. The last that ADK breaks off stores what the events have not."""
        self._nodes += 1
        try:
            with self.claim.at_work() if self.claim else nullcontext():
                yield
        except (asyncio.CancelledError, GeneratorExit):
            if self._nodes == 1 and not self.driven:
                # Canceling would withdraw the requests that a client may still be showing.
                if self.run.status == "running" and not self.run.pending:
                    self.run.end(asyncio.CancelledError())
                yielded = self.writer.size
                self.event()
                await salvage(self.workflow, node, self.writer, yielded)
            raise
        finally:
            self._nodes -= 1
        if not self._nodes:
            self.writer.unconfirmed.clear()

    def moving_on(self, route: Any) -> Event:
        return self.event(route)

    def break_down(self, error: Exception) -> None:
        if not self.driven:
            raise error
        self.fault = error
        self.cancel()

    def last_event_stored(self) -> None:
        if self.storing_end:
            self.release()
            if self._timer:  # or it would keep the run in memory a little longer
                self._timer.cancel()
                self._timer = None
        self.storing_end = False

    def event(self, route: Any = None, *, onto: Event | None = None, **notes: Any) -> Event:
        """An event that carries every record since the last. Yield it at once, to keep order."""
        records, self._records, self._due_at, self.due = self._records, [], None, False
        event = onto or Event(actions=EventActions(route=route))
        if records or route is not None:  # ADK replays each route, so none may go missing
            self.writer.write(event, records, **notes)
            if not (self.driven or self.storing_end):
                self.fields.write_changes(event)
        return event

    def stop(self, halt: Halt | None = None) -> Event:
        """Ends the run, and gives the event that says how."""
        self.storing_end = True
        self.run.end(halt)
        is_plain = isinstance(halt, Paused) and not takes_secrets(self.run)
        notes: dict[str, Any] = {PLAIN_REPLIES: True} if is_plain else {}
        event = self.event(NEXT if halt is None else None, **notes)
        if self.claim:
            self.claim.last_event, self.claim.is_paused = event.id, isinstance(halt, Paused)
        report(event, self, halt)
        return event

    def _fall_due(self) -> None:
        """Has a node store the records: the caller's own, which may have an event for them."""
        self.due = True
        outbox = current_outbox.get()
        if outbox := outbox if outbox in self._outboxes else next(iter(self._outboxes), None):
            outbox.wake()
