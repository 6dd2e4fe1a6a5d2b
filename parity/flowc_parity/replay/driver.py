"""Runs a scenario's turns on one target."""

from __future__ import annotations

import asyncio
import copy
import tempfile
import time
from collections.abc import Awaitable, Container
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from flowc.compiler import compile_flow, has_native_client, load_compiled, native_client
from flowc.errors import FlowError, InputError, MissingExtra, ResumeError
from flowc.events import Listener
from flowc.hosting.deployment import Probe
from flowc.hosting.native import Inexpressible, NativeClient
from flowc.hosting.wiring import Wiring
from flowc.kernel.result import FlowResult
from flowc.kernel.session import Options
from flowc.requests import as_json_reply, reply_to_dict
from flowc.state.json_data import as_json_data
from flowc.tools.clock import Clock
from flowc.tools.executor import Executor
from flowc.tools.site import ToolCall
from flowc_parity.clients import Client, recall_thread
from flowc_parity.compare.trace import Trace
from flowc_parity.compare.values import exact
from flowc_parity.replay.clock import ReplayClock
from flowc_parity.replay.connections import ConnectionWatch, unwatched
from flowc_parity.replay.interceptor import CallInterceptor, Proceed
from flowc_parity.replay.wiring import check_wiring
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
    #: Whether each resume and turn has a new client, which knows only what is in the store.
    restart: bool = False

    def __bool__(self) -> bool:
        return self != Stress()


class ScenarioDriver:
    """Goes through the engine's own client, unless there is none or `runner` says not to.

    A runner that `stands_in` for that client runs with the options that the export has found.
    """

    def __init__(
        self,
        scenario: Scenario,
        interceptor: CallInterceptor,
        stress: Stress,
        *,
        runner: bool,
        stands_in: bool = False,
    ) -> None:
        self._scenario, self._interceptor, self._stress = scenario, interceptor, stress
        self._trace, self._wants_runner = interceptor.trace, runner
        self._stands_in = stands_in
        self._listeners: list[Listener] = [interceptor.trace]
        self._executor = Executor(clock=ReplayClock(interceptor, stress.shuffle))
        self._store: Path | None = None
        self._client: Client | None = None
        #: Closes the client, and what was opened for it.
        self._opened = AsyncExitStack()

    async def play(self, first: Trace | None = None) -> None:
        """Fills the trace. A replay of `first` is stopped if it hangs or runs away."""
        scenario, trace, began = self._scenario, self._trace, time.monotonic()
        try:
            async with AsyncExitStack() as cleanup, asyncio.timeout(None) as deadline:
                if self._stress.restart:
                    folder = tempfile.TemporaryDirectory(prefix="flowc-parity-")
                    self._store = Path(cleanup.enter_context(folder), "runs.db")
                cleanup.push_async_callback(self._opened.aclose)
                if first:
                    cleanup.callback(asyncio.create_task(self._watch(first, deadline)).cancel)
                else:
                    self._listeners.append(connections := ConnectionWatch(trace, scenario.allow))
                    await cleanup.enter_async_context(connections.watching())
                thread = None
                for turn in scenario.runs:
                    self._interceptor.begin_turn()
                    run_id = self._interceptor.source.run_id or Clock().new_run_id()
                    self._interceptor.take.run_id = run_id
                    thread = thread or (f"thread_{run_id}" if scenario.turns else None)
                    await self._take(turn, run_id, thread)
        except (MissingExtra, Inexpressible):
            raise
        except (InputError, ResumeError) as error:
            if first:  # the same input and answers were accepted there
                trace.crash = error
            else:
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

    async def _take(self, turn: Turn, run_id: str, thread: str | None) -> None:
        trace, answers, resumes = self._trace, Answers(turn.answers), turn.resumes
        client, is_json = await self._open(), self._scenario.is_json
        result = await self._until_it_stops(
            client.run(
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
                        id, exact(reply_to_dict(reply), client.graph.schema.codec)
                    )
                    replies[id] = as_json_reply(reply) if is_json else reply
                recall_thread(client := await self._open(), run_id, thread)
                result = await self._until_it_stops(client.resume(run_id, replies))
            else:
                message = f"The run has paused {MAX_STOPS} times. Give the answers as a list."
                trace.report("scenario", message)
        finally:
            # An open run would hold its thread, and stay on an engine's server.
            if result.status in ("paused", "failed"):
                with suppress(Inexpressible):  # a client that minds will refuse the next turn
                    await client.cancel(run_id)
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

    async def _open(self) -> Client:
        if self._client is None or self._stress.restart:
            await self._opened.aclose()
            with unwatched():
                native = None if self._wants_runner else await self._native_client()
                self._client = native or await self._runner()
            self._trace.graph, self._trace.is_native = self._client.graph, native is not None
        return self._client

    async def _native_client(self) -> NativeClient[Any] | None:
        scenario, target = self._scenario, self._trace.target
        if not has_native_client(target):
            return None
        probe = Probe(self._intercepted, **await self._options(but=scenario.left_to_module))
        source = scenario.compiled.get(target) or scenario.wiring or Wiring()
        if client := native_client(scenario.flow, target, probe, source, self._store):
            self._opened.push_async_callback(client.close)
            if target in scenario.compiled:
                await check_wiring(scenario, client)
        return client

    async def _runner(self) -> Client:
        flow, target = self._scenario.flow, self._trace.target
        if self._stands_in and (native := await self._native_client()):
            options = await (await native.deployment()).options()
        else:
            options = self._intercepted(Options(**await self._options()))
        names = ("deps", "executor", "listeners", "max_steps", "concurrency")
        given = {name: getattr(options, name) for name in names}
        given["store"] = self._store
        runner: Client
        if folder := self._scenario.compiled.get(target):
            runner = load_compiled(flow, target, folder, **given)
        else:
            runner = compile_flow(flow, target, **given)
        self._opened.push_async_callback(runner.close)
        return runner

    async def _options(self, but: Container[str] = ()) -> dict[str, Any]:
        """The options that the scenario itself gives a run."""
        scenario = self._scenario
        deps, executor = scenario.deps, scenario.executor
        if scenario.wiring:
            deps, executor = await scenario.wiring.without(but).open(self._opened)
        limits = {"max_steps": scenario.max_steps, "concurrency": scenario.concurrency}
        given = {name: limit for name, limit in limits.items() if limit is not None}
        wired = {"deps": deps, "executor": executor or Executor()}
        return given | {name: value for name, value in wired.items() if name not in but}

    def _intercepted(self, options: Options) -> Options:
        """The same `deps`, hooks and guards, with every call and event seen by the check."""
        own, interceptor = options.executor, self._interceptor

        async def intercept(call: ToolCall, proceed: Proceed) -> Any:
            return await interceptor(
                call, partial(own.intercept, call, proceed) if own.intercept else proceed
            )

        executor = copy.copy(self._executor)  # copies share their caches, also over restarts
        executor.tools, executor.max_calls = own.tools, own.max_calls
        executor.before_tool, executor.after_tool = own.before_tool, own.after_tool
        executor.approval = partial(interceptor.consult, own.approval) if own.approval else None
        executor.intercept = intercept
        return replace(options, executor=executor, listeners=self._listeners)
