"""A run's records, as the events of an ADK session carry them.

They travel in `custom_metadata` as JSON text, which every session service stores as it is. Events
hold changes only, so a session grows with what a run writes and not with the size of its state.
"""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from google.adk import Context, Event

from flowc.engine import Progress, Record, Shape, StoreError, dumps
from flowc_adk.compile.names import unforced

KEY = "flowc"
_SECRET = '"$":"secret"'


def pack(number: int, records: Sequence[Record]) -> dict[str, Any]:
    """The run's next batch."""
    # A step empties the journal, so the entries before it need not be stored.
    step = max((i for i, record in enumerate(records) if record["type"] == "step"), default=0)
    text = dumps([r for i, r in enumerate(records) if i >= step or r["type"] != "entry"])
    batch = {"number": number, "checksum": zlib.crc32(text.encode())}
    if _SECRET in text:  # it has to be stored, but need not be legible in traces and logs
        return batch | {"base64": base64.b64encode(text.encode()).decode()}
    return batch | {"records": text}


def own_events(workflow: Context, events: Iterable[Event]) -> list[Event]:
    """Those of the workflow's nodes, in this invocation."""
    invocation, inside = workflow.invocation_id, unforced(f"{workflow.node_path}/")
    return [
        event
        for event in events
        if event.invocation_id == invocation and unforced(event.node_info.path).startswith(inside)
    ]


class History:
    """What some events say of one run."""

    def __init__(self, events: Iterable[Event]) -> None:
        self.batches: list[dict[str, Any]] = []
        self.invocation_id = ""
        #: The digest of the edges that it last ran on, and the flow's shape then, as JSON.
        self.wiring, self.shape_text = "", "{}"
        for event in events:
            if batch := (event.custom_metadata or {}).get(KEY):
                self.batches.append(batch)
                self.invocation_id = event.invocation_id
                self.wiring = batch.get("wiring", self.wiring)
                self.shape_text = batch.get("shape", self.shape_text)

    @property
    def shape(self) -> Shape:
        return dict(json.loads(self.shape_text))

    def progress(self) -> Progress:
        try:
            return Progress.of(self._records())
        except (ValueError, LookupError, TypeError) as error:
            raise damaged(error) from error

    def _records(self) -> Iterator[Record]:
        # Services order events by the clock, which can go back.
        for number, batch in enumerate(sorted(self.batches, key=lambda batch: batch["number"])):
            text = batch.get("records", "").encode() or base64.b64decode(batch["base64"])
            if (batch["number"], batch["checksum"]) != (number, zlib.crc32(text)):
                raise ValueError(f"batch {number} of its records is missing or changed")
            yield from json.loads(text)


def damaged(cause: object) -> StoreError:
    return StoreError(
        f"The run's ADK session is damaged: {cause}. Restore it from a backup, or start a new run."
    )
