"""LangGraph's own checkpointer for each kind of store.

Its async checkpointers belong to one event loop, and SQLite's keeps a thread alive. A runner
outlives loops, so these are the sync ones, called in threads.
"""

from __future__ import annotations

import asyncio
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import partial, partialmethod
from typing import TYPE_CHECKING, Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import SecretStr

from flowc.errors import MissingExtra
from flowc.stores.base import Store
from flowc.stores.sql import BUSY_TIMEOUT, SqlStore
from flowc.stores.sqlite import SqliteStore

if TYPE_CHECKING:
    from flowc.stores.postgres import PostgresStore

#: Runs hold only text, so a store can make LangGraph load no other class.
_SERIALIZER = JsonPlusSerializer(allowed_msgpack_modules=[SecretStr])
_SETUP = "langgraph\nsetup"


class _MemorySaver(InMemorySaver):
    def close(self) -> None:
        pass


class _StoreSaver(BaseCheckpointSaver[str]):
    """Passes each call on to the database's checkpointer, which is opened when first needed."""

    def __init__(self, store: SqlStore, connect: Callable[[Any], Any]) -> None:
        super().__init__(serde=_SERIALIZER)
        self._store, self._connect = store, connect
        self._lock = threading.Lock()
        self._opened: list[Any] = []  # shared with the copies that LangGraph makes

    def close(self) -> None:
        with self._lock:
            if self._opened:
                self._opened.pop().conn.close()

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        with self._lock, self._store.explained():
            if not self._opened:
                self._opened.append(self._open())
            result = getattr(self._opened[0], method)(*args, **kwargs)
            return iter(list(result)) if isinstance(result, Iterator) else result

    async def _acall(self, method: str, *args: Any, **kwargs: Any) -> Any:
        call = asyncio.ensure_future(self._store.io(partial(self._call, method, *args, **kwargs)))
        try:
            return await asyncio.shield(call)
        except asyncio.CancelledError:  # no write may land after the run has been released
            await asyncio.wait([call])
            raise

    def _open(self) -> Any:
        saver = self._connect(self._store)
        weakref.finalize(saver, saver.conn.close)
        release = self._store.claim(_SETUP, 60)  # its migrations must not run twice at once
        try:
            saver.setup()
        finally:
            if release:
                release()
        return saver

    def get_next_version(self, current: Any, channel: None) -> Any:
        return InMemorySaver.get_next_version(self, current, channel)


for _name in ("get_tuple", "put", "put_writes", "delete_thread", "get_delta_channel_history"):
    setattr(_StoreSaver, _name, partialmethod(_StoreSaver._call, _name))
    setattr(_StoreSaver, f"a{_name}", partialmethod(_StoreSaver._acall, _name))


def saver_for(store: Store) -> Any:
    if not store.durable:
        return _MemorySaver(serde=_SERIALIZER)
    if isinstance(store, SqliteStore):
        return _StoreSaver(store, _sqlite)
    return _StoreSaver(store, _postgres)


def _sqlite(store: SqliteStore) -> Any:
    from langgraph.checkpoint.sqlite import SqliteSaver

    connection = sqlite3.connect(store.path, BUSY_TIMEOUT, check_same_thread=False)
    return SqliteSaver(connection, serde=_SERIALIZER)


def _postgres(store: PostgresStore) -> Any:
    try:
        from langgraph.checkpoint.postgres import PostgresSaver
    except ImportError as error:
        raise MissingExtra("LangGraph on a PostgreSQL store", "postgres") from error
    from psycopg import Connection
    from psycopg.rows import dict_row

    connection = Connection.connect(store.url, autocommit=True, row_factory=dict_row)
    return PostgresSaver(connection, serde=_SERIALIZER)
