"""A run's log, as the events of an ADK session carry it.

Its pieces travel in `custom_metadata` as JSON text, which every session service stores as it is.
They hold changes only, so a session grows with what a run writes and not with its state's size.

Events can be left out or deleted, and the last would not be missed. So each piece also sets a
marker in the session's state, which says how many pieces the run has.
"""

from __future__ import annotations

import base64
import json
import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from google.adk import Event

from flowc.engine import Record, RunLog, Sealer, StoreError, pack, unpack
from flowc_adk.runtime.compat import INTERNAL

KEY = "flowc"
#: For a flow with fields that are no outputs, which the log would show to every client.
HIDDEN_KEY = INTERNAL + KEY
#: No field's name starts so, and ADK leaves a key with a colon out of any schema's checks.
MARKER = "_flowc:"
#: The one marker that counts no pieces. It lists the keys that runs have written.
SHOWN = f"{MARKER}/shown"
#: Set beside a piece that stands in for those that ADK had not stored. It may yet store them.
SALVAGED = "salvaged"
CAUSES = (
    "ADK events were deleted, or the session was loaded without them, as by `num_recent_events` "
    "or `after_timestamp`."
)


class Marker(NamedTuple):
    """Where in the session's state a run's pieces are counted."""

    key: str
    run: str


def marked_sizes(state: Mapping[str, Any]) -> dict[str, int]:
    """How many pieces each marked run has, by its `Marker.run`."""
    sizes: dict[str, int] = {}
    for key, value in state.items():
        if key.startswith(MARKER) and (run := marked_run(state, key)):
            sizes[run] = max(int(value[1]), sizes.get(run, 0))
    return sizes


def marked_run(state: Mapping[str, Any], key: str) -> str | None:
    """The run that a marker counts. A rewind leaves None there, and a client may write anything."""
    match state.get(key):
        case [str(run), int() | float() as size] if math.isfinite(size):
            return run
    return None


def shown_keys(state: Mapping[str, Any]) -> list[str] | None:
    keys = state.get(SHOWN)
    return [key for key in keys if isinstance(key, str)] if isinstance(keys, list) else None


def envelope_of(event: Event) -> dict[str, Any] | None:
    metadata = event.custom_metadata or {}
    return metadata.get(KEY) or metadata.get(HIDDEN_KEY)


class History:
    """What some events say of one run, which is known to have at least `size` pieces."""

    def __init__(self, events: Iterable[Event], size: int = 0) -> None:
        self.events = list(events)
        envelopes = list(filter(None, map(envelope_of, self.events)))
        stored = {each["number"] for each in envelopes if SALVAGED not in each}
        envelopes = [e for e in envelopes if SALVAGED not in e or e["number"] not in stored]
        # Services order events by the clock, which can go back.
        self._envelopes = sorted(envelopes, key=lambda envelope: envelope["number"])
        self.size = max([size, *(int(last["number"]) + 1 for last in self._envelopes[-1:])])
        #: What the pieces say beside their records, the later over the earlier: see `LogWriter`.
        self.heading: dict[str, Any] = {}
        for envelope in self._envelopes:
            self.heading |= envelope

    def log(self, sealer: Sealer) -> RunLog:
        """Raises `LogGap`, `MissingKey`, or `StoreError` if the events have been changed."""
        try:
            pieces = {int(each["number"]): _records(each, sealer) for each in self._envelopes}
            if len(pieces) < len(self._envelopes):
                raise ValueError("two of its pieces have the same number")
            log = RunLog.of(pieces, size=self.size, causes=CAUSES)
            log.shape = json.loads(self.heading.get("shape", "{}"))
        except (ValueError, LookupError, TypeError) as error:
            raise damaged(error) from error
        log.tag = self.heading.get("tag", "")
        return log


def _records(envelope: Mapping[str, Any], sealer: Sealer) -> Any:
    # Format 1 had `base64` where there was a secret.
    text = envelope.get("records", "").encode() or base64.b64decode(envelope["base64"])
    if envelope["checksum"] != zlib.crc32(text):
        raise ValueError(f"piece {envelope['number']} of its log has been changed")
    return unpack(text.decode(), sealer)


class LogWriter:
    """Puts a run's next pieces on events.

    The `heading` goes with the first, if it has changed. It has the flow's `shape`, the digest of
    the edges as `wiring`, the requests' `tag`, and `carries` if the log holds its thread's memory.
    """

    marker: Marker
    key = KEY

    def __init__(self, stored: History, heading: Mapping[str, Any], sealer: Sealer) -> None:
        self.size, self.heading, self._sealer = stored.size, dict(heading), sealer
        self._stored_heading = stored.heading
        #: The pieces that ADK may not have stored yet, by their numbers.
        self.unconfirmed: dict[int, Sequence[Record]] = {}

    def write(self, event: Event, records: Sequence[Record], **notes: Any) -> None:
        is_known = self.heading.items() <= self._stored_heading.items()
        self.put(event, self.size, records, notes if is_known else self.heading | notes)
        self.unconfirmed[self.size] = records
        self.size, self._stored_heading = self.size + 1, dict(self.heading)

    def put(
        self, event: Event, number: int, records: Sequence[Record], notes: Mapping[str, Any]
    ) -> None:
        # A step empties the journal, so the entries before it need not be stored.
        step = max((i for i, record in enumerate(records) if record["type"] == "step"), default=0)
        kept = [r for i, r in enumerate(records) if i >= step or r["type"] != "entry"]
        text = pack(kept, self._sealer)
        piece = {"number": number, "checksum": zlib.crc32(text.encode()), "records": text}
        event.custom_metadata = {**(event.custom_metadata or {}), self.key: piece | dict(notes)}
        event.actions.state_delta[self.marker.key] = [self.marker.run, number + 1]


def damaged(cause: object) -> StoreError:
    return StoreError(
        f"The run's ADK session is damaged: {cause}. Restore it from a backup, or start a new run."
    )
