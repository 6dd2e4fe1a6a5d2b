"""Arguments and options that several commands share."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from flowc.errors import UnknownRun, did_you_mean
from flowc.terminal import say

if TYPE_CHECKING:
    from flowc.stores.base import RunInfo, Store

DEFAULT_STORE = Path(".flowc", "runs.db")
STORE_VARIABLE = "FLOWC_STORE"

FlowArgument = Annotated[
    str, Argument(metavar="FLOW", help="path.py[:name], module:name or a FlowGram .json file.")
]
RunArgument = Annotated[str, Argument(metavar="RUN_ID", help="The id of a stored run.")]
_REFERENCE = "name, path.py:name or module:name"
Deps = Annotated[str | None, Option(metavar="REF", help=f"What ctx.deps is: {_REFERENCE}.")]
ExecutorOption = Annotated[str | None, Option(metavar="REF", help=f"The Executor: {_REFERENCE}.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on stdout.")]
StoreOption = Annotated[
    str | None,
    Option(
        "--store",
        metavar="FILE",
        help=f"A SQLite file or PostgreSQL URL. [default: ${STORE_VARIABLE} or {DEFAULT_STORE}]",
    ),
]


def command_store(location: str | None, *, create: bool = True) -> Store:
    """The store that `--store` means. Without `create`, one that does not exist is just empty."""
    from flowc.stores import open_store
    from flowc.stores.sqlite import SqliteStore

    given = location if location is not None else os.environ.get(STORE_VARIABLE) or None
    store = open_store(DEFAULT_STORE if given is None else given)
    if not create and isinstance(store, SqliteStore) and not store.path.exists():
        if given is not None:
            say(f"Note: there is no store at {given}.")
        return open_store(None)
    if given is None and not (ignore := DEFAULT_STORE.with_name(".gitignore")).exists():
        DEFAULT_STORE.parent.mkdir(mode=0o700, exist_ok=True)
        ignore.touch(mode=0o600)
        ignore.write_text("*\n", encoding="utf-8")
    return store


def stored_run(store: Store, run_id: str) -> RunInfo:
    if info := store.info(run_id):
        return info
    recent = [info.run_id for info in store.runs(limit=1000)]
    hint = did_you_mean(run_id, recent) if recent else "The store is empty or missing."
    raise UnknownRun(
        f"There is no run {run_id!r}. {hint} If it began in another folder or store, give --store."
    )
