"""What has finished within the current superstep, so that it is not done again.

An id is `<scope>:<key>`. The scope of a call, a question or an item is the visit (or item, or call)
that made it. An entry is JSON, with some of these keys:

- `value` or `error`: how it finished. `paused`: the requests that it waits for.
- `request`: what was asked. `reply`: what was answered.
- `model`: it is a model call. `loose`: a node that runs again need not claim it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from flowc.kernel.progress import Scopes, Sink, put_entry
from flowc.state.codec import Json

Entry = dict[str, Json]
_WAITING = "run:waiting"


class Journal:
    __slots__ = ("scopes", "sinks")

    def __init__(self, sinks: list[Sink], scopes: Scopes | None = None) -> None:
        self.sinks = sinks
        self.scopes: Scopes = {scope: dict(entries) for scope, entries in (scopes or {}).items()}

    def get(self, id: str) -> Entry:
        """The entry, or an empty one."""
        if not self.scopes:
            return {}
        scope, _, key = id.rpartition(":")
        return self.scopes.get(scope, {}).get(key, {})

    def put(self, id: str, entry: Entry | None) -> None:
        scope, _, key = id.rpartition(":")
        put_entry(self.scopes, scope, key, entry)
        for sink in self.sinks:
            sink({"type": "entry", "scope": scope, "key": key, "entry": entry})

    def update(self, id: str, **changes: Any) -> None:
        self.put(id, self.get(id) | changes)

    def drop(self, id: str, *keys: str) -> None:
        self.put(id, {k: v for k, v in self.get(id).items() if k not in keys} or None)

    def forget(self, scope: str, chosen: Callable[[str, Entry], bool]) -> None:
        """Makes the chosen calls run again. Their approvals stand.

        They may end differently this time, so what came after them need not be claimed.
        """
        diverged = False
        for key, entry in list(self.scopes.get(scope, {}).items()):
            if chosen(key, entry):
                diverged = True
                self.drop(f"{scope}:{key}", "value", "error", "model")
                entry = self.get(f"{scope}:{key}")
            if diverged and entry and "loose" not in entry:
                self.update(f"{scope}:{key}", loose=True)

    def unanswered(self, ids: Iterable[str]) -> list[str]:
        return [id for id in ids if "reply" not in self.get(id)]

    @property
    def waiting(self) -> list[str]:
        """The requests that the run last paused for, answered since or not."""
        return list(self.get(_WAITING).get("paused", ()))

    @waiting.setter
    def waiting(self, ids: list[str]) -> None:
        if ids != self.waiting:
            self.put(_WAITING, {"paused": ids} if ids else None)
