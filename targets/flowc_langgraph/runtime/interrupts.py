"""A run's pending requests as one `interrupt()`, and its replies from `Command(resume=...)`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

from langgraph.types import interrupt
from pydantic import PlainValidator, WithJsonSchema

from flowc.engine import Answer, Json, Reply, ResumeError, Run, as_json_reply, reply_from_dict
from flowc_langgraph.runtime.calls import TICKET, GraphCall
from flowc_langgraph.runtime.decisions import DECISIONS, action_requests, replies_for
from flowc_langgraph.runtime.state_view import storable

_OPTIONAL = "~"


class _Refused(Exception):
    """Carries a `ResumeError` past pydantic, which would quote the reply in its own error."""


def optional(tag: str) -> str:
    """A tag that a reply may leave out, for a run that is its thread's first as far as it knows."""
    return _OPTIONAL + tag[1:]


def ask(run: Run, tag: str, call: GraphCall, *, is_subgraph: bool) -> dict[str, Reply]:
    """Interrupts the graph or, once resumed, returns replies that fit. Raises `ResumeError`.

    Clients see each request's id with the run's `tag` after it.
    """
    requests = _shown_requests(run, tag)
    shown: dict[str, Any] = {"run_id": run.id, "requests": requests}
    shown |= action_requests(requests)
    if rejected := run.session.rejected:
        shown["rejected"] = {id + tag: why for id, why in rejected.items()}
    ids = [request["id"] for request in requests]

    def checked(given: Any) -> dict[str, Reply] | None:
        if isinstance(given, Mapping) and given.keys() == {TICKET}:
            if given[TICKET] not in call.given:  # an earlier call's, which did not take it
                return None
            given = call.given[given[TICKET]]
        try:
            return read_replies(given, run, tag, is_subgraph=is_subgraph)
        except ResumeError as error:
            raise _Refused(error) from None

    # LangGraph replays an answer for good, unless its schema has refused it.
    form: Json = {"type": "object", "properties": {id: {"type": "object"} for id in ids}}
    if "action_requests" in shown and not is_subgraph:
        form["properties"][DECISIONS] = {"type": "array", "items": {"type": "object"}}
    schema: Any = Annotated[Any, PlainValidator(checked), WithJsonSchema(form)]
    replies: dict[str, Reply] | None = None
    try:
        while replies is None:
            replies = interrupt(storable(shown), response_schema=schema)
    except _Refused as refused:
        raise refused.args[0] from None
    return replies


def read_replies(given: Any, run: Run, tag: str, *, is_subgraph: bool = False) -> dict[str, Reply]:
    """What a client gave as `resume`, if it fits the run's requests. Raises `ResumeError`."""
    requests = _shown_requests(run, tag)
    ids = [request["id"] for request in requests]
    # LangGraph may hand a subgraph the same answer again, at a later pause.
    found = _replies(given, requests, is_subgraph=is_subgraph).items()
    replies = {_own_id(id, tag, ids): as_json_reply(r, may_be_python=True) for id, r in found}
    _check_kinds(replies, run)
    run.check(replies)
    return replies


def _shown_requests(run: Run, tag: str) -> list[Json]:
    return [request.to_dict() | {"id": request.id + tag} for request in run.pending]


def _replies(given: Any, requests: list[Json], *, is_subgraph: bool) -> dict[str, Reply]:
    if isinstance(given, Mapping) and not given.keys() & {"approve", "value", DECISIONS}:
        return {id: reply_from_dict(reply) for id, reply in given.items()}
    first = requests[0]["id"] if requests else "id"
    if isinstance(given, Mapping) and DECISIONS in given:
        replies = replies_for(given[DECISIONS], requests)
        needs_ids = is_subgraph
    else:
        replies = {first: reply_from_dict(given)}
        needs_ids = is_subgraph or len(requests) != 1
    if needs_ids:
        raise ResumeError(f"Give each reply by its id, as in {{{first!r}: reply}}.")
    return replies


def _check_kinds(replies: Mapping[str, Reply], run: Run) -> None:
    """The kernel's own advice names classes, which a client cannot send."""
    for request in run.pending:
        is_question = request.kind == "input"
        if request.id in replies and is_question != isinstance(replies[request.id], Answer):
            advice = (
                'it is a question, which takes {"value": ...}.'
                if is_question
                else 'it asks for approval, and takes {"approve": true} or {"approve": false}.'
            )
            raise ResumeError(f"Invalid answer to {request.id!r}: {advice}")


def _own_id(shown: Any, tag: str, pending: list[str]) -> str:
    if not (str(shown).endswith(tag) or (tag[0] == _OPTIONAL and f"{shown}{tag}" in pending)):
        raise ResumeError(
            f"Request {shown!r} is not pending: it is unknown, or of an earlier run on this "
            f"thread. The run waits for {', '.join(pending)}."
        )
    return str(shown).removesuffix(tag)
