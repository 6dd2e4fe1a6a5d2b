"""The fields of messages in one loaded checkpoint, as chat clients get them."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langgraph.types import Overwrite

from flowc.engine import Json
from flowc_langgraph.runtime.message_ids import Numbering, Reservations
from flowc_langgraph.runtime.messages import eventual_positions, shown_messages

#: The channel with each field's `Numbering`, where that is not the one that a run starts with.
IDS = "flowc:ids"


class Transcripts:
    def __init__(self) -> None:
        self.run_id = ""
        self._ids: dict[str, Numbering] = {}
        self._is_stored = True
        self._reserved = defaultdict[str, Reservations](Reservations)
        #: What was last shown of each field, for as long as that has only grown.
        self._shown: dict[str, list[Any]] = {}

    def load(self, stored: Mapping[str, Json]) -> None:
        if self._is_stored:
            self._ids = {name: Numbering(*parts) for name, parts in stored.items()}

    def to_store(self) -> dict[str, Json] | None:
        """The channel's new value, if it has one."""
        if self._is_stored:
            return None
        self._is_stored = True
        return {name: ids.dump() for name, ids in self._ids.items()}

    def ids(self, name: str) -> Numbering:
        return self._ids.get(name) or Numbering.fresh(self.run_id, name)

    def shown(self, name: str, messages: Sequence[Any]) -> list[Any]:
        earlier = self._shown.get(name, [])
        if len(earlier) != len(messages):
            earlier = shown_messages(messages[len(earlier) :], self.ids(name).id_at, earlier)
            self._shown[name] = earlier
        return earlier

    def shown_once(self, name: str, messages: Sequence[Any], merged: int) -> list[Any]:
        """Those after the first `merged` are drafts."""
        ids, positions = self.ids(name), eventual_positions(messages, merged)
        return shown_messages(messages, lambda at: ids.id_at(positions[at]))

    def forget(self) -> None:
        self._shown.clear()

    def begin(self, run_id: str, carried: Mapping[str, tuple[Any, Any]]) -> None:
        """A new run. `carried` has each remembered field, as it was shown and as it is now."""
        kept = {
            name: self.ids(name).after_change(before or (), after or ())
            for name, (before, after) in carried.items()
            if before
        }
        self._is_stored &= kept == self._ids
        self.run_id, self._ids = run_id, kept
        self.forget()

    def seed(self, names: Iterable[str]) -> None:
        """For a thread that is given messages before its first run."""
        self._ids = {name: Numbering.fresh(os.urandom(8).hex()) for name in names} | self._ids
        self._is_stored = False

    def reserve(self, name: str, node: str, position: int, *, anew: bool = False) -> str:
        """The id of the message that a node of the open superstep is going to write."""
        ids = self.ids(name)
        return ids.id_of(self._reserved[name].number(ids, node, position, anew=anew))

    def written(
        self, name: str, node: str, before: Sequence[Any], write: Any, *, adds: bool
    ) -> Any:
        """A node's write, with the ids that its messages will have once it has merged."""
        if type(write) is Overwrite:
            return Overwrite(self.written(name, node, before, write.value, adds=False))
        if not isinstance(write, list):
            return write
        if not adds:
            return shown_messages(write, self.ids(name).after_change(before, write).id_at)
        self._reserved[name].written[node] = places = range(len(before), len(before) + len(write))
        ids = [self.reserve(name, node, position) for position in places]
        return shown_messages(write, ids.__getitem__)

    def change(self, name: str, before: Sequence[Any], change: Mapping[str, Any]) -> None:
        """Follows one field's part of a record."""
        ids, reserved = self.ids(name), self._reserved.pop(name, None)
        if "set" in change:
            now = ids.after_change(before, change["set"] or ())
        else:
            now = reserved.settled(ids, len(before), len(change["add"])) if reserved else ids
        if change.keys() != {"add"} or now is not ids:
            self._shown.pop(name, None)
        if now is not ids:
            self._ids[name], self._is_stored = now, False
