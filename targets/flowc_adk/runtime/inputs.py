"""A run's input: the user's message, and what the caller has put in the session's state."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import Any
from weakref import WeakKeyDictionary

from google.genai import types

from flowc.engine import (
    FlowGraph,
    InputError,
    JsonData,
    Message,
    Values,
    as_json_data,
    parse_json,
    read_number,
)
from flowc_adk.runtime.contents import content_part, message_content, text_of
from flowc_adk.runtime.session_state import CallerState

#: The `part_metadata` of text that is a JSON object of fields. Nobody can type that.
FIELDS = {"flowc": "fields"}
#: The input that takes a message's images and files, if the flow has one.
ATTACHMENTS = "attachments"
#: How text begins if it was meant as a JSON object, well formed or not.
_OBJECT = re.compile(r"""(```\w*\s*)?\{\s*(["'\u2018\u201c}]|//|/\*)""")
_HOW_TO_SEND_FIELDS = f"Send fields as JSON in a part of their own, with part_metadata={FIELDS}."
_chat_histories = WeakKeyDictionary[FlowGraph, str | None]()


class Input:
    """Reads one input. `remembered` has the values that the session's thread carries over."""

    def __init__(self, graph: FlowGraph, state: CallerState, remembered: Values) -> None:
        self._graph, self._inputs, self._remembered = graph, graph.schema.inputs, remembered
        self._fresh = state.fresh
        #: The state that counts, by field. What a thread has merged once is not merged again.
        self.from_state = {
            name: value
            for name, value in state.values.items()
            if name in state.fresh or name not in remembered
        }
        self._fields: dict[str, Any] = {}
        self._state = state
        #: Whether the message is text that the flow has no field for.
        self.is_plain_text = False

    @property
    def theirs(self) -> set[str]:
        """The caller's keys in the session's state, but for those that the message has replaced."""
        stale = self._remembered.keys() - self._fresh
        return {name for name in self._state.values if name in self.from_state or name in stale}

    def read(self, given: Any) -> Any:
        """From a message, or from the node or the agent that runs the workflow."""
        if isinstance(given, str):
            given = types.Content(parts=[types.Part(text=given)])
        if isinstance(given, types.Content):
            self._read_message(given.parts or [])
            sent: Any = JsonData(self._fields)
        else:
            sent = as_json_data({} if given is None else given, may_be_python=True)
        fields = sent.data if isinstance(sent, JsonData) else sent
        if not isinstance(fields, dict):
            self.from_state = {}
        for name in self._names(fields) if self.from_state else ():
            self.from_state.pop(name, None)
        if not self.from_state:
            return sent
        # A session in memory may hold any Python value.
        is_json = isinstance(sent, JsonData) and isinstance(as_json_data(self.from_state), JsonData)
        return sent.part(self.from_state | fields) if is_json else self.from_state | fields

    def _read_message(self, parts: list[types.Part]) -> None:
        for part in filter(is_marked, parts):
            self._fields |= parsed_fields(part.text or "")
        if not (said := [part for part in parts if not is_marked(part)]) and parts:
            return
        text, files = text_of(said), [part for part in said if part.text is None]
        field = self._text_field()
        if files and ATTACHMENTS in self._inputs:
            self._fields[ATTACHMENTS], files = list(map(content_part, files)), []
            said = [part for part in said if part.text is not None]
        if field and not _is_text(self._graph, field):
            self._check_has_no_secret(text)
            if files or text:
                self._add_message(field, said)
            return
        if field and looks_like_fields(text) and len(self._required() or self._inputs) > 1:
            self._add_only(field, text)
        elif field:
            self._check_has_no_secret(text)
            if not (field in self._fresh and self.from_state.get(field)):
                self._fields.setdefault(field, text)
        elif looks_like_fields(text):
            self._fields |= parsed_fields(text)
        elif text.removeprefix("\ufeff").strip() and not self._fresh:  # or it only starts the run
            self.is_plain_text = True
            example = ", ".join(f'"{name}": ...' for name in self._required())
            state = self._graph.state.__name__
            raise InputError(f"Send a JSON object of {state}'s fields: {{{example}}}.")
        if files:
            self._add_message(self._history_for_files(), files)

    def _text_field(self) -> str | None:
        """The field that takes chat text. If there is one, text is never read as JSON."""
        graph, required = self._graph, self._required()
        given = {*self.from_state, *self._remembered, *self._names(self._fields)}
        if missing := [name for name in required if name not in given]:
            takes_text = _is_text(graph, missing[0]) or missing[0] == chat_history(graph)
            return missing[0] if len(missing) == 1 and takes_text else None
        if history := chat_history(graph):
            return history
        candidates = required or list(graph.inputs or ())
        if len(candidates) > 1:  # the others are settings, which the caller gives only once
            candidates = [name for name in candidates if name not in given]
        return candidates[0] if len(candidates) == 1 and _is_text(graph, candidates[0]) else None

    def _required(self) -> list[str]:
        fields = self._graph.state.model_fields
        return [name for name in self._inputs if fields[name].is_required()]

    def _names(self, keys: Iterable[Any]) -> list[str]:
        return [self._graph.schema.input_names.get(key, key) for key in keys]

    def _add_only(self, field: str, text: str) -> None:
        """JSON for a flow that takes text only as the session's state has its other inputs."""
        if self._names(fields := parsed_fields(text)) != [field]:
            raise InputError(
                f"The session's state has the flow's other inputs, so text can set only {field!r}. "
                + _HOW_TO_SEND_FIELDS
            )
        self._fields |= fields

    def _add_message(self, name: str, parts: list[types.Part]) -> None:
        before = self._fields.get(name, self.from_state.get(name))
        if before is None and self._graph.schema.fields[name].kind in ("replace", "last"):
            before = self._remembered.get(name)
        earlier = before if isinstance(before, list) else [] if before is None else [before]
        self._fields[name] = [*earlier, {"role": "user", "content": message_content(parts)}]

    def _history_for_files(self) -> str:
        for name in self._inputs:
            if name in self._graph.histories:
                return name
        raise InputError(
            "The message holds an image or a file, and the flow has no input for it. Send text "
            f"only, or give the flow a history of messages or `{ATTACHMENTS}: list[dict]`."
        )

    def _check_has_no_secret(self, text: str) -> None:
        if may_show_secret(self._graph, text):
            raise InputError(
                "This flow takes a message as text, so a secret in this one would be shown. "
                + _HOW_TO_SEND_FIELDS
            )


def may_show_secret(graph: FlowGraph, text: str) -> bool:
    """Whether it names inputs as JSON does. As text, a secret among them would be shown to all."""
    schema = graph.schema
    if not (looks_like_fields(text) and any(map(schema.may_take_secret, schema.inputs))):
        return False
    keys = "|".join(map(re.escape, schema.input_names))
    return bool(re.search(rf"""["']({keys})["']\s*:""", text))


def chat_history(graph: FlowGraph) -> str | None:
    """The input in which the flow expects the user's message: a history that has no prompt."""
    if graph not in _chat_histories:
        _chat_histories[graph] = _find_chat_history(graph)
    return _chat_histories[graph]


def _find_chat_history(graph: FlowGraph) -> str | None:
    actions = (node.action for flow in graph.family for node in flow.nodes.values())
    talking = [action for action in actions if getattr(action, "history", None)]
    unprompted = {getattr(a, "history", "") for a in talking if not getattr(a, "prompt", None)}
    for name, field in graph.schema.inputs.items():
        if name in graph.histories:
            if name in unprompted:
                return name
        elif name == "messages" and field.element == Message:  # for a node's own `generate`
            return name
    return None


def looks_like_fields(text: str) -> bool:
    return bool(_OBJECT.match(text.removeprefix("\ufeff").strip()))


def keys_in(message: types.Content) -> Collection[str]:
    """The fields that a message names, if read as JSON. Raises `InputError`."""
    parts = message.parts or []
    texts = [part.text or "" for part in parts if is_marked(part)]
    texts += filter(looks_like_fields, [text_of(part for part in parts if not is_marked(part))])
    return [key for text in texts for key in parsed_fields(text)]


def parsed_fields(text: str) -> dict[str, Any]:
    fields = parse_json(text.removeprefix("\ufeff").strip(), "The message", read_number)
    if not isinstance(fields, dict):
        raise InputError(f"The fields are no JSON object. {_HOW_TO_SEND_FIELDS}")
    return fields


def is_marked(part: types.Part) -> bool:
    return part.text is not None and (part.part_metadata or {}).items() >= FIELDS.items()


def _is_text(graph: FlowGraph, name: str) -> bool:
    return graph.schema.fields[name].annotation is str
