"""Records as they travel through Temporal: inline while small, or else in the payload store."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from flowc.engine import Json, Secrets, StoreError, as_async, digest, dumps

PAYLOADS_VARIABLE = "FLOWC_PAYLOADS"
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
        self._key = key
        #: The run's secrets, once the run is at hand.
        self.secrets = Secrets()

    def pack(self, records: Sequence[Json], room: int = ROOM, standing_for: int = 0) -> list[Part]:
        """`standing_for` is the number of records that a snapshot replaces."""
        if not records:
            return []
        text = dumps(records)
        parts = [Part(count=standing_for or len(records), size=len(text), text=text)]
        # Anyone who can see a workflow can read its history, so secrets stay out of it.
        if len(text) > room or '"$":"secret"' in text or self.secrets.redact(text) != text:
            return [self._store(parts)]
        return parts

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

    def delete(self) -> None:
        with self.folder() as (files, folder), suppress(FileNotFoundError):
            files.rm(folder, recursive=True)

    def _store(self, parts: list[Part]) -> Part:
        data = dumps(parts).encode()
        # The random end keeps a second writer from truncating a file that is being read.
        key = f"{_checksum(data)}-{os.urandom(4).hex()}"
        with self.folder(create=True) as (files, at), files.open(f"{at}/{key}", "wb") as file:
            file.write(data)
            if "file" in files.protocol:
                file.flush()
                os.fsync(file.fileno())
        return Part(count=total(parts, "count"), size=total(parts, "size"), key=key)

    def _read(self, key: str) -> list[Part]:
        with self.folder() as (files, folder):
            data = files.cat_file(f"{folder}/{key}")
            if _checksum(data) != key.partition("-")[0]:
                raise ValueError(f"payload {key} fails its checksum")
        parts: list[Part] = json.loads(data)
        return parts

    @contextmanager
    def folder(self, *, create: bool = False) -> Iterator[tuple[Any, str]]:
        """The `fsspec` file system, and the run's folder in it."""
        import fsspec

        location = os.environ.get(PAYLOADS_VARIABLE) or "~/.flowc/payloads"
        try:
            files, root = fsspec.url_to_fs(location)
            folder = f"{root.rstrip('/')}/{digest(self._key, 16)}"
            if create and "file" in files.protocol:
                Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
            yield files, folder
        except Exception as error:  # each file system has errors of its own
            shown = location.rpartition("@")[2].partition("?")[0]  # without credentials
            raise StoreError(
                f"The payload store {shown!r} cannot be used ({type(error).__name__}: {error}). "
                f"Set {PAYLOADS_VARIABLE} to one folder or URL for all clients and workers."
            ) from error


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]
