"""Stores what had finished when ADK stops taking a workflow's events, as when its client leaves."""

from __future__ import annotations

from itertools import takewhile

from google.adk import Context, Event

from flowc.engine import WAITING, Record
from flowc_adk.runtime.history import History, LogWriter, marked_run
from flowc_adk.runtime.session_runs import own_events, stored_session


async def salvage(workflow: Context, node: Context, writer: LogWriter) -> None:
    """Appends the writer's records that the session lacks, as an event of `node`."""
    invocation = node.get_invocation_context()
    # Read afresh, as an event that was being stored may or may not have got there.
    session = await stored_session(invocation)
    if session is None or not session.events or workflow.node is None:
        return
    number = History(own_events(workflow, session.events)).size
    lacking = [r for n, records in writer.unconfirmed.items() if n >= number for r in records]
    records = list(takewhile(lambda record: not _needs_its_event(record), lacking))
    records += [r for r in lacking[len(records) :] if r.get("status") == "canceled"]
    known = {event.id for event in invocation.session.events}
    news = list(takewhile(lambda event: event.id not in known, reversed(session.events)))
    # An event makes the session stale for a client that is back. Only finished work is worth that.
    is_back = any(event.author == "user" for event in news)
    if not records or (is_back and all(record["type"] != "entry" for record in records)):
        return
    event = Event(invocation_id=node.invocation_id, author=workflow.node.name)
    event.node_info.path = node.node_path
    writer.put(event, number, records, writer.heading)
    if is_back and marked_run(session.state, writer.marker.key) != writer.marker.run:
        event.actions.state_delta.clear()  # the thread's marker is a later run's
    # ADK's own copy, if that is up to date, as ADK may have more to store with it.
    await invocation.session_service.append_event(session if news else invocation.session, event)


def _needs_its_event(record: Record) -> bool:
    """ADK has not seen the superstep end or the requests asked, so it will do that again."""
    if record["type"] == "entry":
        return record["entry"] is not None and f"{record['scope']}:{record['key']}" == WAITING
    return record["type"] == "step" or record.get("status") == "paused"
