"""The runs that one workflow has in an ADK session, which is their thread."""

from __future__ import annotations

from collections.abc import Iterable

from google.adk import Context, Event
from google.adk.agents import InvocationContext
from google.adk.sessions import Session

from flowc.engine import (
    FlowGraph,
    InputError,
    LogGap,
    MissingKey,
    ResumeError,
    RunLog,
    Sealer,
    ThreadBusy,
    digest,
)
from flowc_adk.runtime import compat
from flowc_adk.runtime.history import (
    CAUSES,
    MARKER,
    History,
    Marker,
    envelope_of,
    marked_run,
    marked_sizes,
)
from flowc_adk.runtime.requests import asked_in, first_id

_REFUSALS = {error.__name__ for error in (InputError, MissingKey, ThreadBusy)}


def marker_of(graph: FlowGraph, workflow: Context) -> Marker:
    """A thread needs only one, as only its last run can go on."""
    run = _run_key(workflow.invocation_id, compat.workflow_path(workflow))
    return Marker(MARKER + (compat.workflow_place(workflow) if graph.remember else run), run)


def own_events(workflow: Context, events: Iterable[Event]) -> list[Event]:
    """Those of the workflow's nodes, in this run."""
    invocation = workflow.invocation_id
    path, place = compat.workflow_path(workflow), compat.workflow_place(workflow)
    return [
        event
        for event in events
        if event.invocation_id == invocation and compat.workflow_path_of(event, place) == path
    ]


async def stored_session(invocation: InvocationContext) -> Session | None:
    """The whole session, as the service has it now."""
    own = invocation.session
    return await invocation.session_service.get_session(
        app_name=own.app_name, user_id=own.user_id, session_id=own.id
    )


def _run_key(invocation_id: str, path: str) -> str:
    return digest([invocation_id, path], 8)


class SessionRuns:
    def __init__(self, graph: FlowGraph, workflow: Context) -> None:
        self._graph, self._workflow, self._session = graph, workflow, workflow.session
        self.marker = marker_of(graph, workflow)
        self.events = compat.unrewound(self._session.events)
        self._sizes = marked_sizes(self._session.state)
        self.own = History(own_events(workflow, self.events), self._sizes.get(self.marker.run, 0))

    async def is_first(self) -> bool:
        """Whether no run of any flow has been in the session, not even one that was rewound."""
        return not self._sizes and not any(map(envelope_of, await self.all_events()))

    async def check_is_new(self) -> None:
        """For a run of which no piece is to be seen: raises if it has begun all the same."""
        workflow, session = self._workflow, self._session
        if any(map(envelope_of, own_events(workflow, session.events))):
            raise ResumeError("This run has been rewound. Start a new one, with no invocation id.")
        if workflow.user_content is None and any(
            map(envelope_of, own_events(workflow, await self.all_events()))
        ):
            raise lost("the log of this run")
        # A client that retries the session's last invocation must not set a refused message off.
        refusals = {event.error_code or "" for event in self.own.events} & _REFUSALS
        if refusals and compat.is_outermost(workflow):
            raise ResumeError(f"This message was refused with {min(refusals)}. Send it again.")
        # The thread's marker has gone on to a later run, so it cannot vouch for this one.
        has_begun = False
        for event in self.events if self._graph.remember else ():
            if event.invocation_id == workflow.invocation_id:
                has_begun = True
            elif has_begun and envelope_of(event):
                raise ResumeError("The session has moved on since this message. Start a new run.")

    def has_moved_on(self) -> bool:
        """Whether the thread has a later run than this one."""
        marked = marked_run(self._session.state, self.marker.key)
        return (marked or next(reversed(self._runs(self.events)))) != self.marker.run

    async def thread_log(self, sealer: Sealer) -> RunLog:
        """What a new run goes on from. ADK cannot cancel a run, so only a paused one is waited for.

        The last run is enough, unless it is of format 1 and did not finish.
        """
        runs = self._runs(self.events)
        if (marked := marked_run(self._session.state, self.marker.key)) and marked not in runs:
            raise lost("the log of the thread's last run")
        for key, events in reversed(runs.items()):
            history = History(events, self._sizes.get(key, 0))
            past = (log := history.log(sealer)).progress
            if past.status == "paused":
                raise _waiting(events)
            if past.status == "done" or history.heading.get("carries"):
                return log
        if len(self._runs(compat.unrewound(await self.all_events()))) > len(runs):
            raise lost("the log of the thread's earlier runs")
        return RunLog()

    def check_none_is_paused(self) -> None:
        """For a message that is no input. It may have been meant as an answer."""
        for events in list(self._runs(self.events).values())[-1:]:
            if events[-1].long_running_tool_ids:
                raise _waiting(events)

    def is_asked_by_another(self, ids: Iterable[str]) -> bool:
        """Whether another run, which has no tag either, waits under one of these ids."""
        runs, ids = self._runs(self.events), set(ids)
        del runs[self.marker.run]
        waiting = (id for run in runs.values() for id in run[-1].long_running_tool_ids or ())
        return not ids.isdisjoint(map(first_id, waiting))

    def _runs(self, events: Iterable[Event]) -> dict[str, list[Event]]:
        """The events that carry each run's pieces, the oldest run first."""
        place, runs = compat.workflow_place(self._workflow), dict[tuple[str, str], list[Event]]()
        for event in filter(envelope_of, events):
            if path := compat.workflow_path_of(event, place):
                runs.setdefault((event.invocation_id, path), []).append(event)
        return {_run_key(*where): of_run for where, of_run in runs.items()}

    async def all_events(self) -> list[Event]:
        """With those that the caller has left out. Format 1 has no marker to tell of them."""
        invocation = self._workflow.get_invocation_context()
        is_trimmed = invocation.run_config and invocation.run_config.get_session_config
        return ((is_trimmed and await stored_session(invocation)) or self._session).events


def _waiting(run: list[Event]) -> ThreadBusy:
    pauses = [event for event in run if event.long_running_tool_ids]
    requests = [asked["payload"] for asked in asked_in(pauses[-1:]).values()]
    questions = " ".join(each["question"] or f"Approve {each['tool']}?" for each in requests)
    return ThreadBusy(
        f"A run in this session is paused, and waits for an answer: {questions} Text does not "
        "answer it. Use the request's form, or send a function response. Nothing was run."
    )


def lost(what: str) -> LogGap:
    return LogGap(
        f"The session lacks {what}, so the state is unknown. {CAUSES} "
        "Restore what is missing, or start a new session. Nothing was run."
    )
