"""Keeps a listed run's log in the payload store at each stop, and when it sets off again.

Workers may take a run further while no runner watches, and Temporal forgets a closed workflow in
time. A runner would otherwise go back to the last stop that it saw, and ask for its approvals anew.
"""

from __future__ import annotations

import json

from flowc.engine import LogGap, dumps
from flowc_temporal.runtime.folder import SHARE_IT, Folder
from flowc_temporal.runtime.log import Log, length_of

_PREFIX = "stop-"


def keep_stop(log: Log) -> None:
    """It blocks."""
    name = f"{_PREFIX}{length_of(log):012}"  # so a lost attempt cannot hide a later stop
    Folder(log["settings"]["key"]).write(name, dumps(log | {"shown": None}).encode())


def last_stop(key: str, saved: Log | None) -> Log | None:
    """The log of a run that Temporal has no workflow for. It blocks, and raises `LogGap`.

    `saved` is the log that a runner last saw.
    """
    folder = Folder(key)
    name = max((name for name in folder.names() if name.startswith(_PREFIX)), default=None)
    kept: Log | None = json.loads(data) if name and (data := folder.read(name)) else None
    lead = length_of(kept) - length_of(saved)
    if lead < 0 and saved and saved["status"] == "paused" and saved["settings"].get("outside"):
        raise LogGap(
            "Temporal no longer has this run, and the payload store lacks its last stop, so it may "
            f"have been answered already. {SHARE_IT} Restore what has expired, or cancel the run."
        )
    if lead > 0 and kept and kept["status"] == "running":
        raise LogGap(
            "This run's workflow was closed while it ran, and Temporal no longer has it, so what "
            "it had done is unknown. Cancel the run with `flowc runs cancel`, and start another."
        )
    return kept if lead > 0 else saved
