"""A run while one ADK invocation advances it, and the events that store its progress."""

from __future__ import annotations

import asyncio
import itertools
import re
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Coroutine,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any, TypeVar

from google.adk import Context, Event
from google.adk.events import EventActions
from google.adk.sessions import InMemorySessionService

from flowc.engine import LINGER, Halt, LateResults, Paused, Record, Reply, Run, Supersteps
from flowc.engine import Event as FlowEvent
from flowc_adk.runtime import messages
from flowc_adk.runtime.claims import Claim
from flowc_adk.runtime.drawing import NEXT, Drawing
from flowc_adk.runtime.final_event import report, takes_secrets
from flowc_adk.runtime.history import LogWriter
from flowc_adk.runtime.level import Level, entered_levels
from flowc_adk.runtime.outbox import Outbox, current_outbox
from flowc_adk.runtime.salvage import salvage
from flowc_adk.runtime.session_runs import marker_of

T = TypeVar("T")
#: How long finished work waits for more, to be stored in one event, in seconds.
_GATHER = 0.02


class Invocation(Level):
    """It lives in ADK's invocation context, so a step costs the same however large the run is."""

    supersteps: Supersteps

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
        #: Why replies were refused, by request id.
        self._refusals: dict[str, str] = {}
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
        self._timer: asyncio.TimerHandle | None = None
        self._working: set[asyncio.Task[Any]] = set()
        #: Of the nodes at work, the outermost first.
        self._outboxes: dict[Outbox, None] = {}
        #: Done once ADK has stored the next event, for the calls whose results wait for that.
        self._savers: list[asyncio.Future[None]] = []
        # Each resume adds to the log before any node runs, so no id comes twice.
        self._run_ids = map(f"r{writer.size}_{{}}".format, itertools.count(1))

    @property
    def tag(self) -> str:
        """What follows the id of each request that ADK's clients are shown."""
        return str(self.writer.heading.get("tag", ""))

    @tag.setter
    def tag(self, tag: str) -> None:
        self.writer.heading["tag"] = tag

    def refuse(self, ids: Iterable[str], why: object) -> None:
        """The run asks again, and says why."""
        self._refusals = dict.fromkeys(ids, f"{messages.NONE_ACCEPTED} {why}")

    def enter(self, ctx: Context) -> None:
        """Starts the run, in the context of the workflow."""
        entered_levels(ctx)[ctx.node_path] = self
        self.writer.marker = marker_of(self.run.graph, ctx)
        if isinstance(ctx.get_invocation_context().session_service, InMemorySessionService):
            self.turn = nullcontext()
        else:
            self.run.session.save = self._save
            if not self.driven:  # once ADK has cancelled a node, it may soon resume it
                self.run.session.late_results = LateResults(after_halt=LINGER)
        self._workflow = ctx
        self.run.session.native = self._native
        if self.run.status == "done":  # ADK only replays it
            self.release()
            return
        self.run.session.sinks.append(self._note)
        self.supersteps.start(self.replies)

    def release(self) -> None:
        if self.claim:
            self.claim.release()

    async def catch_up(self) -> None:
        """Call it before making an event."""
        if self.claim:
            await self.claim.catch_up()

    def _note(self, record: Record) -> None:
        self._records.append(record)
        if self._timer is None and self.durable:
            self._timer = asyncio.get_running_loop().call_later(_GATHER, self._fall_due)

    async def _save(self) -> None:
        self._savers.append(saved := asyncio.get_running_loop().create_future())
        self._wake_a_node()
        await saved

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
        return next(found, None) or Outbox(self._workflow, name)

    def _native(self) -> Context:
        return self.outbox_of("").ctx

    def stream(self, event: FlowEvent) -> None:
        """A listener that hands tokens and progress to the ADK node that they come from."""

        async def streamed() -> Event:
            return messages.partial_event(event)

        self.outbox_of(event.path).post(streamed)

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
        """Until the task is done, yields what the node posts and what needs to be stored."""
        self._outboxes[outbox] = None
        task.add_done_callback(outbox.wake)
        waiting, savers = outbox.waiting, []
        try:
            while waiting or not task.done():
                if waiting and callable(streamed := waiting[0]):
                    waiting.popleft()
                    yield await streamed()
                elif waiting or self.due or self._savers:
                    await self.catch_up()
                    savers, self._savers = self._savers, []
                    # ADK comes back for more once it has stored this.
                    yield self.event(onto=outbox.take_event())
                    while savers:
                        if not (saved := savers.pop(0)).done():
                            saved.set_result(None)
                else:
                    await outbox.woken()
        finally:
            del self._outboxes[outbox]
            self._savers += savers  # a nested node may be broken off while others go on
            if self._savers or self.due:
                self._wake_a_node()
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
                self.event()
                await salvage(self._workflow, node, self.writer)
            raise
        finally:
            self._nodes -= 1
        if not self._nodes:
            self.writer.unconfirmed.clear()

    def break_down(self, error: Exception) -> None:
        if not self.driven:
            raise error
        self.fault = error
        self.cancel()

    def last_event_stored(self) -> None:
        if self.storing_end:
            self.release()
        self.storing_end = False

    def event(self, route: Any = None, *, onto: Event | None = None, **notes: Any) -> Event:
        """An event that carries every record since the last. Yield it at once, to keep order."""
        if self._timer is not None:
            self._timer.cancel()
        records, self._records, self._timer, self.due = self._records, [], None, False
        event = onto or Event(actions=EventActions(route=route))
        if records or route is not None:  # ADK replays each route, so none may go missing
            self.writer.write(event, records, **notes)
        return event

    def stop(self, ctx: Context, halt: Halt | None = None) -> Event:
        """Ends the run, and gives the event that says how."""
        self.storing_end = True
        self.run.end(halt)
        is_plain = isinstance(halt, Paused) and not takes_secrets(self.run)
        notes: dict[str, Any] = {messages.PLAIN_REPLIES: True} if is_plain else {}
        event = self.event(NEXT if halt is None else None, **notes)
        if self.claim:
            self.claim.last_event = event.id
        report(event, ctx, self.run, halt, self._refusals, tag=self.tag, driven=self.driven)
        return event

    def _fall_due(self) -> None:
        self.due = True
        self._wake_a_node()

    def _wake_a_node(self) -> None:
        for outbox in self._outboxes:
            outbox.wake()
            break
