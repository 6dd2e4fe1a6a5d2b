"""Runs a generated workflow on ADK's own `Runner`, behind the interface of every flowc runner."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Sequence
from contextlib import aclosing, suppress
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple, TypeVar, Unpack
from uuid import uuid4

from google.adk import Event, runners
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.sessions import BaseSessionService
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.workflow import Workflow
from google.genai import types

from flowc.engine import (
    LogGap,
    Progress,
    Record,
    Replies,
    Run,
    Runner,
    RunnerOptions,
    current_span,
    within_span,
)
from flowc_adk.client.sessions import Sessions, address
from flowc_adk.runtime import forcing_workflow
from flowc_adk.runtime.drawing import miswired
from flowc_adk.runtime.history import History, marked_sizes
from flowc_adk.runtime.invocation import Invocation
from flowc_adk.runtime.program import Program
from flowc_adk.runtime.requests import responding
from flowc_adk.runtime.start import program_of

S = TypeVar("S")


class _Built(NamedTuple):
    workflow: Workflow
    program: Program

    @classmethod
    def of(cls, workflow: Workflow) -> _Built:
        return cls(workflow, program_of(workflow))


class AdkRunner(Runner[S]):
    target = "adk"

    def __init__(self, module: ModuleType, **options: Unpack[RunnerOptions]) -> None:
        super().__init__(module.FLOW, **options)
        self.module = module
        self._sessions = Sessions(self.store)
        self._drawn = _Built.of(module.build(**self._build_options))

    @cached_property
    def _forcing(self) -> _Built:
        return _Built.of(forcing_workflow(self.graph, **self._build_options))

    async def _reach(self) -> None:
        await self._sessions.prepare()

    async def _begin(self, run: Run) -> None:
        invocation = self._drawn.program.invocation(run, History([]), [run.first_record()])
        message = [types.Part(text=f"flowc run {run.id}")]
        await self._carry_out(self._drawn, invocation, None, message)

    async def _continue(self, run: Run, replies: Replies, refitting: Sequence[Record]) -> None:
        history = await self._history(run.id)
        events, drawn_on = history.events, history.heading["wiring"]
        replayable = not refitting and drawn_on == self._drawn.program.drawing.digest
        built = self._drawn if replayable else self._forcing
        invocation = built.program.invocation(run, history, refitting)
        invocation.replies = replies
        # A workflow that is new to the run has no paused node to wake.
        waking = _waking(events, replies) if drawn_on == built.program.drawing.digest else []
        await self._carry_out(built, invocation, events[0].invocation_id, waking)

    async def _load(self, run_id: str) -> Progress | None:
        if (history := await self._history(run_id)).size:
            return history.log(self.options.sealer).progress
        info = await self.store.io(self.store.info, run_id)
        if info and info.status not in ("running", "canceled"):  # so it had stored something
            raise LogGap(f"The store has lost {run_id}: its ADK session has been deleted.")
        return None

    async def _history(self, run_id: str) -> History:
        name, no_events = self.graph.name, GetSessionConfig(num_recent_events=0)
        # The marker first, as another process may be adding to the log.
        async with self._sessions.service() as service:
            session = await service.get_session(**address(name, run_id), config=no_events)
        size = max(marked_sizes(session.state if session else {}).values(), default=0)
        return History(await self._sessions.events(name, run_id), size)

    async def _discard(self, run_id: str) -> None:
        await self._sessions.delete([(self.graph.name, run_id)])

    async def _carry_out(
        self,
        built: _Built,
        invocation: Invocation,
        resumed: str | None,
        parts: list[types.Part],
    ) -> None:
        """Has ADK run the workflow, in a new session unless an invocation's id is `resumed`."""
        run, handed_over = invocation.run, built.program.handed_over
        where, id = address(self.graph.name, run.id), resumed or f"e-{uuid4()}"
        invocation.driven, invocation.durable = True, self.store.durable

        async def invoke() -> None:
            async with self._sessions.service() as service:
                if not resumed:
                    await _create_session(service, where)
                runner = runners.Runner(
                    app_name=where["app_name"], node=built.workflow, session_service=service
                )
                events = runner.run_async(
                    user_id=where["user_id"],
                    session_id=where["session_id"],
                    invocation_id=id,
                    new_message=types.Content(role="user", parts=parts) if parts else None,
                )
                async with aclosing(events):
                    async for _ in events:
                        pass

        handed_over[id] = invocation
        try:
            with within_span(current_span() or run.first_span):  # a resume joins the run's trace
                await _stopping_gently(invoke(), invocation)
        finally:
            del handed_over[id]
            if invocation.storing_end:  # an end that was not stored does not count
                run.status, run.error = "running", None
        if invocation.fault:
            raise invocation.fault
        if run.status == "running":  # ADK only replays a run that crashed as it was ending
            pending = ", ".join(sorted(run.frame.position.pending))
            run.end(miswired(f"it ended before {pending}") if pending else None)


async def _create_session(service: BaseSessionService, where: dict[str, Any]) -> None:
    try:
        await service.create_session(**where)
    except AlreadyExistsError:  # the process died before any progress was stored
        await service.delete_session(**where)
        await service.create_session(**where)


def _waking(events: Sequence[Event], replies: Replies) -> list[types.Part]:
    """The function responses without which ADK would leave a paused node waiting.

    The replies themselves go in the run's records, which keep their types and hide their secrets.
    """
    last = next(event for event in reversed(events) if event.author != "user")
    asked = sorted(last.long_running_tool_ids or ())
    woken = [id for id in asked if id in replies] or asked[:1]
    return responding({id: {"resumed_by": "flowc"} for id in woken})


async def _stopping_gently(work: Coroutine[Any, Any, None], invocation: Invocation) -> None:
    """If cancelled, it stops the flow's work, and lets ADK store what had finished."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        invocation.cancel()
        with suppress(Exception):
            await task
        raise
