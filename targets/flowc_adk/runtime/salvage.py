"""Stores what had finished when ADK stops taking a workflow's events, as when its client leaves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import takewhile

from google.adk import Context, Event

from flowc.engine import Record
from flowc_adk.runtime.history import KEY, History, own_events, pack


async def salvage(
    workflow: Context,
    node: Context,
    batches: Mapping[int, Sequence[Record]],
    heading: dict[str, str],
) -> None:
    """Appends the records of those `batches` that the session lacks, as an event of `node`."""
    invocation = node.get_invocation_context()
    service, own = invocation.session_service, invocation.session
    # Read afresh, as an event that was being stored may or may not have got there.
    session = await service.get_session(
        app_name=own.app_name, user_id=own.user_id, session_id=own.id
    )
    if session is None:
        return
    number = len(History(own_events(workflow, session.events)).batches)
    lacking = [record for n in sorted(batches) if n >= number for record in batches[n]]
    # ADK has not seen the superstep end, so it will take that step again.
    records = list(takewhile(lambda record: record["type"] != "step", lacking))
    records += [r for r in lacking[len(records) :] if r.get("status") == "canceled"]
    if records:
        event = Event(invocation_id=node.invocation_id, author=node.node_path.partition("@")[0])
        event.node_info.path = node.node_path
        event.custom_metadata = {KEY: pack(number, records) | heading}
        await service.append_event(session, event)
