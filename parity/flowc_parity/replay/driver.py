"""Runs a scenario's turns on one target."""

from __future__ import annotations

import asyncio
import tempfile
import time
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from flowc.compiler import compile_flow, load_compiled
from flowc.errors import FlowError, InputError, MissingExtra, ResumeError
from flowc.kernel.result import FlowResult
from flowc.requests import as_json_reply, reply_to_dict
from flowc.runners.base import Runner, RunnerOptions
from flowc.state.json_data import as_json_data
from flowc.tools.clock import Clock
from flowc.tools.executor import Executor
from flowc.tools.site import ToolCall
from flowc_parity.compare.trace import Trace
from flowc_parity.compare.values import exact
from flowc_parity.replay.clock import ReplayClock
from flowc_parity.replay.connections import ConnectionWatch
from flowc_parity.replay.interceptor import CallInterceptor, Proceed
from flowc_parity.scenarios.answers import Answers
from flowc_parity.scenarios.scenario import Scenario, Turn

#: An answer that is given each time could keep a node asking for ever.
MAX_STOPS = 10_000
#: A replay has hung if nothing happens for this many seconds, and ten times the first run's.
PATIENCE = 30.0
_POLL = 0.1


@dataclass(frozen=True)
class Stress:
    #: The seed by which siblings, items and calls are held back, to shuffle their completion.
    shuffle: int | None = None
    #: Whether each resume and turn has a new runner, which knows only what is in the store.
    restart: bool = False

    def __bool__(self) -> bool:
        return self != Stress()


class ScenarioDriver:
    def __init__(self, scenario: Scenario, interceptor: CallInterceptor, stress: Stress) -> None:
        self._scenario, self._interceptor, self._stress = scenario, interceptor, stress
        self._trace = interceptor.trace
        self._runner: Runner[Any] | None = None
        self._options = RunnerOptions(
            listeners=[interceptor.trace],
            max_steps=scenario.max_steps,
            concurrency=scenario.concurrency,
        )

    async def play(self, first: Trace | None = None) -> None:
        """Fills the trace. A replay of `first` is stopped if it hangs or runs away."""
        scenario, trace, began = self._scenario, self._trace, time.monotonic()
        try:
            async with AsyncExitStack() as cleanup, asyncio.timeout(None) as deadline:
                if first:
                    cleanup.callback(asyncio.create_task(self._watch(first, deadline)).cancel)
                await self._wire(cleanup)
                if not first:
                    connections = ConnectionWatch(trace, scenario.allow)
                    self._options["listeners"] = [trace, connections]
                    await cleanup.enter_async_context(connections.watching())
                thread = None
                for turn in scenario.runs:
                    self._interceptor.begin_turn()
                    run_id = self._interceptor.source.run_id or Clock().new_run_id()
                    self._interceptor.take.run_id = run_id
                    thread = thread or (f"thread_{run_id}" if scenario.turns else None)
                    await self._take(turn, run_id, thread)
        except MissingExtra:
            raise
        except (InputError, ResumeError) as error:
            trace.report("scenario", str(error), step=None)
        except Exception as error:
            trace.crash = trace.crash or error
        trace.seconds = time.monotonic() - began

    async def _watch(self, first: Trace, deadline: asyncio.Timeout) -> None:
        trace, patience = self._trace, max(PATIENCE, 10 * first.seconds)
        events, quiet = 0, 0.0
        while quiet < patience and trace.events < 1000 + 10 * first.events:
            await asyncio.sleep(_POLL)
            events, quiet = trace.events, quiet + _POLL if trace.events == events else 0
        stuck = f"Nothing happened for {patience:.0f} s."
        trace.crash = TimeoutError(stuck if quiet >= patience else "It went on and on.")
        deadline.reschedule(0)

    async def _wire(self, cleanup: AsyncExitStack) -> None:
        scenario, interceptor = self._scenario, self._interceptor
        deps, own = scenario.deps, scenario.executor or Executor()
        if scenario.wiring:
            deps, found = await scenario.wiring.open(cleanup)
            own = found or Executor()

        async def intercept(call: ToolCall, proceed: Proceed) -> Any:
            return await interceptor(
                call, partial(own.intercept, call, proceed) if own.intercept else proceed
            )

        self._options["deps"] = deps
        self._options["executor"] = Executor(
            own.tools.values(),
            approval=partial(interceptor.consult, own.approval) if own.approval else None,
            before_tool=own.before_tool,
            after_tool=own.after_tool,
            max_calls=own.max_calls,
            intercept=intercept,
            clock=ReplayClock(interceptor, self._stress.shuffle),
        )
        if self._stress.restart:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="flowc-parity-"))
            self._options["store"] = Path(folder, "runs.db")
        cleanup.push_async_callback(self._close)

    async def _take(self, turn: Turn, run_id: str, thread: str | None) -> None:
        trace, answers, resumes = self._trace, Answers(turn.answers), turn.resumes
        runner, is_json = await self._open(), self._scenario.is_json
        result = await self._until_it_stops(
            runner.run(
                as_json_data(turn.input) if is_json else turn.input, run_id=run_id, thread=thread
            )
        )
        try:
            for _ in range(MAX_STOPS):
                replies = {r.id: reply for r in result.pending if (reply := answers.to(r))}
                if result.status == "failed" and resumes:
                    resumes -= 1
                elif result.status != "paused" or not replies:
                    break
                for id, reply in replies.items():
                    self._interceptor.answered(
                        id, exact(reply_to_dict(reply), runner.graph.schema.codec)
                    )
                    replies[id] = as_json_reply(reply) if is_json else reply
                runner = await self._open()
                result = await self._until_it_stops(runner.resume(run_id, replies))
            else:
                message = f"The run has paused {MAX_STOPS} times. Give the answers as a list."
                trace.report("scenario", message)
        finally:
            # An open run would hold its thread, and stay on an engine's server.
            if result.status in ("paused", "failed"):
                await runner.cancel(run_id)
        trace.results.append(result)
        trace.leftovers += answers.unused()
        self._interceptor.end_turn()

    async def _until_it_stops(self, running: Awaitable[FlowResult[Any]]) -> FlowResult[Any]:
        try:
            result = await running
        except FlowError as error:
            result, self._trace.error = error.result, error
        self._trace.stopped(result)
        return result

    async def _open(self) -> Runner[Any]:
        if self._stress.restart:
            await self._close()
        if self._runner is None:
            flow, target = self._scenario.flow, self._trace.target
            if folder := self._scenario.compiled.get(target):
                self._runner = load_compiled(flow, target, folder, **self._options)
            else:
                self._runner = compile_flow(flow, target, **self._options)
            self._trace.graph = self._runner.graph
        return self._runner

    async def _close(self) -> None:
        if runner := self._runner:
            self._runner = None
            await runner.close()
