"""One call of the graph: the live `Run` that its nodes share, and what each kind of node does.

The run is rebuilt from the checkpoint by the first node to need it. After that a step costs the
same however large the state is.
"""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
import itertools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langgraph.constants import CONF
from langgraph.runtime import get_runtime
from langgraph.types import Command, Overwrite

from flowc.engine import (
    HALTS,
    LINGER,
    FlowError,
    Halt,
    KeptLoop,
    LateResults,
    Options,
    Outcome,
    Paused,
    Record,
    Reply,
    ResumeError,
    Run,
    Session,
    Values,
    as_json_data,
    changed_flow,
    refit,
    rerun_records,
)
from flowc_langgraph.runtime.batches import Batch, History
from flowc_langgraph.runtime.interrupts import ask
from flowc_langgraph.runtime.recorder import LOG, Pending, Recorder
from flowc_langgraph.runtime.state_view import WHOLE, Shown

if TYPE_CHECKING:
    from flowc_langgraph.steps import Steps

#: Keys of `configurable`: the runner's `Handover`, and what a runner calls `force` and `rerun`.
HANDOVER, FORCE, RERUN = "flowc_handover", "flowc_force", "flowc_rerun"
_HOW_TO_FORCE = f'"{FORCE}": True in `configurable`'
#: The LangGraph nodes that run next.
Goto = Sequence[str]


@dataclass
class Handover:
    """A run that the runner has begun or restored, for the graph to carry on."""

    run: Run
    replies: Mapping[str, Reply]
    resuming: bool
    taken_by: Invocation | None = None


class Invocation:
    def __init__(self, steps: Steps) -> None:
        self._steps, self._graph, self._layout = steps, steps.graph, steps.layout
        #: What the log channel holds.
        self.batches: Callable[[], list[Batch]] = list
        self.run: Run = None  # type: ignore[assignment]
        self.recorder: Recorder | None = None
        #: Set under `graph.invoke`, where the nodes run on `loop`.
        self.blocking = False
        self._shown = Shown(steps)
        self._handover: Handover | None = None
        self._waking = asyncio.Lock()
        self._replaces_log = self._started = self._stepped_early = False
        #: The superstep whose gates are open, and how its nodes have ended so far.
        self._ready: list[str] = []
        self._outcomes: dict[str, Outcome | None] = {}
        self._halt: Halt | None = None

    def __repr__(self) -> str:
        return f"<flow {self._graph.name}>"

    @cached_property
    def loop(self) -> KeptLoop:
        """The graph's own if there are `deps`, whose async clients belong to one loop.

        Otherwise each invocation has its own, so that those in other threads cannot hold it up.
        """
        kept = self._steps.loop
        return KeptLoop() if self._options().deps is None or kept.encloses_caller else kept

    def values(self) -> Values:
        """The state as ordinary values."""
        return self._shown.values(self.run, self.batches())

    async def step(self, work: Awaitable[Goto], config: RunnableConfig) -> Command[str]:
        """Does one LangGraph node's work, and sees that its records are stored however it ends."""
        if not self._started:
            self.recorder = self.recorder or Recorder.of(config, self.blocking)
        if recorder := self.recorder:
            recorder.enter(config)
        try:
            goto = await work
            if (task := asyncio.current_task()) and task.cancelling():  # user code swallowed it
                raise asyncio.CancelledError
        except BaseException:
            if recorder:
                await recorder.save()
            raise
        finally:
            if recorder:
                await recorder.leave()
        update = self._shown.update()
        if recorder:
            update[LOG] = Overwrite([recorder.take()]) if self._replaces_log else recorder.take()
            self._replaces_log = False
            if not goto:
                update.setdefault(WHOLE, None)
        return Command(update=update, goto=goto)

    # The four kinds of node

    async def begin(self, input: Any, config: RunnableConfig) -> Goto:
        self._take_over(config)
        if self._handover and self._handover.resuming:
            return await self.merge(config)
        history = History.of(self.batches())
        kept = history.carried_over(self._graph)
        if self._handover:
            run = self._handover.run
        else:
            force = None if config[CONF].get(FORCE) is True else _HOW_TO_FORCE
            remembered = kept.remembered(self._graph, force)
            input = as_json_data(input, may_be_python=True)
            run = Run.begin(self._graph, self._options(), input, None, remembered)
        first = [run.first_record(), self._steps.shape_record]
        if history.size:  # the thread's earlier runs stay in its earlier checkpoints
            first, self._replaces_log = [kept.record(), *first], True
        if self.recorder:
            self.recorder.start(history.size)
        await self._start(run, first, {})
        return await self._advance()

    async def visit(self, name: str, config: RunnableConfig) -> Goto:
        if not self._started:
            await self._wake(config)
        # What LangGraph scheduled is out of date if the last step was stored only as a record.
        if name in self._outcomes and not self._stepped_early:
            alone = len(self._ready) == 1
            self._outcomes[name] = await self.run.frame.visit(name, alone=alone)
            if alone:
                return await self._advance()
        if self._layout.merge in self._layout.nodes:
            return [self._layout.merge]
        return await self._advance()

    async def merge(self, config: RunnableConfig) -> Goto:
        if not self._started:
            await self._wake(config)
        return await self._advance()

    async def pause(self, config: RunnableConfig) -> Goto:
        if self._started:
            ask(self.run)  # which interrupts
        await self._wake(config, asking=True)
        return await self._advance()

    # Supersteps

    async def _advance(self) -> Goto:
        """Merges what has finished, until there are nodes to run or the run stops."""
        frame, outcomes = self.run.frame, self._outcomes
        self._stepped_early = False
        try:
            if halt := self._halt:
                self._halt = None
                raise halt
            while frame.position.pending:
                if not self._ready:
                    await self._open()
                if due := [name for name, outcome in outcomes.items() if outcome is None]:
                    return [self._layout.names[name] for name in due]
                frame.commit(list(filter(None, outcomes.values())))
                self._ready = []
                outcomes.clear()
        except HALTS as stop:
            self.run.end(stop)
            if isinstance(stop, FlowError):
                raise
            return [self._layout.pause] if isinstance(stop, Paused) else []
        self.run.end()
        return []

    async def _open(self) -> None:
        frame = self.run.frame
        ready = frame.ready()
        if self._graph.gates:
            await frame.open(ready)
        self._ready, journaled = ready, frame.session.journal.scopes
        for name in ready:
            self._outcomes[name] = frame.recall(name) if journaled else None

    # Beginning and resuming

    async def _start(
        self, run: Run, records: Sequence[Record], replies: Mapping[str, Reply]
    ) -> None:
        """Starts the run and opens its superstep. A halt is kept for the node that advances."""
        self.run, session = run, run.session
        sinks = [self.recorder.add] if self.recorder else []
        if self._handover is None:
            sinks.append(self._shown.note)
            _stream_if_asked(session)
        if self.recorder and self.recorder.is_durable:
            session.save = self.recorder.save
            if self._handover is None:
                session.late_results = LateResults(after_halt=LINGER, after_cancel=LINGER)
        for record, sink in itertools.product(records, sinks):
            sink(record)
        session.sinks += sinks
        try:
            run.start(replies)
            if run.frame.position.pending:
                await self._open()
        except HALTS as halt:
            self._halt = halt
        self._started = True

    async def _wake(self, config: RunnableConfig, *, asking: bool = False) -> None:
        async with self._waking:
            if self._started:
                return
            pending = await self.recorder.pending() if self.recorder else Pending([], False)
            history = History.of([*self.batches(), *pending.batches])
            if self.recorder is None or not history.progress.run_id:
                raise ResumeError("This thread has no run to resume. Invoke it with an input.")
            self._stepped_early = pending.has_step()
            self._take_over(config)
            refitting: list[Record] = []
            if self._handover:
                run, replies = self._handover.run, self._handover.replies
            else:
                if asking and pending.returned:
                    raise ResumeError("This pause has already been answered. Resume the latest.")
                run, refitting = self._restore(history, config)
                # Records beside a pause are those of an answer that was taken before a crash.
                replies = ask(run) if asking and not pending.batches else {}
                try:
                    await run.rehearse(replies)
                except ResumeError as error:  # LangGraph has kept the answer, so it asks anew
                    run.session.rejected = dict.fromkeys(
                        replies, f"No answer was accepted. {error}"
                    )
                    replies = {}
            self.recorder.start(history.size, pending.batches)
            await self._start(run, refitting, replies)

    def _restore(self, history: History, config: RunnableConfig) -> tuple[Run, list[Record]]:
        past, shape = history.progress, self._steps.shape
        is_forced = config[CONF].get(FORCE) is True
        records = rerun_records(past, config[CONF].get(RERUN) or ())
        if history.shape != shape:
            if not is_forced:
                raise changed_flow(past.run_id, history.shape, shape, _HOW_TO_FORCE)
            records += [*refit(self._graph, past, history.shape), self._steps.shape_record]
        for record in records:
            past.apply(record)
        run = Run.restore(self._graph, self._options(), past)
        run.is_forced = is_forced
        return run, records

    def _take_over(self, config: RunnableConfig) -> None:
        if handover := config[CONF].get(HANDOVER):
            self._handover, handover.taken_by = handover, self

    def _options(self) -> Options:
        options, context = self._steps.options, get_runtime().context
        return dataclasses.replace(options, deps=context) if options.deps is None else options


def _stream_if_asked(session: Session) -> None:
    write = get_runtime().stream_writer
    # Unless "custom" is streamed, the writer is an empty function with nothing to write to.
    if not inspect.isfunction(write) or write.__closure__:
        session.streams.append(lambda event: write(event.to_dict()))
