"""Runs a generated workflow on ADK's own `Runner`, behind the interface of every flowc runner."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import aclosing, suppress
from functools import cached_property
from types import ModuleType
from typing import Any, TypeVar, Unpack
from uuid import uuid4

from google.adk import Event, runners
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.sessions import BaseSessionService
from google.adk.workflow import Workflow
from google.genai import types

from flowc.kernel.progress import Progress, Record
from flowc.kernel.run import Run
from flowc.runners.base import Replies, Runner, RunnerOptions
from flowc_adk.runtime.factory import stepping_workflow
from flowc_adk.runtime.history import History
from flowc_adk.runtime.invocation import Invocation
from flowc_adk.runtime.messages import REQUEST_INPUT
from flowc_adk.runtime.nodes import Start
from flowc_adk.runtime.wiring import Wiring, miswired
from flowc_adk.sessions import Sessions, address

S = TypeVar("S")


class AdkRunner(Runner[S]):
    target = "adk"

    def __init__(self, module: ModuleType, **options: Unpack[RunnerOptions]) -> None:
        super().__init__(module.FLOW, **options)
        self.module = module
        self._sessions = Sessions(self.store)
        self._drawn = _Agent(module.build(**{k: v for k, v in options.items() if k != "store"}))

    @cached_property
    def _stepping(self) -> _Agent:
        return _Agent(stepping_workflow(self.graph))

    async def _begin(self, run: Run) -> None:
        invocation, where = self._invocation(run), address(self.graph.name, run.id)
        invocation.note(run.first_record())

        async def begin(service: BaseSessionService) -> None:
            try:
                await service.create_session(**where)
            except AlreadyExistsError:  # the process died before its first event
                await service.delete_session(**where)
                await service.create_session(**where)
            await self._drawn.start(service, invocation)

        await self._carry_out(invocation, begin)

    async def _continue(self, run: Run, replies: Replies, refitting: Sequence[Record]) -> None:
        invocation = self._invocation(run, replies)
        for record in refitting:
            invocation.note(record)

        async def resume(service: BaseSessionService) -> None:
            events = await self._events(service, run.id)
            history = History.of(events)
            if refitting or history.wiring != self._drawn.wiring.digest:
                # ADK cannot replay on other edges, so a new invocation takes the run up.
                await self._stepping.start(service, invocation)
            else:
                waking = _waking(events, replies)
                await self._drawn.invoke(service, invocation, history.invocation, waking)

        await self._carry_out(invocation, resume)

    async def _load(self, run_id: str) -> Progress | None:
        async with self._sessions.service() as service:
            past = History.of(await self._events(service, run_id)).progress()
        return past if past.run_id else None

    async def _discard(self, run_id: str) -> None:
        await self._sessions.delete([(self.graph.name, run_id)])

    async def _events(self, service: BaseSessionService, run_id: str) -> list[Event]:
        session = await service.get_session(**address(self.graph.name, run_id))
        return session.events if session else []

    def _invocation(self, run: Run, replies: Replies | None = None) -> Invocation:
        invocation = Invocation(run, replies)
        invocation.quiet, invocation.durable = True, self.store.durable
        return invocation

    async def _carry_out(
        self, invocation: Invocation, work: Callable[[BaseSessionService], Awaitable[None]]
    ) -> None:
        async def with_service() -> None:
            async with self._sessions.service() as service:
                await work(service)

        await _stopping_gently(with_service(), invocation)
        if invocation.fault:
            raise invocation.fault
        if invocation.run.status == "running":
            invocation.run.end(miswired("it ended while nodes were still pending"))


class _Agent:
    """A built workflow, whose start node takes the runs that the runner has begun or restored."""

    def __init__(self, workflow: Workflow) -> None:
        graph = workflow.graph
        start = next((n for n in graph.nodes if isinstance(n, Start)), None) if graph else None
        if graph is None or start is None:
            raise miswired("it has no start node")
        self.workflow, self.program = workflow, start.program
        self.wiring = self.program.wiring = Wiring(graph.edges)

    async def start(self, service: BaseSessionService, invocation: Invocation) -> None:
        invocation.heading = {"shape": self.program.shape, "wiring": self.wiring.digest}
        message = [types.Part(text=f"flowc run {invocation.run.id}")]
        await self.invoke(service, invocation, f"e-{uuid4()}", message)

    async def invoke(
        self, service: BaseSessionService, invocation: Invocation, id: str, parts: list[types.Part]
    ) -> None:
        where = address(self.program.graph.name, invocation.run.id)
        runner = runners.Runner(
            app_name=where.pop("app_name"), node=self.workflow, session_service=service
        )
        message = types.Content(role="user", parts=parts) if parts else None
        self.program.handed_over[id] = invocation
        try:
            running = runner.run_async(**where, invocation_id=id, new_message=message)
            async with aclosing(running) as events:
                async for _ in events:
                    pass
        finally:
            del self.program.handed_over[id]


def _waking(events: Sequence[Event], replies: Replies) -> list[types.Part]:
    """The function responses without which ADK would leave a paused node waiting.

    The replies themselves are in the run's records, which keep their types and hide their secrets.
    """
    last = next(event for event in reversed(events) if event.author != "user")
    asked = sorted(last.long_running_tool_ids or ())
    return [
        types.Part(
            function_response=types.FunctionResponse(
                id=id, name=REQUEST_INPUT, response={"resumed_by": "flowc"}
            )
        )
        for id in [id for id in asked if id in replies] or asked[:1]
    ]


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
