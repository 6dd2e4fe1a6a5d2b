"""ADK's session service for a flowc store. Each run is one session, in the store's database."""

from __future__ import annotations

import sqlite3
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager

from google.adk.sessions import BaseSessionService, InMemorySessionService

from flowc.errors import MissingExtra, StoreError, UsageError
from flowc.state.codec import digest
from flowc.stores.base import Store
from flowc_adk.names import app_name

USER = "flowc"
#: The longest key that ADK's database service holds.
_LONGEST_KEY = 128


def address(flow: str, run_id: str) -> dict[str, str]:
    """Where a run's session is. ADK would strip the spaces from an id."""
    fits = run_id == run_id.strip() and len(run_id) <= _LONGEST_KEY
    session = run_id if fits else f"run_{digest(run_id, 16)}"
    return {"app_name": app_name(flow), "user_id": USER, "session_id": session}


class Sessions:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._memory = InMemorySessionService()  # type: ignore[no-untyped-call]

    @asynccontextmanager
    async def service(self) -> AsyncIterator[BaseSessionService]:
        """A database's service is made for each use, as it belongs to one event loop."""
        store = self._store
        if not store.durable:
            yield self._memory
            return
        failures: tuple[type[Exception], ...] = (sqlite3.Error,)
        try:
            async with AsyncExitStack() as stack:
                if path := getattr(store, "path", None):
                    from google.adk.sessions.sqlite_session_service import SqliteSessionService

                    yield SqliteSessionService(str(path))
                elif url := getattr(store, "url", None):
                    try:
                        from sqlalchemy.exc import SQLAlchemyError
                    except ImportError:
                        raise MissingExtra("ADK on PostgreSQL", "postgres") from None
                    from google.adk.sessions import DatabaseSessionService

                    failures = (SQLAlchemyError,)
                    service = DatabaseSessionService(f"postgresql+psycopg:{url.partition(':')[2]}")
                    yield await stack.enter_async_context(service)
                else:
                    raise UsageError("ADK keeps runs in memory, a SQLite file or PostgreSQL.")
        except failures as error:
            cause = getattr(error, "orig", error)  # without the statement, which holds the state
            raise StoreError(
                f"ADK cannot use the store ({cause}). What it held is whole."
            ) from None

    async def delete(self, runs: Iterable[tuple[str, str]]) -> None:
        async with self.service() as service:
            for flow, run_id in runs:
                await service.delete_session(**address(flow, run_id))
