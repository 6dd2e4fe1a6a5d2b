"""One `flowc run` or `flowc resume`: it takes the run as far as it can, and says how it ended."""

from __future__ import annotations

import asyncio
import shlex
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar

from flowc.approval import prompt
from flowc.cli.failures import FAILED, INTERRUPTED, PAUSED, report
from flowc.cli.options import command_store, stored_run
from flowc.cli.output import print_json, reserve_stdout
from flowc.cli.replies import reply_options
from flowc.errors import FlowcError, FlowError, ResumeError
from flowc.ir.graph import FlowGraph
from flowc.kernel.raised import masked_error
from flowc.kernel.result import FlowResult
from flowc.kernel.session import DEFAULT_MAX_STEPS
from flowc.loading import Origin, find_wiring, load_flow
from flowc.requests import Reply
from flowc.runners.base import Runner, RunnerOptions
from flowc.runners.local import FlowRunner
from flowc.state.secrets import DepsSecrets, Secrets
from flowc.stores.base import Store
from flowc.terminal import as_json, can_prompt, counted, describe_request, escaped, say

T = TypeVar("T")
Result = FlowResult[Any]
_MOST_DESCRIBED = 20
#: The options that decide which world a run acts on, and under which guards.
_WIRING = ("deps", "executor")


@dataclass
class Invocation:
    flow: str
    run_id: str | None
    target: str | None
    store: str | None
    max_steps: int | None
    concurrency: int | None
    deps: str | None
    executor: str | None
    json: bool
    no_prompt: bool
    stream: bool | None
    _graph: FlowGraph = field(init=False)
    _origin: Origin = field(default=Origin(), init=False)
    _showing: Callable[[], AbstractContextManager[None]] = field(default=nullcontext, init=False)
    #: For an error outside the run, as from closing `deps`.
    _secrets: Secrets = field(default_factory=Secrets, init=False)
    _interrupted: bool = field(default=False, init=False)

    def carry_out(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> int:
        """Awaits `run` or `resume`, prints the outcome, and returns the exit code."""
        out = reserve_stdout() if self.json else None
        try:
            self._graph, self._origin = load_flow(self.flow)
            result = run_to_end(work())
            data = result.to_dict() | self._outputs(result)
        except (Exception, KeyboardInterrupt) as error:
            shown = masked_error(error, self._secrets)
            if out:
                print_json(self._refusal(shown), out)
            if shown is not error:
                raise shown from shown.__cause__
            raise
        if out:
            print_json(data, out)
        return self._conclude(result, data)

    async def run(self, input: Any, thread: str | None, force: bool) -> Result:
        if self._origin.is_canvas:
            from flowc.canvas import canvas_input

            input = canvas_input(self._graph, input)
        async with self._runner(command_store(self.store)) as runner:
            if self.run_id is None:
                self.run_id = runner.options.executor.clock.new_run_id()
            return await self._converse(
                runner, runner.run(input, run_id=self.run_id, thread=thread, force=force)
            )

    async def resume(self, replies: Mapping[str, Reply], force: bool, rerun: list[str]) -> Result:
        store = command_store(self.store, create=False)
        info = stored_run(store, str(self.run_id))
        self.target = self.target or info.target
        self._require_wiring(store, info.run_id)
        async with self._runner(store) as runner:
            resumed = runner.resume(info.run_id, replies, force=force, rerun=rerun)
            return await self._converse(runner, resumed)

    def _require_wiring(self, store: Store, run_id: str) -> None:
        """It is asked for, and not just used again, as a store must never pick code to import."""
        first = next(iter(store.records(run_id)), None)
        began = first.get("notes", {}) if first and first["type"] == "begin" else {}
        missing = [name for name in _WIRING if name in began and not getattr(self, name)]
        if options := [word for name in missing for word in (f"--{name}", began[name])]:
            raise ResumeError(
                f"Run {run_id!r} began with {shlex.join(options)}. Give that again, or name "
                "what takes its place."
            )

    @asynccontextmanager
    async def _runner(self, store: Store) -> AsyncIterator[Runner[Any]]:
        async with AsyncExitStack() as cleanup:
            deps, executor = await find_wiring(self._origin, self.deps, self.executor).open(cleanup)
            self._secrets = Secrets(deps=DepsSecrets(deps))
            options = RunnerOptions(
                store=store,
                deps=deps,
                executor=executor,
                max_steps=self.max_steps,
                concurrency=self.concurrency,
                notes={name: given for name in _WIRING if (given := getattr(self, name))},
            )
            if sys.stderr.isatty() if self.stream is None else self.stream:
                from flowc.cli.progress import Progress

                progress = Progress()
                options["listeners"], self._showing = [progress], progress.shown
            if self.target == FlowRunner.target:  # which spares importing the compiler
                runner: Runner[Any] = FlowRunner(self._graph, **options)
            else:
                from flowc.compiler import compile_flow

                runner = compile_flow(self._graph, str(self.target), **options)
            if "://" in (self.store or ""):  # it is printed later, and may hold a password
                self.store = getattr(store, "name", None)
            yield await cleanup.enter_async_context(runner)

    async def _converse(self, runner: Runner[Any], first: Awaitable[Result]) -> Result:
        """Prompts only while the run is paused and stored, so leaving a prompt loses nothing."""
        later: set[str] = set()
        try:
            result = await self._until_it_stops(first)
            while result.status == "paused" and not (self.json or self.no_prompt) and can_prompt():
                request = next((r for r in result.pending if r.id not in later), None)
                if request is None:
                    break
                if (reply := await prompt(request)) is None:
                    later.add(request.id)
                    continue
                try:
                    resumed = runner.resume(result.run_id, {request.id: reply})
                    result = await self._until_it_stops(resumed)
                except ResumeError as error:
                    say(str(error))
                    result = await runner.wait(result.run_id)
        except asyncio.CancelledError:  # Ctrl-C
            if task := asyncio.current_task():
                task.uncancel()
            say()
            self._interrupted = True
            return await runner.get(str(self.run_id))
        return result

    async def _until_it_stops(self, running: Awaitable[Result]) -> Result:
        try:
            with self._showing():
                return await running
        except FlowError as error:
            report(error)
            result: Result = error.result
            return result

    def _outputs(self, result: Result) -> dict[str, Any]:
        if not self._origin.is_canvas:
            return {}
        from flowc.canvas import canvas_outputs

        return {"outputs": canvas_outputs(result, masked=True)}

    def _refusal(self, error: BaseException) -> dict[str, Any]:
        """What `--json` prints when there is no result, under the same keys."""
        return {
            "run_id": self.run_id,
            "status": "error",
            "state": None,
            "visits": {},
            "steps": 0,
            "pending": [],
            "error": {"kind": type(error).__name__, "node": None, "message": str(error)},
        }

    def _conclude(self, result: Result, data: dict[str, Any]) -> int:
        run, steps = f"Run {result.run_id}", counted(result.steps, "step")
        if result.status == "done":
            if not self.json:
                print(as_json(data.get("outputs", data["state"])), flush=True)
                say(f"{run} is done, after {steps}.")
            return 0
        if result.status == "denied":
            say(f"{run} was denied{f': {result.reason}' if result.reason else '.'}")
            return FAILED
        if result.status == "paused":
            shown = data["pending"][:_MOST_DESCRIBED]
            lines = [describe_request(request) for request in shown]
            if more := len(data["pending"]) - len(shown):
                lines.append(f"There are {more} more, which `flowc runs show` lists.")
            lines += [f"\n{run} is paused. To go on:", self._resume_command(*reply_options(shown))]
            print(escaped("\n".join(lines)), flush=True)
            return PAUSED
        if result.error and result.error.kind == "step_limit":  # the same limit would stop it again
            self.max_steps = 2 * (self.max_steps or DEFAULT_MAX_STEPS)
        say(f"{run} stopped ({result.status}) after {steps}. What had finished is kept. To go on:")
        say(self._resume_command())
        return INTERRUPTED if self._interrupted else FAILED

    def _resume_command(self, *replies: str) -> str:
        words = [*replies]
        for name in ("store", "max_steps", "concurrency", "deps", "executor"):
            if (value := getattr(self, name)) is not None:
                words += [f"--{name.replace('_', '-')}", str(value)]
        positional = [self.flow, str(self.run_id)]
        dashed = any(word.startswith("-") for word in positional)
        words = [*words, "--", *positional] if dashed else [*positional, *words]
        return f"  flowc resume {shlex.join(words)}"


class _Unjoined(ThreadPoolExecutor):
    """A loop's pool that does not wait, when the loop closes, for what a timeout left running."""

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait=False, cancel_futures=True)


def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    try:
        with asyncio.Runner() as loop:
            loop.get_loop().set_default_executor(_Unjoined(thread_name_prefix="flowc"))
            return loop.run(work)
    except SystemExit as stop:  # its code, perhaps 0, would be taken for the run's
        error = FlowcError("The flow called exit(). Raise an error, or lead to END, instead.")
        raise error.with_traceback(stop.__traceback__) from None
