"""ADK's database service on a PostgreSQL store, with a few connections for any number of runs."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from typing import Any, TypeVar

from google.adk import Event
from google.adk.sessions import BaseSessionService, DatabaseSessionService, Session
from psycopg import OperationalError
from sqlalchemy import Connection
from sqlalchemy.event import listen
from sqlalchemy.exc import DBAPIError

from flowc.engine import EngineDatabase, ForkAware

T = TypeVar("T")
#: It is told whether it is being repeated, after a connection has dropped.
Work = Callable[[DatabaseSessionService, bool], Coroutine[Any, Any, T]]
POOL_SIZE = 4
_fence = ContextVar[str]("fence")
#: A forked child's copies of its parent's services and loops, which it must not clean up.
_inherited: list[object] = []


class _Pool(ForkAware):
    """A store's one service. SQLAlchemy ties it to one event loop and thread, so it has its own."""

    def __init__(self, store: Any) -> None:
        self._store = store
        self._lock, self._users = threading.Lock(), 0
        self._new_service()
        self.watch_forks()

    def _new_service(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self.service = DatabaseSessionService(
            "postgresql+psycopg://",
            async_creator=self._store.connect_engine,  # libpq reads URLs that SQLAlchemy cannot
            pool_size=POOL_SIZE,
            max_overflow=0,
            pool_timeout=None,
            pool_pre_ping=False,  # the work is repeated instead
        )
        listen(self.service.db_engine.sync_engine, "begin", _pass_fence)

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            _inherited.append((self.service, self._loop))
            self._lock, self._users = threading.Lock(), 0
            self._new_service()

    def run(self, work: Work[T], run_id: str | None) -> T:
        def attempt(fence: str, is_repeat: bool) -> T:
            _fence.set(fence)
            try:
                return asyncio.run_coroutine_threadsafe(
                    work(self.service, is_repeat), loop
                ).result()
            except DBAPIError as error:  # its own text quotes the statement, which holds the state
                raise error.orig or error from None

        with self._lock:
            self._users += 1
            loop = self._loop = self._loop or self._start_loop()
        try:
            result: T = self._store.fenced(attempt, run_id)
            return result
        finally:
            with self._lock:
                self._users -= 1

    def close(self) -> None:
        """Unless another of the store's runners is using it. Later work connects again."""
        with self._lock:
            if self._loop and not self._users:
                asyncio.run_coroutine_threadsafe(self.service.close(), self._loop).result()
                self._stop_loop()
                self._new_service()

    def _start_loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()
        threading.Thread(target=_turn, args=[loop], name="flowc-adk-pool", daemon=True).start()
        self._stop_loop = weakref.finalize(self, loop.call_soon_threadsafe, loop.stop)
        return loop


def _turn(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()


def _pass_fence(connection: Connection) -> None:
    if (fence := _fence.get()) and not connection.exec_driver_sql(fence).scalar():
        raise OperationalError("the connection that holds the run's claim has dropped")


class PostgresSessions(BaseSessionService):
    """Passes each call on to the store's pool. Only a run's holder can write to its session."""

    def __init__(self, database: EngineDatabase, session_of_run: Callable[[str], str]) -> None:
        self._store: Any = database.store
        self._session_of_run = session_of_run
        pools = self._store.engine_pools
        self._pool: _Pool = pools.get("ADK") or pools.setdefault("ADK", _Pool(self._store))
        #: As on ADK's own service, it tells a node which database its events go to.
        self.db_engine = self._pool.service.db_engine
        #: The sessions that were read again after a drop. ADK would call the first copy stale.
        self._reread: dict[str, Session] = {}

    async def create_session(self, **where: Any) -> Session:
        return await self._call(lambda on, _: on.create_session(**where), where.get("session_id"))

    async def get_session(self, **where: Any) -> Session | None:
        return await self._call(lambda on, _: on.get_session(**where))

    async def list_sessions(self, **where: Any) -> Any:
        return await self._call(lambda on, _: on.list_sessions(**where))

    async def delete_session(self, **where: Any) -> None:
        await self._call(lambda on, _: on.delete_session(**where), where["session_id"])

    async def append_event(self, session: Session, event: Event) -> Event:
        async def append(service: DatabaseSessionService, is_repeat: bool) -> None:
            if is_repeat and (
                stored := await service.get_session(
                    app_name=session.app_name, user_id=session.user_id, session_id=session.id
                )
            ):
                self._reread[session.id] = stored
                if any(each.id == event.id for each in stored.events):
                    return  # the commit arrived, and only its answer was lost
            await service.append_event(self._reread.get(session.id, session), event)

        if not event.partial:
            await self._call(append, session.id)
        return await super().append_event(session, event) if session.id in self._reread else event

    async def _call(self, work: Work[T], written: str | None = None) -> T:
        runs = (id for id in self._store.claimed() if self._session_of_run(id) == written)
        return await EngineDatabase.in_thread(self._pool.run, work, next(runs, None))
