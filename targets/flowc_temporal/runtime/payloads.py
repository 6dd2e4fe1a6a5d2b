"""Records as they travel through Temporal: inline while small, or else in the payload store."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from flowc.engine import Json, LogGap, Secrets, as_async, dumps, holds_secret
from flowc_temporal.runtime.folder import SHARE_IT, Folder, shown_location
from flowc_temporal.runtime.sealing import seal, unseal

#: The most bytes of records that one activity returns inline, and that a run's log holds inline.
ROOM, LOG_ROOM = 8_000, 16_000
_PART_BYTES = 120


class Part(TypedDict):
    """Some records as JSON `text`, or the `key` of a stored list of parts.

    They stay text because Temporal's converter sorts the keys of objects.
    """

    count: int
    size: int
    text: NotRequired[str]
    key: NotRequired[str]


def weight(parts: Sequence[Part]) -> int:
    """About how many bytes the parts take in history."""
    return sum(_PART_BYTES + len(part.get("text", "")) for part in parts)


def total(parts: Sequence[Part], measure: Any) -> int:
    return sum(part[measure] for part in parts)  # type: ignore[literal-required]


class Payloads:
    """One run's share of the payload store. Its methods block, and raise `StoreError`."""

    def __init__(self, key: str) -> None:
        self.folder = Folder(key)
        #: The run's secrets, once the run is at hand.
        self.secrets = Secrets()

    def pack(self, records: Sequence[Json], room: int = ROOM, standing_for: int = 0) -> list[Part]:
        """`standing_for` is the number of records that a snapshot replaces."""
        if not records:
            return []
        text = dumps(records)
        parts = [Part(count=standing_for or len(records), size=len(text), text=text)]
        # Sealed text stays out of the history too, so a workflow's validator never needs the key.
        if holds_secret(text) or self.secrets.redact(text) != text:
            parts[0]["text"] = seal(text, self.folder)
        elif len(text) <= room:
            return parts
        return [self._store(parts)]

    def fit(self, parts: list[Part], room: int) -> list[Part]:
        """The same records within `room`. Each is stored once, under a shallow tree of keys."""
        if weight(parts) <= room:
            return parts
        stored = next((index for index, part in enumerate(parts) if "text" in part), len(parts))
        kept = parts[:stored] if weight(parts[:stored]) < room // 2 else []
        return [*kept, self._store(parts[len(kept) :])]

    def unpack(self, parts: Sequence[Part], known: int = 0) -> list[Json]:
        """The records, without reading the parts that the first `known` of them fill."""
        records: list[Json] = []
        waiting = list(reversed(parts))
        while waiting:
            part = waiting.pop()
            if part["count"] <= known:
                known -= part["count"]
            elif "text" in part:
                records += json.loads(part["text"])
                known = 0
            else:
                waiting += reversed(self._read(part["key"]))
        return records

    async def fetch(self, parts: Sequence[Part], known: int = 0) -> list[Json]:
        """`unpack`, in a thread if it needs the store."""
        if all("text" in part for part in parts):
            return self.unpack(parts, known)
        records: list[Json] = await as_async(self.unpack)(parts, known)
        return records

    def _store(self, parts: list[Part]) -> Part:
        data = dumps(parts).encode()
        # The random end keeps a second writer from replacing a file that is being read.
        key = f"{_checksum(data)}-{os.urandom(4).hex()}"
        self.folder.write(key, data)
        return Part(count=total(parts, "count"), size=total(parts, "size"), key=key)

    def _read(self, key: str) -> list[Part]:
        data, store = self.folder.read(key), f"The payload store {shown_location()!r}"
        if data is None:
            raise LogGap(
                f"{store} lacks a part of this run ({key}), so its state is unknown. "
                f"{SHARE_IT} If the part has expired or was deleted, restore it."
            )
        if _checksum(data) != key.partition("-")[0]:
            raise LogGap(f"{store} has a part of this run ({key}) that fails its checksum.")
        parts: list[Part] = json.loads(data)
        for part in parts:
            if "text" in part:
                part["text"] = unseal(part["text"], self.folder)
        return parts


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]
