"""Lets one ADK invocation at a time work in a session, within this process.

ADK has no lock. Two invocations of one run would both call its tools, and a stored session turns
down every later event of an invocation once another has written to it.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

from google.adk import Context
from google.adk.agents import InvocationContext
from google.adk.plugins import BasePlugin
from google.adk.sessions import InMemorySessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig
from google.genai import types

from flowc.engine import FlowGraph, ResumeError, ThreadBusy, UsageError, in_forked_child
from flowc_adk.runtime import compat
from flowc_adk.runtime.history import envelope_of, marked_sizes
from flowc_adk.runtime.refusals import with_status

#: ADK does not always say that it has dropped an invocation. One with no node at work for this
#: many seconds gives way to the next, and runs nothing more.
_ABANDONED_AFTER = 2.0
#: After this many seconds without an event, one more read of the session costs next to nothing.
_QUIET = 0.1
_POLL = 0.005
_OWN, _AT_THE_DOOR = "flowc_claims", "flowc_claim_at_the_door"
_held, _lock = WeakSet["Claim"](), threading.Lock()


def _forget_all() -> None:
    global _held, _lock
    _held, _lock = WeakSet(), threading.Lock()


in_forked_child(_forget_all)


class Claim:
    """An invocation's hold on its session, for one run."""

    def __init__(self, graph: FlowGraph, ctx: Context) -> None:
        invocation = ctx.get_invocation_context()
        self._service, self._session = invocation.session_service, invocation.session
        self._invocation_id, self._remembers = ctx.invocation_id, bool(graph.remember)
        self.is_in_memory = isinstance(self._service, InMemorySessionService)
        #: Those of all the flows in this invocation, which are not each other's rivals.
        self._own: list[Claim] = compat.invocation_scratch(ctx).setdefault(_OWN, [])
        #: The id of the event that ends the run. A client may answer it before ADK has wound up.
        self.last_event: str | None = None
        #: Whether an unrelated run was under way in the session. It may have stored nothing yet.
        self.has_company = False
        self.is_paused = False
        self._thread: str | None = None
        self._at_work = self._nodes_begun = 0
        self._idle_since = time.monotonic()
        self._has_met_a_rival = self._has_given_way = False

    @classmethod
    async def of(cls, graph: FlowGraph, ctx: Context) -> Claim:
        """The one that the plugin has taken, or a new one. Raises `ThreadBusy` or `ResumeError`."""
        claim: Claim | None = compat.invocation_scratch(ctx).pop(_AT_THE_DOOR, None)
        if claim is None:
            await (claim := cls(graph, ctx))._take()
        return claim

    async def _take(self) -> None:
        watched: dict[Claim, int] = {}
        while True:
            with _lock:
                for rival in filter(self._is_rival, list(_held)):
                    rival._has_met_a_rival = True
                    watched.setdefault(rival, rival._nodes_begun)
                if any(r._at_work or r._nodes_begun > begun for r, begun in watched.items()):
                    raise with_status(self._refusal(next(iter(watched))))
                # Between two nodes, only waiting tells whether a rival will go on.
                idle = [rival for rival in watched if rival in _held]
                if all(time.monotonic() - r._idle_since > _ABANDONED_AFTER for r in idle):
                    for rival in idle:
                        rival._has_given_way = True
                        _held.remove(rival)
                    self._idle_since = time.monotonic()
                    self.has_company = any(map(self._shares_session, _held))
                    self._own.append(self)
                    _held.add(self)
                    return
            await asyncio.sleep(_POLL)

    async def wait_for_turn(self, thread: str) -> None:
        """Runs of one thread in one invocation, as from a model's parallel calls, go one by one."""
        self._thread = thread
        earlier = [each for each in self._own[: self._own.index(self)] if each._thread == thread]
        while any(each in _held and each._may_go_on() for each in earlier):
            await asyncio.sleep(_POLL)
        if any(each.is_paused for each in earlier):  # its answer starts this one again
            compat.stop_workflow()

    def _may_go_on(self) -> bool:
        return bool(self._at_work) or time.monotonic() - self._idle_since <= _ABANDONED_AFTER

    def _shares_session(self, other: Claim) -> bool:
        if other._own is self._own or _address(other._session) != _address(self._session):
            return False
        # Two services may have one database, or two with the same names in them.
        return other._service is self._service or (
            not (self.is_in_memory or other.is_in_memory)
            and any(event.invocation_id == other._invocation_id for event in self._session.events)
        )

    def _is_rival(self, other: Claim) -> bool:
        if not self._shares_session(other):
            return False
        events = self._session.events
        if other.last_event and any(event.id == other.last_event for event in reversed(events)):
            return False
        # A session in memory takes events from many writers, so unrelated runs may overlap.
        is_related = self._remembers or other._invocation_id == self._invocation_id
        return is_related or not self.is_in_memory

    def _refusal(self, rival: Claim) -> UsageError:
        if rival._invocation_id == self._invocation_id:
            return ResumeError("This run is already running. Wait for it.")
        own = (e for e in self._session.events if e.invocation_id == self._invocation_id)
        error = ResumeError if any(map(envelope_of, own)) else ThreadBusy
        return error("Another run is running in this session. Send this again once it has stopped.")

    def expect_no_node(self) -> None:
        """Nobody waits for it, unless a node begins after all."""
        self._idle_since -= _ABANDONED_AFTER
        self.is_paused = True

    def release(self) -> None:
        with _lock:
            _held.discard(self)

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """Around a node. If the last one fails or is broken off, so is the invocation."""
        with _lock:
            if self._has_given_way:
                stalled = "This run had stalled, and a later message has taken over."
                raise with_status(ResumeError(stalled))
            self._at_work += 1
            self._nodes_begun += 1
        try:
            yield
        except BaseException:
            if self._at_work == 1:
                self.release()
            raise
        finally:
            with _lock:
                self._at_work -= 1
                self._idle_since = time.monotonic()

    async def catch_up(self) -> None:
        """Before an event: lets it be stored after others' events, unless they advanced a run."""
        session, count = self._session, len(self._session.events)
        is_quiet = time.time() - session.last_update_time > _QUIET
        if self.is_in_memory or not (is_quiet or self._has_met_a_rival):
            return
        stored = await self._stored()
        if (
            stored
            and len(session.events) == count  # or a sibling has just brought it up to date
            and marked_sizes(stored.state) == marked_sizes(session.state)
        ):
            compat.adopt_revision(session, stored)

    async def is_outdated(self, marker: str) -> bool:
        """Whether the marker has moved since ADK read the session. Other services check that."""
        stored = await self._stored() if self.is_in_memory else None
        return bool(stored and stored.state.get(marker) != self._session.state.get(marker))

    async def _stored(self) -> Session | None:
        no_events = GetSessionConfig(num_recent_events=0)
        return await self._service.get_session(**_address(self._session), config=no_events)


def _address(session: Session) -> dict[str, str]:
    return {"app_name": session.app_name, "user_id": session.user_id, "session_id": session.id}


class ClaimSession(BasePlugin):
    """Takes the claim before ADK stores anything, so a refused message leaves no trace."""

    def __init__(self, graph: FlowGraph) -> None:
        super().__init__(name="flowc_claim_session")
        self._graph = graph

    async def on_user_message_callback(
        self, *, invocation_context: InvocationContext, user_message: types.Content
    ) -> types.Content | None:
        return await self.before_run_callback(invocation_context=invocation_context)

    async def before_run_callback(
        self, *, invocation_context: InvocationContext
    ) -> types.Content | None:
        ctx = Context(invocation_context)
        try:
            compat.invocation_scratch(ctx)[_AT_THE_DOOR] = await Claim.of(self._graph, ctx)
        except (ResumeError, ThreadBusy) as refusal:
            return compat.refusing(refusal)
        return None

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        for claim in compat.invocation_scratch(Context(invocation_context)).get(_OWN, ()):
            claim.release()

    async def on_run_error_callback(
        self, *, invocation_context: InvocationContext, error: Exception
    ) -> None:
        await self.after_run_callback(invocation_context=invocation_context)
