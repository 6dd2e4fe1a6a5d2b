"""The messages of conversations whose writes have not merged yet, as the journal has them.

A paused run shows them, and a thread keeps them if the run is given up. A draft's entry has a
message's `position` in a field of the run's own state. A tool's result needs no draft, as its
call's entry says which position it `answers`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from flowc.errors import InputError
from flowc.kernel.frame_state import FrameState
from flowc.kernel.journal import Entry, has_result
from flowc.kernel.progress import Scopes
from flowc.kernel.raised import load_error
from flowc.state.codec import Codec, Json, thaw
from flowc.state.media import content_of_result
from flowc.state.schema import Schema, Values
from flowc.state.secrets import describe
from flowc.state.state import State

#: Messages by the field that they are for.
Drafts = dict[str, list[Json]]
_KEY = "+draft-"
NOT_RUN = "This call was not made: the turn was stopped while it waited for approval."
RAN = "This call was made, but the turn was stopped before its result came. Do not repeat it."
IN_DOUBT = "The turn was stopped during this call. It may have had its effect, so check first."


def draft(frame: FrameState, visit: str, node: str, field: str, position: int, said: Json) -> None:
    """Journals a message. If another had its position, those that followed it are dropped."""
    journal, message = frame.session.journal, frame.session.codec.encode(said)
    if (before := journal.get(id := f"{visit}:{_KEY}{position}")).get("draft") == message:
        return
    for key, entry in list(journal.scopes[visit].items()) if before else ():
        if "draft" in entry and entry["position"] > position:
            journal.put(f"{visit}:{key}", None)
    place = {"field": field, "position": position, "order": frame.order_of(node)}
    journal.put(id, {"draft": message, **place, "loose": True})


def drafts_in(journal: Scopes, codec: Codec, *, closed: bool) -> Drafts:
    """In the order that they would merge in. If `closed`, a note answers each open call."""
    conversations = [
        (sorted(found, key=lambda entry: entry["position"]), entries)
        for entries in journal.values()
        if (found := [entry for entry in entries.values() if "draft" in entry])
    ]
    drafts: Drafts = {}
    for found, entries in sorted(conversations, key=lambda each: each[0][0]["order"]):
        said = _conversation(found, entries, codec, closed)
        drafts.setdefault(found[0]["field"], []).extend(said)
    return drafts


def with_drafts(schema: Schema, values: Values, drafts: Mapping[str, list[Json]]) -> Values:
    """Those that a field refuses are left out, as their node's write would have been refused."""
    for name in drafts.keys() & values.keys():
        kept = thaw(values[name]) if schema.fields[name].kind in ("replace", "last") else None
        with suppress(InputError):
            write = {name: [*(kept or ()), *drafts[name]]}
            values = State.merged_onto(schema, values, write)
    return values


def tool_message(tool_call_id: str, content: Json) -> dict[str, Any]:
    return {"role": "tool", "tool_call_id": tool_call_id, "content": content}


def _conversation(
    drafts: Sequence[Entry], entries: Mapping[str, Entry], codec: Codec, closed: bool
) -> Iterator[Json]:
    calls = [entry for entry in entries.values() if "answers" in entry]
    calls.sort(key=lambda entry: entry.get("at", [0])[0])  # a retry's call is the later
    answers = {entry["answers"]: entry for entry in calls}
    drafted = {entry["position"] for entry in drafts}
    for entry in drafts:
        yield (message := codec.decode(entry["draft"]))
        for position, call in enumerate(message.get("tool_calls") or (), entry["position"] + 1):
            if position in drafted:  # a prompt has brought the call with its result
                break
            answer = answers.get(position, {})
            if (content := _result(answer, codec)) is not None or closed:
                yield tool_message(call["id"], _note(answer) if content is None else content)


def _result(entry: Entry, codec: Codec) -> Json:
    if "error" in entry:
        return f"Error: {describe(load_error(entry['error'], codec))}"
    return content_of_result(codec.decode_leniently(entry["value"])) if "value" in entry else None


def _note(entry: Entry) -> str:
    if has_result(entry):
        return RAN
    return NOT_RUN if "request" in entry and "reply" not in entry else IN_DOUBT
