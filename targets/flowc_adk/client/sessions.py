"""ADK's session service for a flowc store. Each run is one session, in the store's database."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from google.adk import Event
from google.adk.sessions import BaseSessionService, InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from pydantic import ValidationError

from flowc.engine import EngineDatabase, EngineTables, MissingExtra, Store, digest
from flowc_adk.compile.names import app_name
from flowc_adk.runtime.history import damaged

USER = "flowc"
#: The longest key that ADK's database service holds.
_LONGEST_KEY = 128
_EVENTS = "id app_name user_id session_id invocation_id timestamp"
_STATES = {
    "sessions": "app_name user_id id state create_time update_time",
    "app_states": "app_name state update_time",
    "user_states": "app_name user_id state update_time",
}
_TABLES = EngineTables(
    "ADK",
    claim="adk\ntables",
    columns={
        "sqlite": {**_STATES, "events": f"{_EVENTS} event_data"},
        "postgresql": {**_STATES, "events": _EVENTS, "adk_internal_metadata": "key value"},
    },
    searches_path=True,
)


def address(flow: str, run_id: str) -> dict[str, Any]:
    """Where a run's session is."""
    return {"app_name": app_name(flow), "user_id": USER, "session_id": _session_id(run_id)}


def _session_id(run_id: str) -> str:
    """ADK would strip the spaces from an id."""
    fits = run_id == run_id.strip() and len(run_id) <= _LONGEST_KEY
    return run_id if fits else f"run_{digest(run_id, 16)}"


class Sessions:
    def __init__(self, store: Store) -> None:
        self._database = EngineDatabase.of(store, _TABLES)
        self._memory = InMemorySessionService()

    @asynccontextmanager
    async def service(self) -> AsyncIterator[BaseSessionService]:
        """A database's service is made for each use, as it belongs to one event loop."""
        if self._database is None:
            yield self._memory
            return
        await self.prepare()
        with self._database.store.explained():
            yield _service_of(self._database)

    async def prepare(self) -> None:
        """Makes ADK's tables, or raises why it cannot."""
        if (database := self._database) and not database.is_set_up:
            await database.in_thread(database.set_up, lambda: _make_tables(database))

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


def _make_tables(database: EngineDatabase) -> None:
    """A service does so when it is first used."""
    asyncio.run(_service_of(database).get_session(**address("", "none")))


def _service_of(database: EngineDatabase) -> BaseSessionService:
    if database.store.dialect == "sqlite":
        try:
            return SqliteSessionService(database.store.location)
        except RuntimeError as error:  # the store explains SQLite's own error
            raise error.__cause__ or error from None
    try:
        from flowc_adk.client.postgres_sessions import PostgresSessions
    except ImportError as error:
        raise MissingExtra("ADK on PostgreSQL", "postgres") from error
    return PostgresSessions(database, _session_id)
