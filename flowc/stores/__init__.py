"""Where runs are kept. Every target uses a store to list runs and to claim them."""

from __future__ import annotations

import os

from flowc.stores.base import Store
from flowc.stores.memory import MemoryStore

StoreLocation = str | os.PathLike[str] | Store | None


def open_store(location: StoreLocation) -> Store:
    """The store at the path of a SQLite file, or in memory if there is none."""
    if location is None:
        return MemoryStore()
    if isinstance(location, Store):
        return location
    from flowc.stores.sqlite import SqliteStore

    return SqliteStore(location)
