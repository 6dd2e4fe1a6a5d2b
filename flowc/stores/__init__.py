"""Where runs are kept. Every target uses a store to list runs and to claim them."""

from __future__ import annotations

import os
import re

from flowc.errors import MissingExtra, UsageError
from flowc.stores.base import Store
from flowc.stores.memory import MemoryStore

StoreLocation = str | os.PathLike[str] | Store | None


def open_store(location: StoreLocation) -> Store:
    """The store at a SQLite file's path or a PostgreSQL URL, or in memory if there is neither."""
    if location is None or location == ":memory:":
        return MemoryStore()
    if isinstance(location, Store):
        return location
    if not isinstance(location, str | os.PathLike) or location == "":
        raise UsageError("A store is the path of a SQLite file, or a postgresql:// URL.")
    if isinstance(location, str) and (url := re.match(r"([\w+]{2,})://", location)):
        if url[1] not in ("postgresql", "postgres"):
            raise UsageError(
                f"There is no {url[0]} store. Give a SQLite file's path, or a postgresql:// URL."
            )
        try:
            from flowc.stores.postgres import PostgresStore
        except ImportError as error:
            raise MissingExtra("A PostgreSQL store", "postgres") from error
        return PostgresStore(location)
    from flowc.stores.sqlite import SqliteStore

    return SqliteStore(location)
