"""The results of sync tools whose callers have left, by a timeout or a cancellation.

A thread cannot be stopped, so such a tool runs on. Its call's entry names the thread, and whoever
makes that call again, in this process or another, takes the thread's result.
"""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, Literal

from flowc.errors import UnusableResult
from flowc.forks import in_forked_child
from flowc.kernel.journal import Entry, is_inside
from flowc.kernel.late_results import Ending, LateResults
from flowc.kernel.session import Session
from flowc.tools.functions import thread_ended
from flowc.tools.ledger import LedgerEntry

_POLL, _MOST_KEPT = 0.05, 10_000
_threads: dict[str, Future[Ending]] = {}
#: The threads that run on and whose endings a store awaits: each one's call, and what keeps it.
_awaited: dict[Future[Ending], tuple[str, Callable[[Ending], None]]] = {}
in_forked_child(_threads.clear)
in_forked_child(_awaited.clear)


def leave_thread(
    session: Session, id: str, thread: Future[Any], ending: Callable[[], Ending]
) -> str:
    """Sees to it that the thread's `ending()` is kept, and gives the name that finds it."""
    name, ended = f"{session.late_results.kind}-{os.urandom(8).hex()}", Future[Ending]()
    ended.set_running_or_notify_cancel()
    keep = session.late_results.expect(name)

    def finish(_: object) -> None:
        found = ending()
        try:
            keep(found)
        finally:
            _awaited.pop(ended, None)
            ended.set_result(found)

    if session.late_results.kind != LateResults.kind:
        _awaited[ended] = id, keep
    _threads[name] = ended
    for oldest in list(_threads)[:1] if len(_threads) > _MOST_KEPT else ():
        _threads.pop(oldest, None)
    session.threads[id] = name
    thread.add_done_callback(finish)
    return name


def wait_before_exit(seconds: float, announce: Callable[[list[str]], object]) -> None:
    """For a process that will not wait for its threads to end. Ctrl-C cuts the wait short.

    A tool that is given up may have had its effect, so only a person can have it run again.
    """
    try:
        if running := wait(_awaited.copy(), 0.2).not_done:
            announce([id for ended, (id, _) in _awaited.copy().items() if ended in running])
            wait(running, seconds)
    finally:
        for _, keep in _awaited.copy().values():
            keep({"returned": {"unusable": "It was still running when its process ended."}})


async def join_thread(session: Session, id: str) -> None:
    """Waits for the thread that a call's entry names, and journals how it ended."""
    name, warned = session.journal.get(id)["thread"], False
    if ended := _threads.get(name):
        await thread_ended(ended)
    while (ending := await _ending(session, name)) == "running":
        if not warned:
            warned = True
            logging.getLogger("flowc").warning("Waiting for %s, which another process runs.", id)
        await asyncio.sleep(_POLL)
    if not isinstance(ending, dict):
        raise UnusableResult(id, "It was still running in another process when the run stopped.")
    _take(session, id, ending)


async def collect_threads(session: Session, visit_id: str | None, linger: float = 0.0) -> None:
    """Journals the threads that have ended: those of one visit and of past supersteps, or all."""

    def is_past(entry: Entry) -> bool:
        return not entry or "lasts" in entry

    names = {
        id: name
        for id, name in session.threads.items()
        if visit_id is None or is_inside(id, visit_id) or is_past(session.journal.get(id))
    }
    if linger and (ours := [_threads[name] for name in names.values() if name in _threads]):
        await asyncio.wait(map(asyncio.wrap_future, ours), timeout=linger)
    for id, name in names.items():
        if isinstance(ending := await _ending(session, name), dict):
            _take(session, id, ending)


def forget_threads(session: Session, *, for_good: bool) -> None:
    """Frees the results that the run has journaled and, if it has ended for good, the others."""
    for name in [*session.threads_taken, *(session.threads.values() if for_good else ())]:
        _threads.pop(name, None)


async def _ending(session: Session, name: str) -> Ending | Literal["running", "unknown"]:
    if ended := _threads.get(name):
        return ended.result() if ended.done() else "running"
    is_ours = name.startswith(f"{session.late_results.kind}-")
    return await session.late_results.look_up(name) if is_ours else "unknown"


def _take(session: Session, id: str, ending: Ending) -> None:
    if (name := session.threads.pop(id, None)) is None:  # another caller has just taken it
        return
    session.threads_taken.append(name)
    if "ledger" in ending:
        session.ledger.add(LedgerEntry(**ending["ledger"]))
    if entry := session.journal.get(id):
        kept: Entry = {key: part for key, part in entry.items() if key != "thread"}
        late = {"returned": ending["returned"] | {"late": True}} if ending else {}
        session.journal.put(id, kept | late)
