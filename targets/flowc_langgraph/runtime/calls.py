"""One call of `stream` or `astream`, and which of this process's calls may advance a run."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import RunnableConfig

from flowc.engine import ResumeError, in_forked_child
from flowc_langgraph.runtime import compat

#: The key of what LangGraph gets in place of something that it must not store or trace.
TICKET = "flowc:ticket"
_ticks = itertools.count(1)


@dataclass(eq=False)
class GraphCall:
    #: Whether anyone reads the `custom` stream.
    streams_custom: bool = True
    #: Whether anyone sees its nodes' inputs, and whether its subgraphs' steps are streamed.
    is_watched: bool = False
    shows_subgraphs: bool = False
    #: The nodes that have returned without finishing, and have no update to stream.
    unfinished: set[tuple[tuple[str, ...], str]] = field(default_factory=set)
    #: Set once its checkpoint is loaded.
    invocation: Any = None
    #: Its `configurable`, with what it has from the graph and from a node that calls it.
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: Set if the thread may have had runs that the checkpoint does not show: for a fork, and for
    #: a subgraph that its parent may have run before.
    may_be_repeated: bool = False
    #: Its replies or its input, by their tickets.
    given: dict[str, Any] = field(default_factory=dict)
    began: int = field(default_factory=_ticks.__next__)
    #: When it last did something to its run, and how many of its nodes are at work.
    active_at: int = 0
    nodes: int = 0
    #: Whether its caller has a chunk, and has not asked for the next.
    is_parked: bool = False
    #: Whether it has streamed an interrupt, and so has nothing more to run.
    has_stopped: bool = False
    is_superseded: bool = False
    claimed: list[Hashable] = field(default_factory=list)
    is_loaded: bool = False
    #: Why its checkpoint cannot be shown. Raised from a channel, this would skip LangGraph's
    #: clean-up, and leave a write running while the caller closes the checkpointer.
    fault: Exception | None = None

    def ticket_for(self, value: Any) -> dict[str, str]:
        self.given[ticket := os.urandom(8).hex()] = value
        return {TICKET: ticket}

    def leave_out(self, node_config: RunnableConfig) -> None:
        self.unfinished.add(compat.place_of(node_config))

    def note_activity(self) -> None:
        self.active_at = next(_ticks)


#: Set while a call loads its checkpoint.
current_call = ContextVar[GraphCall | None]("current_call", default=None)


def loading_call() -> GraphCall | None:
    """The call whose checkpoint is being loaded. None for `get_state`, even inside a node."""
    if (call := current_call.get()) is None or call.is_loaded:
        return None
    call.is_loaded = True
    return call


class Claims:
    """LangGraph lets any number of calls go on from one checkpoint, and runs the nodes of each."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # the collector may close a stream while it is held
        self._open: dict[GraphCall, None] = {}
        self._holders: dict[Hashable, GraphCall] = {}
        #: When each run was last active, for as long as a call that began before that is open.
        self._released: dict[Hashable, int] = {}

    def open(self, call: GraphCall) -> None:
        with self._lock:
            self._open[call] = None

    def claim(self, call: GraphCall, run_id: str, thread: str) -> None:
        """Raises `ResumeError` if another call has moved the run since this one read it, or may."""
        key = (run_id, thread)
        with self._lock:
            if call not in self._open or (holder := self._holders.get(key)) is call:
                return
            active_at = holder.active_at if holder else self._released.get(key, 0)
            # A caller who has left a stream, as at an interrupt, may never close it.
            if active_at > call.began or (holder and (holder.nodes or not holder.is_parked)):
                raise taken(run_id)
            if holder:
                holder.is_superseded = True
            self._holders[key] = call
            call.claimed.append(key)

    def is_under_way(self, run_id: str, thread: str) -> bool:
        """Whether a call is between two chunks, with work that may not have been stored yet."""
        holder = self._holders.get((run_id, thread))
        return holder is not None and not holder.has_stopped

    def close(self, call: GraphCall) -> None:
        with self._lock:
            self._open.pop(call, None)
            for key in [key for key in call.claimed if self._holders.get(key) is call]:
                del self._holders[key]
                self._released.pop(key, None)
                self._released[key] = call.active_at
            oldest = next(iter(self._open), None)
            while (first := next(iter(self._released), None)) is not None:
                if oldest and oldest.began < self._released[first]:
                    break
                del self._released[first]


@contextmanager
def claiming() -> Iterator[GraphCall]:
    """For work on a thread that is no call of the graph. Enter it before reading the thread."""
    claims.open(call := GraphCall())
    try:
        yield call
        call.note_activity()
    finally:
        claims.close(call)


def taken(run_id: str) -> ResumeError:
    return ResumeError(
        f"Run {run_id!r} is already running or being resumed, by another call on this thread. "
        "Wait for that one, and then read the thread's state."
    )


claims = Claims()
in_forked_child(claims.__init__)  # type: ignore[misc]
