"""A run's records, as the events of an ADK session carry them.

They travel in `custom_metadata` as JSON text, which every session service stores as it is. Events
hold changes only, so a session grows with what a run writes and not with the size of its state.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from google.adk import Event

from flowc.errors import StoreError
from flowc.ir.shape import Shape
from flowc.kernel.progress import Progress, Record
from flowc.state.codec import dumps

KEY = "flowc"
_SECRET = '"$":"secret"'


def pack(records: Sequence[Record]) -> dict[str, str]:
    if records[-1]["type"] == "step":  # which empties the journal anyway
        records = [record for record in records if record["type"] != "entry"]
    text = dumps(records)
    if _SECRET in text:  # it has to be stored, but need not be legible in traces and logs
        return {"base64": base64.b64encode(text.encode()).decode()}
    return {"records": text}


@dataclass
class History:
    """What some events say of a run."""

    #: The latest invocation, the digest of its edges, and the flow's shape then, as JSON.
    invocation: str = ""
    wiring: str = ""
    shape_text: str = "{}"
    batches: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def of(cls, events: Iterable[Event]) -> History:
        history = cls()
        for event in events:
            if batch := (event.custom_metadata or {}).get(KEY):
                history.batches.append(batch)
                if "shape" in batch:
                    history.invocation = event.invocation_id
                    history.wiring, history.shape_text = batch["wiring"], batch["shape"]
        return history

    @property
    def shape(self) -> Shape:
        return dict(json.loads(self.shape_text))

    def progress(self) -> Progress:
        try:
            return Progress.of(
                record
                for batch in self.batches
                for record in json.loads(batch.get("records") or base64.b64decode(batch["base64"]))
            )
        except (ValueError, LookupError, TypeError) as error:
            raise StoreError(
                f"The run's ADK session is damaged ({type(error).__name__}: {error}). "
                "Restore it from a backup, or start a new run."
            ) from error
