"""A store's database, for an engine that keeps tables of its own in it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from flowc.errors import StoreError, UsageError
from flowc.stores.base import Store
from flowc.stores.sql import SqlStore
from flowc.tools.functions import as_async

T = TypeVar("T")
#: How long another process may take to make the tables, in seconds.
_SETUP_WAIT = 60


@dataclass(frozen=True)
class EngineTables:
    #: As messages name it.
    engine: str
    #: What a process claims while it makes the tables. Every release must use the same key.
    claim: str
    #: For each dialect, each table with the columns that tell it from another of that name.
    columns: Mapping[str, Mapping[str, str]]
    #: Whether the engine would use a table that it finds later on PostgreSQL's search path.
    searches_path: bool = False


class EngineDatabase:
    def __init__(self, store: SqlStore, tables: EngineTables) -> None:
        self.store, self._tables = store, tables

    @classmethod
    def of(cls, store: Store, tables: EngineTables) -> EngineDatabase | None:
        """None for a store in memory."""
        if isinstance(store, SqlStore):
            return cls(store, tables)
        if store.durable:
            raise UsageError(
                f"On {tables.engine}, a store is a SQLite file or a postgresql:// URL."
            )
        return None

    @property
    def is_set_up(self) -> bool:
        return self._tables.engine in self.store.engines_set_up

    def set_up(self, make_tables: Callable[[], object]) -> None:
        """Makes the tables once, and in one process at a time: of two at once, one would fail."""
        store, deadline = self.store, time.monotonic() + _SETUP_WAIT
        while not self.is_set_up:
            if release := store.claim(self._tables.claim, wait=0.05):
                try:
                    if not self.is_set_up:
                        self._refuse_foreign_tables()
                        with store.explained(), store.migrating():
                            make_tables()
                        store.engines_set_up.add(self._tables.engine)
                finally:
                    release()
            elif time.monotonic() > deadline:
                raise StoreError(
                    f"Another process is still making {self._tables.engine}'s tables in the store "
                    f"{store.name}. Try again when it has finished."
                )

    def call(self, work: Callable[[Any], T], run_id: str | None = None) -> T:
        """Gives `work` the store's own connection, unless this process has lost the run's claim.

        `work` must bear repeating, as it is called again if the connection drops.
        """

        def confirmed(connection: Any) -> T:
            if run_id is not None:
                self.store.confirm(run_id)
            return work(connection)

        return self.store.with_connection(confirmed)

    @staticmethod
    async def in_thread(call: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """A cancellation waits for the call, as no write may land after its run is released."""
        work = asyncio.ensure_future(as_async(call)(*args, **kwargs))
        try:
            result: T = await asyncio.shield(work)
        except asyncio.CancelledError:
            await asyncio.wait([work])
            raise
        return result

    def _refuse_foreign_tables(self) -> None:
        store, tables = self.store, self._tables
        for table, needed in tables.columns[store.dialect].items():
            found = store.columns(table, on_path=tables.searches_path)
            if found and not found.issuperset(needed.split()):
                raise StoreError(
                    f"The store {store.name} has a table `{table}` of another program's, and "
                    f"{tables.engine} needs that name. {store.how_to_keep_apart} "
                    "That table was not changed."
                )
