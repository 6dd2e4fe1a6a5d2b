"""One call of the graph: the live `Run` that its nodes share, and what each kind of node does.

The run is rebuilt from the checkpoint by the first node to need it. After that a step costs the
same however large the state is.
"""

from __future__ import annotations

import asyncio
import dataclasses
import itertools
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import get_runtime
from langgraph.types import Command, Overwrite

from flowc.engine import (
    HALTS,
    LINGER,
    Begin,
    FlowError,
    KeptLoop,
    LateResults,
    LogGap,
    Opened,
    Options,
    Paused,
    Record,
    Reply,
    Resume,
    ResumeError,
    Run,
    RunLog,
    Supersteps,
    ThreadBusy,
    Values,
    open_run,
    request_tag,
    shape_of,
    shape_record,
)
from flowc_langgraph.runtime import compat
from flowc_langgraph.runtime.batches import after, compacted, log_of, numbered
from flowc_langgraph.runtime.calls import GraphCall, claims, loading_call, taken
from flowc_langgraph.runtime.inputs import read_input
from flowc_langgraph.runtime.interrupts import ask, optional
from flowc_langgraph.runtime.program import Program
from flowc_langgraph.runtime.recorder import LOG, SIZE, Pending, Recorder
from flowc_langgraph.runtime.reporter import Reporter
from flowc_langgraph.runtime.settings import (
    FORCE,
    HANDOVER,
    HOW_TO_FORCE,
    RERUN,
    is_forced,
    is_served,
)
from flowc_langgraph.runtime.state_view import WHOLE, StateView
from flowc_langgraph.runtime.transcripts import IDS
from flowc_langgraph.runtime.writes import NodeInput

#: The channel that gives nodes their input.
CURRENT = "flowc:invocation"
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
    _supersteps: Supersteps

    def __init__(self, program: Program) -> None:
        self._program, self._graph, self._layout = program, program.graph, program.layout
        self.view = StateView(program, call := loading_call())
        self._call = call or GraphCall()
        if call:
            call.invocation = self
        self._reporter = Reporter(program, self._call, self.view)
        self.recorder: Recorder | None = None
        #: Set under `graph.invoke`, where the nodes run on `loop`.
        self.blocking = False
        self._handover: Handover | None = None
        self._waking = asyncio.Lock()
        self._tag = ""
        self._thread: RunLog | None = None
        self._started = False
        #: Set if the last step was stored only as a record, so LangGraph has scheduled it again.
        self._stepped_early = False
        #: Set until the log has been stored whole, to need no checkpoint of an earlier call.
        self._owes_snapshot = False

    def __repr__(self) -> str:
        return f"<flow {self._graph.name}>"

    @cached_property
    def loop(self) -> KeptLoop:
        """The graph's own if there are `deps`, whose async clients belong to one loop.

        Otherwise each invocation has its own, so that those in other threads cannot hold it up.
        """
        kept = self._program.loop
        has_deps = self._program.deployment.belongs_to_a_loop or get_runtime().context is not None
        return kept if has_deps and not kept.encloses_caller else KeptLoop()

    def node_input(self) -> NodeInput:
        schema = self._graph.schema
        is_read = self._call.is_watched and (self._started or not self.view.has_input)
        state = self.view.fields(schema.fields) if is_read else None
        return NodeInput.of(self, schema, state, schema.outputs)

    def close(self) -> None:
        """The call is over. A run that has not ended has met a breakpoint, or a fault."""
        if (run := self.view.run) and run.status == "running" and not self._handover:
            run.leave()

    async def step(self, name: str, work: Awaitable[Goto], config: RunnableConfig) -> Command[str]:
        """Does one LangGraph node's work, and sees that its records are stored however it ends."""
        if not self._started:
            self.recorder = self.recorder or Recorder.of(config, self.view.sealer, self.blocking)
        call, recorder = self._call, self.recorder
        call.nodes += 1
        if recorder:
            recorder.enter()
        try:
            goto = await work
            if (task := asyncio.current_task()) and task.cancelling():  # user code swallowed it
                raise asyncio.CancelledError
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and call.nodes == 1:
                self._end_canceled(error)
            if recorder:
                await recorder.save()
            raise
        finally:
            call.nodes -= 1
            call.note_activity()
            if recorder:
                await recorder.leave()
        shown = self._reporter.update_of(name, config, pauses=goto == [self._layout.pause])
        update: Values = {WHOLE: shown} if shown and self._program.is_shown_whole else dict(shown)
        if recorder:
            if (ids := self.view.transcripts.to_store()) is not None:
                update[IDS] = ids
            update[LOG], update[SIZE] = recorder.take()
            # An overwrite would drop the writes of siblings, which all lead to the merge.
            if self._owes_snapshot and goto != [self._layout.merge]:
                log = log_of(numbered([*self.view.batches(), update[LOG]], self.view.sealer))
                update[LOG] = Overwrite([compacted(log, self.view.sealer)])
                self._owes_snapshot = False
        return compat.command(shown or None, goto, update)

    def admit(self, input: Any) -> None:
        """Refuses an input now, if it starts no run. Once stored, it abandons an unfinished one."""
        call, self.view.has_input = self._call, True
        if not call.settings or HANDOVER in call.settings:
            return
        log = self._thread = self._thread_so_far()
        if not (past := log.progress).run_id:
            return
        if self._graph.remember or self._layout.pause in self._layout.nodes:
            try:
                claims.claim(call, past.run_id, str(call.settings.get("thread_id")))
            except ResumeError:
                raise ThreadBusy(
                    f"Another call is running on this thread, after run {past.run_id!r} began. "
                    "Wait for it, and send the input again."
                ) from None
        if _is_unfinished(log):
            given = read_input(input, self._program, call, self.view)
            order = Begin(given, force=call.settings.get(FORCE) is True)
            open_run(self._graph, Options(), log, order, HOW_TO_FORCE)

    # The four kinds of node

    async def begin(self, config: RunnableConfig) -> Goto:
        self._take_over(config)
        if self._handover and self._handover.resuming:
            return await self.merge(config)
        log = self._thread or self._thread_so_far()
        if self.recorder and self._graph.remember and _is_unfinished(log):
            self.view.later = await self.recorder.abandoned(log.size)
            log = self.view.log()
        log = log.carried_over(self._graph)
        if self._handover:
            run = self._handover.run
        else:
            options, deployment = await self._options(), self._program.deployment
            run_id = deployment.run_id(options.executor.clock.new_run_id())
            input = read_input(self.view.input, self._program, self._call, self.view)
            order = Begin(input, run_id, is_forced(config))
            thread = log if self.recorder else None
            run = open_run(self._graph, options, thread, order, HOW_TO_FORCE).run
            if log.size or self._call.may_be_repeated or compat.is_called_again(config):
                self._tag = log.tag = request_tag(run.id)
            elif is_served(config):  # a run before it may have been deleted
                self._tag = log.tag = optional(request_tag(run.id))
        first: list[Record] = [run.first_record(), shape_record(self._graph)]
        if self.recorder:
            self._claim(run.id, self.recorder.thread)
            self.recorder.start(log.size)
            self._owes_snapshot = log.size > 0
        records = [log.snapshot(), *first] if log.size or log.tag else first
        await self._start(run, records, {}, is_new=True)
        return await self._advance()

    async def visit(self, config: RunnableConfig, name: str) -> Goto:
        await self._wake(config)
        supersteps = self._supersteps
        if supersteps.is_due(name) and not self._stepped_early:
            if not await supersteps.visit(name):
                self._reporter.finished(supersteps.outcome(name), config)
            if not supersteps.has_siblings:
                return await self._advance()
        if self._layout.merge in self._layout.nodes:
            return [self._layout.merge]
        return await self._advance()

    async def merge(self, config: RunnableConfig) -> Goto:
        await self._wake(config)
        return await self._advance()

    async def pause(self, config: RunnableConfig) -> Goto:
        if self._started:
            self._ask(self._supersteps.run, config)  # which interrupts
        await self._wake(config, asking=True)
        return await self._advance()

    async def _advance(self) -> Goto:
        """Merges what has finished, until there are nodes to run or the run stops."""
        self._stepped_early = False
        due, halt = await self._supersteps.advance(), self._supersteps.halt
        if isinstance(halt, FlowError):
            raise halt
        return [self._layout.pause] if isinstance(halt, Paused) else [*map(self._name, due)]

    def _name(self, node: str) -> str:
        return self._layout.names[node]

    def _end_canceled(self, error: BaseException) -> None:
        run = self.view.run
        if run and run.status == "running" and not self._handover:  # a runner does so itself
            run.end(error)

    # Beginning and resuming

    def _thread_so_far(self) -> RunLog:
        """The log before a new run. Earlier runs stay in the thread's earlier checkpoints."""
        try:
            return self.view.log()
        except LogGap:
            if self._graph.remember:
                raise
            found = numbered(self.view.batches(), self.view.sealer)
            return RunLog(size=max(self.view.size, max(found, default=0) + 1))

    async def _start(
        self,
        run: Run,
        records: Sequence[Record],
        replies: Mapping[str, Reply],
        *,
        is_new: bool = False,
    ) -> None:
        """Starts the run, and opens its superstep."""
        self.view.follow(run, is_new=is_new)
        self._reporter.attach(run, is_a_runners=self._handover is not None)
        session = run.session
        sinks = [self.recorder.add] if self.recorder else []
        if self.recorder and session.codec.classes.include_secrets:
            self.view.sealer.require_key()
        if self._reporter.is_shown:
            sinks.append(self.view.note)
        # Even in memory: a cancel can come between a node's return and LangGraph's storing of it.
        if self.recorder and (self.recorder.is_durable or not self._handover):
            session.save = self.recorder.save
            if self._handover is None:
                session.late_results = LateResults(after_halt=LINGER, after_cancel=LINGER)
        for record, sink in itertools.product(records, sinks):
            sink(record)
        session.sinks += sinks
        self._supersteps = Supersteps(run)
        self._supersteps.start(replies)
        with suppress(*HALTS):  # the node that advances meets it again
            await self._supersteps.open()
        self._started = True

    async def _wake(self, config: RunnableConfig, *, asking: bool = False) -> None:
        if self._call.fault:
            raise self._call.fault
        if self._call.is_superseded:
            raise taken(self._supersteps.run.id)
        if not self._started:
            async with self._waking:
                if not self._started:
                    await self._resume(config, asking=asking)

    def _claim(self, run_id: str, thread: str) -> None:
        """A runner has claimed the run in its store, and another store may have the same ids."""
        if not self._handover:
            claims.claim(self._call, run_id, thread)

    async def _resume(self, config: RunnableConfig, *, asking: bool) -> None:
        recorder, log = self.recorder, self.view.log()
        self._take_over(config)
        pending = await recorder.pending() if recorder else Pending({}, False)
        size, steps, later = log.size, log.progress.steps, after(log.size, pending.records)
        log.follow(filter(None, later.values()))
        if recorder is None or not log.progress.run_id:
            raise ResumeError("This thread has no run to resume. Invoke it with an input.")
        self._claim(log.progress.run_id, recorder.thread)
        recorder.start(size, later)
        self._tag, self._stepped_early = log.tag, log.progress.steps > steps
        if self._handover:
            return await self._start(self._handover.run, [], self._handover.replies)
        if asking and pending.returned:
            raise ResumeError("This pause has already been answered. Resume the latest.")
        run, refitting = await self._restored(log, config)
        # Records beside a pause are those of an answer that was taken before a crash.
        replies = self._ask(run, config) if asking and not later else {}
        run.session.native = get_runtime
        try:
            await run.rehearse(replies)
        except ResumeError as error:  # LangGraph has kept the answer, so it asks anew
            run.session.rejected = dict.fromkeys(replies, f"No answer was accepted. {error}")
            replies = {}
        self._owes_snapshot = is_served(config)
        await self._start(run, refitting, replies)

    async def _restored(self, log: RunLog, config: RunnableConfig) -> Opened:
        order = Resume(is_forced(config), config["configurable"].get(RERUN) or ())
        opened = open_run(self._graph, await self._options(), log, order, HOW_TO_FORCE)
        if log.shape != shape_of(self._graph):
            opened.refitting.append(shape_record(self._graph))
        return opened

    def _ask(self, run: Run, config: RunnableConfig) -> dict[str, Reply]:
        return ask(run, self._tag, self._call, is_subgraph=compat.is_subgraph(config))

    def _take_over(self, config: RunnableConfig) -> None:
        if handover := config["configurable"].get(HANDOVER):
            self._handover, handover.taken_by = handover, self

    async def _options(self) -> Options:
        options, context = await self._program.deployment.options(), get_runtime().context
        takes_context = options.deps is None and context is not None
        return dataclasses.replace(options, deps=context) if takes_context else options


def _is_unfinished(log: RunLog) -> bool:
    return bool(log.progress.run_id) and log.progress.status not in ("done", "denied")
