"""What has finished within the current superstep, so that it is not done again.

An id is `<scope>:<key>`. The scope of a call, a question or an item is the visit (or item, or call)
that made it. An entry is JSON, with some of these keys:

- `value` or `error`: how it finished. `paused`: the requests that it waits for.
- `request`: what was asked. `reply`: what was answered.
- `at`: a call's order of finishing, and its place (see `Call.place`).
  `since`: the order when it was made, if others came in between. `took`: its seconds, if any.
- `args`: a call's arguments in short. `about`: see `Call.about`.
- `continues`: the key of an earlier call, under whose id this tool's own calls are journaled.
- `lasts`: the node whose next visit it is kept for. `counts_as`: the call that guards have counted.
- `model`: it is a model call. `stem`: what it has been asked as since, if the prompt has changed.
- `returned`: what the tool returned, if the node has not been given it. It has the `value`, or why
  that is `unusable`. `thread`: names a thread that still ran the tool when its caller left.
- `cancelled`: the node gave the call up, this many seconds after its own start.
- `draft`, `answers`: a conversation's message, or the position of a tool's. See `drafts`.
- `loose`: a node that runs again need not come to it. `rerun`: a person wants it made again.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from flowc.kernel.progress import Scopes, put_entry
from flowc.kernel.records import Sink
from flowc.state.codec import Json

Entry = dict[str, Json]
#: The key, in a scope, of what a retry of its work forgets: see `Journal.forget`.
RETRY = "+retry"
_ONLY_BEGUN = {"at", "since", "took", "args", "about", "model", "cancelled", "answers"}
#: The ids of the entries about the run itself.
WAITING, FORCED = "run:waiting", "run:forced"


def has_result(entry: Entry) -> bool:
    """Whether the call's work is done, or may be by now."""
    return "value" in entry or "returned" in entry or "thread" in entry


def is_inside(id: str, outer: str) -> bool:
    """Whether `id` is of a call, an item or a sub-flow's visit, at any depth, within `outer`."""
    return id.startswith(outer) and id[len(outer) : len(outer) + 1] in (":", "/")


class Journal:
    __slots__ = ("has_lasting", "scopes", "sinks")

    def __init__(self, sinks: list[Sink], scopes: Scopes | None = None) -> None:
        self.sinks = sinks
        self.scopes: Scopes = {scope: dict(entries) for scope, entries in (scopes or {}).items()}
        self.has_lasting = bool(scopes and self.lasting())

    def get(self, id: str) -> Entry:
        """The entry, or an empty one."""
        if not self.scopes:
            return {}
        scope, _, key = id.rpartition(":")
        return self.scopes.get(scope, {}).get(key, {})

    def put(self, id: str, entry: Entry | None) -> None:
        scope, _, key = id.rpartition(":")
        put_entry(self.scopes, scope, key, entry)
        if entry and "lasts" in entry:
            self.has_lasting = True
        for sink in self.sinks:
            sink({"type": "entry", "scope": scope, "key": key, "entry": entry})

    def update(self, id: str, **changes: Any) -> None:
        self.put(id, self.get(id) | changes)

    def drop(self, id: str, *keys: str) -> None:
        self.put(id, {k: v for k, v in self.get(id).items() if k not in keys} or None)

    def is_binding(self, scope: str, key: str) -> bool:
        """Whether work that runs again must come to this entry of its scope."""
        entry = self.scopes[scope][key]
        if "loose" in entry:
            return False
        is_only_begun = entry.keys() <= _ONLY_BEGUN
        return not is_only_begun or bool(self.scopes.get(f"{scope}:{key}"))

    def forget(self, scope: str, again: Iterable[str], loose: Iterable[str]) -> None:
        """Makes the calls in `again` run again. Approvals stand, as does what a tool returned.

        They may end differently this time, so the work need not come to those in `loose`, which
        followed them.
        """
        for id in (f"{scope}:{key}" for key in again):
            entry = {k: v for k, v in self.get(id).items() if k not in ("error", "cancelled")}
            if "model" in entry:
                entry = {k: v for k, v in entry.items() if k in ("at", "about", "request", "reply")}
            if entry and not (has_result(entry) or self._has_tool_results_inside(id)):
                entry["loose"] = True
            self.put(id, entry or None)
        for id in (f"{scope}:{key}" for key in loose):
            if (entry := self.get(id)) and entry.get("loose") is not True:
                self.update(id, loose=True)

    def unanswered(self, ids: Iterable[str]) -> list[str]:
        return [id for id in ids if "reply" not in self.get(id)]

    @property
    def waiting(self) -> list[str]:
        """The requests that the run last paused for, answered since or not."""
        return list(self.get(WAITING).get("paused", ()))

    @waiting.setter
    def waiting(self, ids: list[str]) -> None:
        if ids != self.waiting:
            self.put(WAITING, {"paused": ids} if ids else None)

    def lasting(self) -> dict[str, Entry]:
        """The entries that outlast a superstep, by id."""
        scopes = self.scopes.items()
        return {
            f"{s}:{k}": e for s, entries in scopes for k, e in entries.items() if e.get("lasts")
        }

    def calls_inside(self, id: str) -> Iterator[Entry]:
        """The entries of the calls that a tool has made, at any depth."""
        for scope, entries in self.scopes.items() if id in self.scopes else ():
            if scope == id or is_inside(scope, id):
                yield from (entry for entry in entries.values() if "at" in entry)

    def _has_tool_results_inside(self, id: str) -> bool:
        return any(has_result(entry) and "model" not in entry for entry in self.calls_inside(id))
