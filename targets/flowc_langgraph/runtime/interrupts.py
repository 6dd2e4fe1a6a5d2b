"""A run's pending requests as one `interrupt()`, and its replies from `Command(resume=...)`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

from langgraph.config import get_config
from langgraph.constants import CONF
from langgraph.types import interrupt
from pydantic import PlainValidator, WithJsonSchema

from flowc.engine import Reply, ResumeError, Run, as_json_reply, reply_from_dict
from flowc_langgraph.runtime.state_view import storable


class _Refused(Exception):
    """Carries a `ResumeError` past pydantic, which would quote the reply in its own error."""


def ask(run: Run) -> dict[str, Reply]:
    """Interrupts the graph or, once resumed, returns replies that fit. Raises `ResumeError`."""
    requests = run.pending
    shown: dict[str, Any] = {"run_id": run.id, "requests": [r.to_dict() for r in requests]}
    if rejected := run.session.rejected:
        shown["rejected"] = rejected
    ids = [request.id for request in requests]
    # LangGraph may hand a subgraph the same answer again, at a later pause.
    needs_ids = len(ids) != 1 or "|" in get_config()[CONF]["checkpoint_ns"]

    def checked(given: Any) -> dict[str, Reply]:
        try:
            found = _replies(given, ids, needs_ids).items()
            replies = {id: as_json_reply(reply, may_be_python=True) for id, reply in found}
            run.check(replies)
        except ResumeError as error:
            raise _Refused(error) from None
        return replies

    # LangGraph replays an answer for good, unless its schema has refused it.
    form = {"type": "object", "properties": {id: {"type": "object"} for id in ids}}
    schema: Any = Annotated[Any, PlainValidator(checked), WithJsonSchema(form)]
    try:
        replies: dict[str, Reply] = interrupt(storable(shown), response_schema=schema)
    except _Refused as refused:
        raise refused.args[0] from None
    return replies


def _replies(given: Any, ids: list[str], needs_ids: bool) -> dict[str, Reply]:
    if isinstance(given, Mapping) and not given.keys() & {"approve", "value"}:
        return {id: reply_from_dict(reply) for id, reply in given.items()}
    reply = reply_from_dict(given)
    if needs_ids:
        raise ResumeError(f"Give each reply by its id, as in {{{ids[0]!r}: reply}}.")
    return {ids[0]: reply}
