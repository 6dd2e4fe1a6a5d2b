"""Chat messages, between flowc's form (`role`) and the one that LangGraph's clients use (`type`).

The state keeps flowc's form, so that it is the same on every target. What is shown has both.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from langchain_core import messages as langchain
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from flowc.engine import PROVIDER_FIELDS, FlowGraph, InputError, Json, Message, Reset

_TYPES = {
    "user": "human",
    "assistant": "ai",
    "tool": "tool",
    "system": "system",
    "developer": "system",
}
#: JavaScript's names for the keys of a content part.
_PART_KEYS = {"mimeType": "mime_type", "data": "base64"}
_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, NotImplementedError)
REMOVE = "remove"


def message_fields(graph: FlowGraph) -> frozenset[str]:
    """The histories of its models' nodes, and a list of dicts that is called `messages`."""
    fields = graph.schema.fields
    found = {name for name in graph.histories if fields[name].element is not None}
    if "messages" in fields and fields["messages"].element in (Message, dict):
        found.add("messages")
    return frozenset(found)


# What clients send


def taken(field: str, given: Any, element: Any) -> list[Any]:
    """One message or a list of them, in flowc's form. Whatever is no message stays as it is."""
    takes_ids = "id" in getattr(element, "model_fields", ["id"])
    try:
        return [_taken(each, takes_ids) for each in (given if isinstance(given, list) else [given])]
    except _UNREADABLE:
        # LangChain's error would quote the message.
        raise InputError(
            f"Invalid input: {field}: a message cannot be read. Send one such as "
            '{"type": "human", "content": "Hello"}, with text or a list of parts as its content.'
        ) from None


def _taken(given: Any, takes_ids: bool = True) -> Any:
    if _type_of(given):
        calls = given.get("tool_calls") or ()
        is_shown = given.get("type") == _type_of(given) or any("args" in call for call in calls)
        return _as_stored(given) if is_shown else given
    if isinstance(given, Mapping):
        if (kind := given.get("role", given.get("type"))) == REMOVE:
            return {"type": REMOVE, "id": given["id"]}
        if kind not in ("constructor", *_TYPES, *_TYPES.values()):
            return given
        if isinstance(parts := given.get("content"), list):
            given = {**given, "content": list(map(_standard_part, parts))}
    elif isinstance(given, list) and len(given) == 2:  # a tuple, after JSON
        given = tuple(given)
    elif not isinstance(given, str | tuple | langchain.BaseMessage):
        return given
    (message,) = langchain.convert_to_messages([given])
    if isinstance(message, langchain.RemoveMessage):
        return {"type": REMOVE, "id": message.id}
    (converted,) = langchain.convert_to_openai_messages([message])
    if converted["role"] == "tool":
        converted.pop("name", None)  # it is shown from the call
    if kept := message.additional_kwargs.get(PROVIDER_FIELDS):
        converted[PROVIDER_FIELDS] = kept
    return converted | ({"id": message.id} if message.id and takes_ids else {})


def _standard_part(part: Any) -> Any:
    if isinstance(part, Mapping) and "mimeType" in part:
        return {_PART_KEYS.get(key, key): value for key, value in part.items()}
    return part


def _as_stored(message: Mapping[str, Any]) -> Message:
    """A message that a client was shown, and has sent back."""
    added = ("type", "name") if message["role"] == "tool" else ("type",)
    stored = {key: value for key, value in message.items() if key not in added}
    if calls := stored.get("tool_calls"):
        stored["tool_calls"] = list(map(_stored_call, calls))
    return stored


def _stored_call(call: Mapping[str, Any]) -> dict[str, Any]:
    """The client may have edited either form of it."""
    function = call.get("function", {})
    was = _shown_call({"function": function})
    if any(call.get(key, was[key]) != was[key] for key in ("name", "args")):
        edited = was | {key: call[key] for key in ("name", "args") if key in call}
        function = {"name": edited["name"], "arguments": json.dumps(edited["args"])}
    return {"id": call.get("id"), "type": "function", "function": function}


def merged_by_id(given: list[Any], stored: Sequence[Any], shown: Sequence[Any]) -> Any:
    """The write that has the effect of LangGraph's `add_messages`, where ids are concerned.

    A message with a known id takes that one's place, and a `RemoveMessage` drops it.
    """
    places = {_id_of(message): place for place, message in enumerate(shown) if _id_of(message)}
    kept, fresh = dict(enumerate(stored)), itertools.count(len(stored))
    for message in given:
        place = places.get(id := _id_of(message))
        if id and message.get("type") == REMOVE:
            if id == REMOVE_ALL_MESSAGES:
                kept, places = {}, {}
            elif place is None:
                raise InputError(f"Invalid input: there is no message {id!r} to remove.")
            else:
                kept.pop(place, None)
        elif place is None:
            kept[place := next(fresh)] = message
            places.update({id: place} if id else {})
        elif place >= len(stored) or not _is_unchanged(message, shown[place]):
            kept[place] = message
        else:
            kept[place] = stored[place]  # it may have been removed just before
    kept = dict(sorted(kept.items()))
    _drop_stray_results(kept, stored)
    merged = list(kept.values())
    if all(kept.get(place) == message for place, message in enumerate(stored)):
        return merged[len(stored) :]
    return Reset(merged)


def _is_unchanged(message: Any, shown: Any) -> bool:
    """A client may have made one of LangChain's objects of it, which cannot hold all of it."""
    if message == _taken(shown):
        return True
    with suppress(*_UNREADABLE):
        again = _taken(langchain.convert_to_messages([shown])[0])
        return message in (again, {k: v for k, v in again.items() if k != PROVIDER_FIELDS})
    return False


def _drop_stray_results(kept: dict[int, Any], stored: Sequence[Any]) -> None:
    """Providers refuse a call with two results, and a result without its call.

    The last turn may have been closed by notes that the client has not seen. So a chat UI adds
    results of its own for the calls that it takes for open, or removes only the asking message.
    """
    places = reversed(range(len(stored)))
    asking = next((place for place in places if _type_of(stored[place]) != "tool"), None)
    if asking is None or not (asked := _call_ids(stored[asking])):
        return
    unanswered = _call_ids(kept.get(asking))
    for place in [place for place in kept if place > asking]:
        if _type_of(kept[place]) != "tool":
            break
        if (id := kept[place].get("tool_call_id")) in unanswered:
            unanswered.remove(id)
        elif id in asked:
            del kept[place]


def _call_ids(message: Any) -> list[Any]:
    calls = message.get("tool_calls") if _type_of(message) else None
    return [c.get("id") for c in calls if isinstance(c, Mapping)] if isinstance(calls, list) else []


def _id_of(message: Any) -> str | None:
    id = message.get("id") if isinstance(message, Mapping) else None
    return id if isinstance(id, str) else None


# What clients get


def shown_messages(
    messages: Iterable[Any], id_at: Callable[[int], str], earlier: Sequence[Any] = ()
) -> list[Any]:
    """The `earlier` ones, which are shown already, and these after them."""
    shown = list(earlier)
    for message in messages:
        if kind := _type_of(message):
            message = {**message, "type": kind, "id": message.get("id") or id_at(len(shown))}
            message.setdefault("content", "")
            if isinstance(calls := message.get("tool_calls"), list):
                message["tool_calls"] = list(map(_shown_call, calls))
            elif kind == "tool" and (name := _tool_named(message.get("tool_call_id"), shown)):
                message.setdefault("name", name)
        shown.append(message)
    return shown


def eventual_positions(messages: Sequence[Any], merged: int) -> list[int]:
    """Where each message will be once every call after the first `merged` messages has a result.

    A later call of a turn may have its result while an earlier one waits for approval.
    """
    positions, calls, first, end = list(range(merged)), list[Any](), merged, merged
    for message in messages[merged:]:
        if _type_of(message) == "tool" and message.get("tool_call_id") in calls:
            positions.append(first + calls.index(message["tool_call_id"]))
        else:
            positions.append(end)
            calls, first = _call_ids(message), end + 1
            end = first + len(calls)
    return positions


def as_langchain(shown: Any) -> langchain.BaseMessage | None:
    """One of `shown_messages` as an object, unless LangChain cannot read it."""
    with suppress(ValueError, TypeError, LookupError, AttributeError):
        fields = {key: shown[key] for key in ("id", "name", "tool_call_id") if shown.get(key)}
        if calls := shown.get("tool_calls"):
            fields["tool_calls"] = [{k: call[k] for k in ("id", "name", "args")} for call in calls]
        given = {"role": shown["role"], "content": shown["content"] or "", **fields}
        return langchain.convert_to_messages([given])[0]
    return None


def _type_of(message: Any) -> str | None:
    role = message.get("role") if isinstance(message, Mapping) else None
    return _TYPES.get(role) if isinstance(role, str) else None


def _shown_call(call: Any) -> Any:
    if not (isinstance(call, Mapping) and isinstance(function := call.get("function"), Mapping)):
        return call
    args: Json = None
    with suppress(ValueError, TypeError, RecursionError):  # a model may write anything
        args = json.loads(function.get("arguments", ""))
    return {**call, "name": function.get("name"), "args": args if isinstance(args, dict) else {}}


def _tool_named(id: Any, shown: Sequence[Any]) -> Any:
    """The name of the tool that a result is from, which only the call has."""
    asking = next((each for each in reversed(shown) if _type_of(each) != "tool"), None)
    calls = asking.get("tool_calls") if asking and _type_of(asking) else None
    found = (call for call in calls or () if isinstance(call, Mapping) and call.get("id") == id)
    return next(found, {}).get("name")
