"""Stores what had finished when ADK stops taking a workflow's events, as when its client leaves."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from itertools import takewhile

from google.adk import Context, Event

from flowc.engine import WAITING, Record
from flowc_adk.runtime import compat
from flowc_adk.runtime.history import SALVAGED, History, LogWriter, marked_run
from flowc_adk.runtime.session_runs import own_events, stored_session

#: How long ADK gets to show that it still stores events, in seconds.
_PATIENCE = 1.0
_POLL = 0.005


async def salvage(workflow: Context, node: Context, writer: LogWriter, yielded: int) -> None:
    """Stores the writer's records that the session lacks. Nodes have `yielded` so many pieces."""
    if not compat.is_outermost(workflow) and not compat.is_aborted(workflow):
        # An agent or a workflow around this one may have stopped it alone, and ADK then goes on.
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                return await _store_through_adk(workflow, node, writer, yielded)
    await _append(workflow, node, writer)


async def _store_through_adk(
    workflow: Context, node: Context, writer: LogWriter, yielded: int
) -> None:
    if records := _records_from(writer, yielded):
        writer.put(event := _event_of(workflow, node), yielded, records, writer.heading)
        await compat.enqueue(node, event)
    while History(own_events(workflow, workflow.session.events)).size < yielded:
        await asyncio.sleep(_POLL)


async def _append(workflow: Context, node: Context, writer: LogWriter) -> None:
    invocation = node.get_invocation_context()
    # Read afresh, as an event that was being stored may or may not have got there.
    session = await stored_session(invocation)
    if session is None or not session.events:
        return
    number = History(own_events(workflow, session.events)).size
    records = _records_from(writer, number)
    known = {event.id for event in invocation.session.events}
    news = list(takewhile(lambda event: event.id not in known, reversed(session.events)))
    # An event makes the session stale for a client that is back. Only finished work is worth that.
    is_back = any(event.author == "user" for event in news)
    if not records or (is_back and all(record["type"] != "entry" for record in records)):
        return
    event = _event_of(workflow, node)
    writer.put(event, number, records, writer.heading | {SALVAGED: True})
    if is_back and marked_run(session.state, writer.marker.key) != writer.marker.run:
        event.actions.state_delta.clear()  # the thread's marker is a later run's
    # ADK's own copy, if that is up to date, as ADK may have more to store with it.
    await invocation.session_service.append_event(session if news else invocation.session, event)


def _event_of(workflow: Context, node: Context) -> Event:
    assert workflow.node is not None
    event = Event(invocation_id=node.invocation_id, author=workflow.node.name, branch=node.branch)
    event.node_info.path = node.node_path
    return event


def _records_from(writer: LogWriter, number: int) -> list[Record]:
    """Those of this piece and the later ones that can be stored without their own events."""
    lacking = [r for n, records in writer.unconfirmed.items() if n >= number for r in records]
    records = list(takewhile(lambda record: not _needs_its_event(record), lacking))
    return records + [r for r in lacking[len(records) :] if r.get("status") == "canceled"]


def _needs_its_event(record: Record) -> bool:
    """ADK has not seen the superstep end or the requests asked, so it will do that again."""
    if record["type"] == "entry":
        return record["entry"] is not None and f"{record['scope']}:{record['key']}" == WAITING
    return record["type"] == "step" or record.get("status") == "paused"
