"""Drives a generated module's export through ADK's own `Runner`, as `adk api_server` does."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from functools import cached_property
from types import ModuleType
from typing import Any, TypeVar

from google.adk import Event, Runner
from google.adk.agents import RunConfig
from google.adk.apps import App
from google.adk.workflow import BaseNode
from google.genai import types

from flowc.engine import (
    ClientMisled,
    FlowcError,
    FlowError,
    Inexpressible,
    Json,
    NativeClient,
    Place,
    Probe,
    Resume,
    ResumeError,
    RunLog,
    Seen,
    StoreLocation,
    UsageError,
    open_store,
)
from flowc_adk.client.sessions import Sessions, address
from flowc_adk.compile.names import app_name
from flowc_adk.runtime import app_of, compat, forcing_workflow, refusals
from flowc_adk.runtime.final_event import only_chats
from flowc_adk.runtime.history import History
from flowc_adk.runtime.inputs import FIELDS
from flowc_adk.runtime.opening import RERUN
from flowc_adk.runtime.requests import asked_in, first_id, refusal_in, responding
from flowc_adk.runtime.sealed_messages import SEALED, input_may_hold_secret, reply_may_hold_secret

S = TypeVar("S")


class AdkClient(NativeClient[S]):
    """A thread is a session."""

    target = "adk"

    def __init__(self, module: ModuleType, probe: Probe, store: StoreLocation = None) -> None:
        super().__init__(module, probe, store)
        self._app = _exported(module)
        self._store = open_store(store)
        self._sessions = Sessions(self._store)

    @cached_property
    def _forcing_app(self) -> App:
        with self.probe.attached():
            return app_of(forcing_workflow(self.graph))

    async def _send_input(self, place: Place, input: Json, *, force: bool) -> Seen:
        runs = await self._runs(place)
        if (
            self.graph.remember
            and runs
            and self._log_of(runs[-1]).progress.status in ("failed", "running")
        ):
            raise Inexpressible(
                "ADK's client cannot cancel a run, so a new one gives up the session's failed "
                "or crashed run, where a runner would keep the thread for it."
            )
        app = self._forcing_app if force else self._app
        return await self._send(
            app, place, [types.Part(text=json.dumps(input), part_metadata=FIELDS)]
        )

    async def _send_replies(self, place: Place, replies: Mapping[str, Json], how: Resume) -> Seen:
        events = await self._events_of_run(place)
        was_forced = any(map(compat.is_forced, events))
        app = self._forcing_app if how.force or was_forced else self._app
        config = RunConfig(custom_metadata={RERUN: list(how.rerun)} if how.rerun else None)
        # A reply names its own run, as in a chat client.
        invocation = None if replies else events[0].invocation_id
        asked = {first_id(id): id for id in asked_in(events)}
        replies = {asked.get(id, id): reply for id, reply in replies.items()}
        try:
            seen = await self._send(
                app, place, responding(replies), run_config=config, invocation_id=invocation
            )
        except ValueError as error:
            if isinstance(error, FlowcError) or replies.keys() <= {*asked.values()}:
                raise
            raise ResumeError(f"ADK has refused the replies. {error}") from error
        if not replies and seen == Seen():  # ADK does not repeat requests that still stand
            return _seen([event for event in events if event.long_running_tool_ids][-1:])
        return seen

    async def _load(self, place: Place) -> RunLog | None:
        return self._log_of(events) if (events := await self._events_of_run(place)) else None

    def _log_of(self, events: Sequence[Event]) -> RunLog:
        return History(events).log(self.probe.deployments[0].sealer)

    async def _disconnect(self) -> None:
        await self._store.io(self._store.close)

    async def _runs(self, place: Place) -> list[list[Event]]:
        await self._sessions.prepare()
        invocations: dict[str, list[Event]] = {}
        for event in await self._sessions.events(self.graph.name, place.thread):
            invocations.setdefault(event.invocation_id, []).append(event)
        return [events for events in invocations.values() if History(events).size]

    async def _events_of_run(self, place: Place) -> list[Event]:
        for events in reversed(await self._runs(place)):
            if self._log_of(events).progress.run_id == place.run_id:
                return events
        return []

    async def _send(self, app: App, place: Place, parts: list[types.Part], **options: Any) -> Seen:
        await self._sessions.prepare()
        where, given = address(self.graph.name, place.thread), list[Event]()
        async with self._sessions.service() as service:
            runner = Runner(
                app=app,
                app_name=where.pop("app_name"),
                session_service=service,
                auto_create_session=True,
            )
            message = types.Content(role="user", parts=parts) if parts else None
            try:
                async with aclosing(
                    runner.run_async(**where, new_message=message, **options)
                ) as events:
                    async for event in events:
                        given.append(event)
            except FlowError as failure:
                seen = Seen(failure=failure)
            else:
                seen = _seen(given)
            if given and seen == Seen() and only_chats(self.graph):  # its messages are in the state
                session = await service.get_session(**address(self.graph.name, place.thread))
                state = session.state if session else {}
                seen = Seen({name: state.get(name) for name in self.graph.schema.outputs})
        if message:
            await self._check_no_secret_is_stored(place, message)
        return seen

    async def _check_no_secret_is_stored(self, place: Place, sent: types.Content) -> None:
        events = await self._sessions.events(self.graph.name, place.thread)
        stored = next(event for event in reversed(events) if event.author == "user")
        if replies := stored.get_function_responses():
            is_open = any(
                reply_may_hold_secret(events, reply) and SEALED not in (reply.response or ())
                for reply in replies
            )
        else:
            is_open = stored.content == sent and input_may_hold_secret(self.graph, sent)
        if is_open:
            raise ClientMisled(
                "ADK has stored a message with a secret unsealed, as agent.py exports no `app` "
                "that seals it. Run `flowc compile` again."
            )


def _seen(events: Sequence[Event]) -> Seen:
    for refusal in filter(None, map(refusals.refusal_in, events)):
        raise refusal
    asked = asked_in(events)
    # A join has an output too, but only for the node after it.
    outputs = [event.output for event in events if len(event.node_info.output_for or ()) > 1]
    return Seen(
        output=outputs[-1] if outputs else None,
        requests={first_id(id): args["payload"] for id, args in asked.items()},
        refusal=next(filter(None, map(refusal_in, asked.values())), None),
    )


def _exported(module: ModuleType) -> App:
    """What ADK's loader takes from an `agent.py`: its `app`, or else its `root_agent`."""
    if isinstance(app := getattr(module, "app", None), App):
        return app
    if not isinstance(agent := getattr(module, "root_agent", None), BaseNode):
        raise UsageError("The generated agent.py exports no agent. Run `flowc compile` again.")
    return App.model_construct(name=app_name(module.FLOW.name), root_agent=agent)
