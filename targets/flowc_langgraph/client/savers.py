"""LangGraph's own checkpointer for each kind of store.

These are the sync ones, called in threads: the async ones belong to one event loop, and a runner
outlives loops. They use the store's own connection, so only a run's holder can write to it.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from functools import lru_cache
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import SecretStr

from flowc.engine import EngineDatabase, EngineTables, MissingExtra, Store

#: Runs hold only text, so a store can make LangGraph load no other class.
_SERIALIZER = JsonPlusSerializer(allowed_msgpack_modules=[SecretStr])
#: All of LangGraph's checkpointers number versions alike.
_VERSIONS = InMemorySaver()
_CHECKPOINTS = "thread_id checkpoint_ns checkpoint_id parent_checkpoint_id checkpoint metadata"
_WRITES = "thread_id checkpoint_ns checkpoint_id task_id idx channel"
_TABLES = EngineTables(
    "LangGraph",
    claim="langgraph\nsetup",
    columns={
        "sqlite": {"checkpoints": _CHECKPOINTS, "writes": _WRITES},
        "postgresql": {
            "checkpoints": _CHECKPOINTS,
            "checkpoint_writes": _WRITES,
            "checkpoint_blobs": "thread_id checkpoint_ns channel version blob",
            "checkpoint_migrations": "v",
        },
    },
)


class _MemorySaver(InMemorySaver):
    async def prepare(self) -> None:
        pass


def _blocking(method: str) -> Any:
    return lambda self, *args, **kwargs: self.call(method, *args, **kwargs)


def _in_thread(method: str) -> Any:
    async def call(self: _StoreSaver, *args: Any, **kwargs: Any) -> Any:
        return await EngineDatabase.in_thread(self.call, method, *args, **kwargs)

    return call


class _StoreSaver(BaseCheckpointSaver[str]):
    """Passes each call on to the database's checkpointer."""

    def __init__(self, database: EngineDatabase) -> None:
        super().__init__(serde=_SERIALIZER)
        self._database = database
        make: Callable[[Any], Any] = _sqlite if database.store.dialect == "sqlite" else _postgres
        self._saver_on = lru_cache(maxsize=1)(make)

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

    async def prepare(self) -> None:
        """Makes LangGraph's tables, or raises why it cannot."""
        if not self._database.is_set_up:
            await self._database.in_thread(self._set_up)

    def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        def work(connection: Any) -> Any:
            result = getattr(self._saver_on(connection), method)(*args, **kwargs)
            return iter(tuple(result)) if method == "list" else result

        self._set_up()
        return self._database.call(work, _run_written(method, *args, **kwargs))

    def _set_up(self) -> None:
        database = self._database
        database.set_up(lambda: database.call(lambda on: self._saver_on(on).setup()))


def saver_for(store: Store) -> _StoreSaver | _MemorySaver:
    database = EngineDatabase.of(store, _TABLES)
    return _StoreSaver(database) if database else _MemorySaver(serde=_SERIALIZER)


def _run_written(method: str, *args: Any, **kwargs: Any) -> str | None:
    """Each run is the thread with its id."""
    if method == "delete_thread":
        return str(args[0] if args else kwargs["thread_id"])
    if method in ("put", "put_writes"):
        return str((args[0] if args else kwargs["config"])["configurable"]["thread_id"])
    return None


def _sqlite(connection: Any) -> Any:
    from langgraph.checkpoint.sqlite import SqliteSaver

    return SqliteSaver(connection, serde=_SERIALIZER)


def _postgres(connection: Any) -> Any:
    try:
        from langgraph.checkpoint.postgres import PostgresSaver
    except ImportError as error:
        raise MissingExtra("LangGraph on a PostgreSQL store", "postgres") from error
    return PostgresSaver(connection, serde=_SERIALIZER)
