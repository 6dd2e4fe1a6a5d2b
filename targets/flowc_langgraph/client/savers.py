"""LangGraph's own checkpointer for each kind of store.

Its async checkpointers belong to one event loop, and SQLite's keeps a thread alive. A runner
outlives loops, so these are the sync ones, called in threads.
"""

from __future__ import annotations

import asyncio
import sqlite3
import threading
import weakref
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import SecretStr

from flowc.engine import (
    BUSY_TIMEOUT,
    ForkAware,
    MissingExtra,
    SqlStore,
    Store,
    StoreError,
    UsageError,
    as_async,
)

#: Runs hold only text, so a store can make LangGraph load no other class.
_SERIALIZER = JsonPlusSerializer(allowed_msgpack_modules=[SecretStr])
_SETUP, _SETUP_WAIT = "langgraph\nsetup", 60
#: All of LangGraph's checkpointers number versions alike.
_VERSIONS = InMemorySaver()


class _MemorySaver(InMemorySaver):
    def close(self) -> None:
        pass


def _blocking(method: str) -> Any:
    return lambda self, *args, **kwargs: self.call(method, *args, **kwargs)


def _in_thread(method: str) -> Any:
    async def call(self: _StoreSaver, *args: Any, **kwargs: Any) -> Any:
        work = asyncio.ensure_future(as_async(self.call)(method, *args, **kwargs))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:  # no write may land after the run has been released
            await asyncio.wait([work])
            raise

    return call


class _StoreSaver(BaseCheckpointSaver[str], ForkAware):
    """Passes each call on to the database's checkpointer, which is opened when first needed."""

    fork_order = -1  # it takes the store's lock while it holds its own

    def __init__(self, store: SqlStore, connect: Callable[[Any], Any]) -> None:
        super().__init__(serde=_SERIALIZER)
        self._store, self._connect = store, connect
        self._lock = threading.RLock()
        self._opened: list[Any] = []  # shared with the copies that LangGraph makes
        self.watch_forks()

    get_tuple, aget_tuple = _blocking("get_tuple"), _in_thread("get_tuple")
    put, aput = _blocking("put"), _in_thread("put")
    delete_thread, adelete_thread = _blocking("delete_thread"), _in_thread("delete_thread")
    get_delta_channel_history = _blocking("get_delta_channel_history")
    aget_delta_channel_history = _in_thread("get_delta_channel_history")
    put_writes, aput_writes = _blocking("put_writes"), _in_thread("put_writes")
    list = _blocking("list")

    async def alist(self, *args: Any, **kwargs: Any) -> AsyncIterator[CheckpointTuple]:
        for saved in await _in_thread("list")(self, *args, **kwargs):
            yield saved

    def get_next_version(self, current: Any, channel: None) -> str:
        return _VERSIONS.get_next_version(current, channel)

    def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            if self._opened and method == "get_tuple":  # the first call after a rest
                with suppress(StoreError):  # the server may have dropped the connection since
                    return self._attempt(method, args, kwargs)
            return self._attempt(method, args, kwargs)

    def close(self) -> None:
        with self._lock:
            if self._opened:
                self._opened.pop().conn.close()

    def before_fork(self) -> None:
        self._lock.acquire()
        self.close()

    def after_fork(self, *, in_child: bool) -> None:
        self._lock.release()

    def _attempt(self, method: str, args: Any, kwargs: Any) -> Any:
        try:
            with self._store.explained():
                if not self._opened:
                    self._open()
                result = getattr(self._opened[0], method)(*args, **kwargs)
                return iter(tuple(result)) if method == "list" else result
        except StoreError:
            self.close()
            raise

    def _open(self) -> None:
        self._opened.append(saver := self._connect(self._store))
        weakref.finalize(saver, saver.conn.close)
        release = self._store.claim(_SETUP, _SETUP_WAIT)  # its migrations cannot run twice at once
        try:
            saver.setup()
        finally:
            if release:
                release()


def saver_for(store: Store) -> _StoreSaver | _MemorySaver:
    if isinstance(store, SqlStore):
        return _StoreSaver(store, _sqlite if store.dialect == "sqlite" else _postgres)
    if store.durable:
        raise UsageError("On LangGraph, a store is a SQLite file or a postgresql:// URL.")
    return _MemorySaver(serde=_SERIALIZER)


def _sqlite(store: SqlStore) -> Any:
    from langgraph.checkpoint.sqlite import SqliteSaver

    connection = sqlite3.connect(store.location, timeout=BUSY_TIMEOUT, check_same_thread=False)
    return SqliteSaver(connection, serde=_SERIALIZER)


def _postgres(store: SqlStore) -> Any:
    try:
        from langgraph.checkpoint.postgres import PostgresSaver
    except ImportError as error:
        raise MissingExtra("LangGraph on a PostgreSQL store", "postgres") from error
    from psycopg import Connection
    from psycopg.rows import dict_row

    connection = Connection.connect(store.location, autocommit=True, row_factory=dict_row)
    return PostgresSaver(connection, serde=_SERIALIZER)
