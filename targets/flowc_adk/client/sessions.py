"""ADK's session service for a flowc store. Each run is one session, in the store's database."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any

from google.adk import Event
from google.adk.sessions import BaseSessionService, InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from pydantic import ValidationError

from flowc.engine import BUSY_TIMEOUT, MissingExtra, SqlStore, Store, StoreError, UsageError, digest
from flowc_adk.compile.names import app_name
from flowc_adk.runtime.history import damaged

USER = "flowc"
#: The longest key that ADK's database service holds.
_LONGEST_KEY = 128


def address(flow: str, run_id: str) -> dict[str, Any]:
    """Where a run's session is. ADK would strip the spaces from an id."""
    fits = run_id == run_id.strip() and len(run_id) <= _LONGEST_KEY
    session = run_id if fits else f"run_{digest(run_id, 16)}"
    return {"app_name": app_name(flow), "user_id": USER, "session_id": session}


class Sessions:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._memory = InMemorySessionService()
        self._prepared = not store.durable

    @asynccontextmanager
    async def service(self) -> AsyncIterator[BaseSessionService]:
        """A database's service is made for each use, as it belongs to one event loop."""
        store = self._store
        if not store.durable:
            yield self._memory
        elif isinstance(store, SqlStore):
            with store.explained():
                async with _service_of(store) as service:
                    yield service
        else:
            raise UsageError("ADK keeps runs in memory, in a SQLite file or in PostgreSQL.")

    async def prepare(self) -> None:
        """Makes ADK's tables, in one process at a time: of two at once, one would fail."""
        if self._prepared:
            return
        store = self._store
        await store.io(store.info, "")  # the store makes its own file, private to the user
        release = await store.io(store.claim, "adk\ntables", BUSY_TIMEOUT)
        try:
            await self.events("", "none")
        finally:
            if release:
                release()
        self._prepared = True

    async def events(self, flow: str, run_id: str) -> list[Event]:
        async with self.service() as service:
            try:
                session = await service.get_session(**address(flow, run_id))
            except ValidationError:
                raise damaged(f"an event of {run_id!r} cannot be read") from None
        return session.events if session else []

    async def delete(self, runs: Iterable[tuple[str, str]]) -> None:
        async with self.service() as service:
            for flow, run_id in runs:
                await service.delete_session(**address(flow, run_id))


def _service_of(store: SqlStore) -> AbstractAsyncContextManager[BaseSessionService]:
    return _on_sqlite(store) if store.dialect == "sqlite" else _on_postgres(store)


@asynccontextmanager
async def _on_sqlite(store: SqlStore) -> AsyncIterator[BaseSessionService]:
    try:
        service = SqliteSessionService(store.location)
    except RuntimeError as error:
        raise error.__cause__ or StoreError(
            f"The store {store.name} has an `events` table that ADK cannot use. Use another file."
        ) from None
    yield service


@asynccontextmanager
async def _on_postgres(store: SqlStore) -> AsyncIterator[BaseSessionService]:
    from psycopg import AsyncConnection

    try:
        from sqlalchemy.exc import DBAPIError
    except ImportError:
        raise MissingExtra("ADK on PostgreSQL", "postgres") from None
    from google.adk.sessions import DatabaseSessionService

    connect = partial(
        AsyncConnection.connect, store.location
    )  # libpq reads URLs that SQLAlchemy cannot
    try:
        async with DatabaseSessionService(
            "postgresql+psycopg://", async_creator=connect
        ) as service:
            yield service
    except DBAPIError as error:  # its own text quotes the statement, which holds the state
        raise error.orig or error from None
