"""Runs in a PostgreSQL database, which several machines can share.

A claim is an advisory lock, which the server frees when its connection ends. Writes use that same
connection, or are fenced by it. A new connection takes back each claim that nobody has used since,
so a run outlasts a restart of the server, and a process that has lost a run cannot write to it.
"""

from __future__ import annotations

import re
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from flowc.errors import StoreError, UsageError
from flowc.ir.shape import Shape
from flowc.stores.advisory_locks import AdvisoryLocks
from flowc.stores.base import Release, RunInfo, claimed_thread, thread_claim
from flowc.stores.sql import BUSY_TIMEOUT, Execute, SqlStore
from flowc.stores.tables import ADD_BATCH

T = TypeVar("T")
#: A run's id, revision and time of change, which differ once any process has moved it on.
Mark = tuple[Any, ...] | None
#: How long a server that was in use may be away, in seconds.
RECONNECT_WAIT = 20.0
#: Outlasts a dropped connection's locks, and a process that only looks whether a run is alive.
_RETAKE_WAIT = 1.0
_KEEP_EVERY = 0.2
_SETUP_LOCK = 0x666C6F7763
_LOCK_TIMEOUT = "SELECT set_config('lock_timeout', ?, false)"


class PostgresStore(SqlStore):
    dialect = "postgresql"
    serial = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
    how_to_keep_apart = (
        "Give flowc a schema of its own: run `CREATE SCHEMA flowc_store`, and add "
        "`options=-csearch_path%3Dflowc_store` to the URL's query."
    )
    time_to_retake = 2.0
    _locks: AdvisoryLocks

    def __init__(self, url: str) -> None:
        super().__init__(_without_password(url))
        self.location = url
        self._connection: psycopg.Connection[Any] | None = None
        #: Each claim, with the marks that its run can have unless another process has had it.
        self._held: dict[str, set[Mark]] = {}
        self._lost: set[str] = set()
        self._unattended: set[str] = set()
        self._keeper: threading.Thread | None = None
        self._away_since: float | None = None
        self._last_batch: Sequence[Any] | None = None
        #: Also those of engines.
        self._connections: set[psycopg.BaseConnection[Any]] = set()
        weakref.finalize(self, _close_all, self._connections)

    # Claims

    def _try_claim(self, key: str) -> Release | None:
        def take(connection: psycopg.Connection[Any]) -> Release | None:
            if key in self._held or not self._locks.take(key):
                return None
            try:
                self._held[key] = {_mark(connection, key)}
            except psycopg.Error:
                self._unlock(key)
                raise
            return partial(self._release, key)

        return self.with_connection(take)

    def claim_unattended(self, key: str) -> Release | None:
        with self._lock:
            if release := self.claim(key):
                self._unattended.add(key)
                if self._keeper is None:
                    self._keeper = threading.Thread(target=self._keep_connected, daemon=True)
                    self._keeper.start()
            return release

    def _keep_connected(self) -> None:
        """A dropped connection is noticed, and its claims are taken back, only when it is used."""
        while True:
            time.sleep(_KEEP_EVERY)
            with self._lock, suppress(StoreError):
                self._unattended &= self._held.keys()
                if not self._unattended:
                    self._keeper = None
                    return
                self.read("SELECT 1")

    def _release(self, key: str) -> None:
        with self._lock:
            if self._held.pop(key, None) and key not in self._lost:
                self._unlock(key)
            self._lost.discard(key)

    def _unlock(self, key: str) -> None:
        with suppress(psycopg.Error):  # a dropped connection has freed it already
            self._locks.free(key)

    def _retake_claims(self, connection: psycopg.Connection[Any]) -> None:
        missing, deadline = self._held.keys() - self._lost, time.monotonic() + _RETAKE_WAIT
        while missing and time.monotonic() < deadline:
            for key in list(filter(self._locks.take, missing)):
                missing.remove(key)
                if _mark(connection, key) not in self._held[key]:
                    self._lost.add(key)
                    self._locks.free(key)
            time.sleep(0.01 if missing else 0)
        self._lost |= missing

    def confirm(self, key: str) -> None:
        if key in self._lost:
            raise StoreError(
                f"The connection to the store {self.name} was lost for too long, or another "
                "process took over meanwhile, so this one has stopped. What the store held is "
                "whole. If the run shows as crashed, resume it."
            )

    def claimed(self) -> list[str]:
        return list(self._held)

    def claim_descriptors(self) -> Iterable[int]:
        return [each.fileno() for each in self._connections.copy() if not each.closed]

    def after_fork(self, *, in_child: bool) -> None:
        super().after_fork(in_child=in_child)
        if in_child:
            self._connection = self._keeper = None
            self._held.clear()
            self._lost.clear()

    # Reads and writes

    def cancel_requested(self, run_id: str) -> bool:
        requested = super().cancel_requested(run_id)
        self.confirm(run_id)
        return requested

    def compact(self) -> None:
        self._transact(lambda execute: execute("VACUUM flowc_log, flowc_runs"), write=False)

    def columns(self, table: str, *, on_path: bool) -> set[str]:
        name = "?" if on_path else "quote_ident(current_schema()) || '.' || ?"
        query = f"SELECT attname FROM pg_attribute WHERE attrelid = to_regclass({name})"
        return {column for (column,) in self.read(query, table)}

    @contextmanager
    def migrating(self) -> Iterator[None]:
        # An index that is built concurrently waits for every transaction in the database.
        self.read(_LOCK_TIMEOUT, "0")
        try:
            yield
        finally:
            self.read(_LOCK_TIMEOUT, f"{BUSY_TIMEOUT}s")

    def _write(
        self,
        change: Callable[[Execute], T],
        info: RunInfo | None = None,
        shape: Shape | None = None,
    ) -> T:
        if info is None:
            return super()._write(change)
        with self._lock:
            mark = (info.run_id, info.revision, info.updated)
            own = self._held.get(info.run_id, set())
            own.add(mark)
            self._held.get(thread_claim(info.flow, info.thread or ""), set()).add(mark)
            result = super()._write(change, info, shape)
            own.intersection_update([mark])
            return result

    def _add_batch(self, execute: Execute, batch: Sequence[Any]) -> None:
        if batch[0] not in self._lost:
            cursor = execute(f"{ADD_BATCH} RETURNING number, run_id, checksum", batch)
            self._last_batch = cursor.fetchone()

    def _transact(self, work: Callable[[Execute], T], *, write: bool) -> T:
        if not write:
            return self.with_connection(lambda connection: work(partial(_execute, connection)))
        committing: list[T] = []

        def attempt(connection: psycopg.Connection[Any]) -> T:
            execute = partial(_execute, connection)
            # A commit may arrive though its answer does not. Only a batch must not be repeated.
            if committing and self._last_batch:
                query = "SELECT 1 FROM flowc_log WHERE number = ? AND run_id = ? AND checksum = ?"
                if execute(query, self._last_batch).fetchone():
                    return committing[0]
            committing.clear()
            self._last_batch = None
            for key in self._lost:
                if not (key.isprintable() or claimed_thread(key)):  # a claim on the whole store
                    self.confirm(key)
            with connection.transaction():
                committing.append(work(execute))
            return committing[0]

        return self.with_connection(attempt)

    # Connections

    def with_connection(self, work: Callable[[Any], T]) -> T:
        with self._lock, self.explained():
            while True:
                try:
                    if self._connection is None or self._connection.closed:
                        self._connect()
                    result = work(self._connection)
                except psycopg.Error:
                    if self._connection is None or not self._connection.closed:
                        self._away_since = None
                        raise
                    if not self._wait_for_server():
                        raise
                else:
                    self._away_since = None
                    return result

    def _wait_for_server(self) -> bool:
        """False once it has been away for too long. From then on, each call tries only once."""
        if self._away_since is None:
            self._away_since = time.monotonic()
        elif time.monotonic() - self._away_since < RECONNECT_WAIT:
            time.sleep(0.1)
        else:  # it is not known whether the runs' last records were stored
            self._lost.update(filter(str.isprintable, self._held))
            return False
        return True

    async def connect_engine(self) -> psycopg.AsyncConnection[Any]:
        """One more connection, for an engine that cannot use the store's. See `fenced`."""
        connection = await psycopg.AsyncConnection.connect(**self._settings())
        self._keep(connection)
        await connection.execute(_LOCK_TIMEOUT.replace("?", "%s"), (f"{BUSY_TIMEOUT}s",))
        await connection.commit()
        return connection

    def fenced(self, work: Callable[[str, bool], T], run_id: str | None) -> T:
        """Calls `work(fence, is_repeat)`, and again if it raises that a connection has dropped.

        Each transaction of `work` begins with the query `fence`, and counts false as a drop.
        """
        deadline, is_repeat = time.monotonic() + RECONNECT_WAIT, False
        with self.explained():
            while True:
                with self._lock:
                    if is_repeat:
                        self.read("SELECT 1")  # takes the claims back, if they were dropped too
                    self.confirm(run_id or "")
                    fence = self._locks.fence(run_id) if run_id else ""
                try:
                    return work(fence, is_repeat)
                except psycopg.OperationalError as error:
                    is_drop = (error.sqlstate or "08").startswith(("08", "57P"))
                    if not is_drop or time.monotonic() > deadline:
                        raise
                time.sleep(0.1 if is_repeat else 0)
                is_repeat = True

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except psycopg.errors.LockNotAvailable as error:
            raise self._locked() from error
        except (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn) as error:
            raise self._damaged(error.diag.message_primary) from error
        except psycopg.errors.InvalidSchemaName:
            cause = "no schema on its search_path exists"
            raise self._unusable(cause, "Make one with CREATE SCHEMA") from None
        except psycopg.Error as error:
            cause = " ".join(str(error).split())
            raise self._unusable(cause, "Check the server, its disk and the URL") from None

    def _disconnect(self) -> None:
        if self._connection is not None and not self._held:
            self._connection.close()
            self._connection = None

    def _settings(self) -> dict[str, Any]:
        given = conninfo_to_dict(self.location)
        return {"connect_timeout": 10, **given, "client_encoding": "UTF8"}

    def _keep(self, connection: psycopg.BaseConnection[Any]) -> None:
        self._connections -= {each for each in self._connections.copy() if each.closed}
        self._connections.add(connection)

    def _connect(self) -> None:
        self._keep(connection := psycopg.connect(autocommit=True, **self._settings()))
        execute = partial(_execute, connection)
        try:
            execute(_LOCK_TIMEOUT, (f"{BUSY_TIMEOUT}s",))
            # A connection that holds claims is not idle. Older servers lack this setting.
            execute(
                """SELECT set_config(name, '0', false) FROM pg_settings
                WHERE name = 'idle_session_timeout'"""
            )
            if execute("SELECT to_regclass('flowc_format')").fetchone()[0] is None:
                with connection.transaction():
                    execute(f"SELECT pg_advisory_xact_lock({_SETUP_LOCK})")
                    self._prepare(execute)
            self._check_format(execute)
            self._locks = AdvisoryLocks(execute)
            self._retake_claims(connection)
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        self._forget_contents()


def _execute(connection: psycopg.Connection[Any], query: str, parameters: Any = None) -> Any:
    return connection.execute(query.replace("?", "%s").encode(), parameters or None)


def _mark(connection: psycopg.Connection[Any], key: str) -> Mark:
    """Of the run that `key` claims, or of the newest on the thread that it claims."""
    thread = claimed_thread(key)
    if not (thread or key.isprintable()):
        return None
    where = "flow = ? AND thread = ? ORDER BY number DESC LIMIT 1" if thread else "run_id = ?"
    query = f"SELECT run_id, revision, updated FROM flowc_runs WHERE {where}"
    mark: Mark = _execute(connection, query, thread or (key,)).fetchone()
    return mark


def _close_all(connections: Iterable[psycopg.BaseConnection[Any]]) -> None:
    for connection in connections:
        connection.pgconn.finish()


def _without_password(url: str) -> str:
    scheme, _, rest = url.partition("://")
    credentials, at, place = rest.rpartition("@")
    try:
        conninfo_to_dict(url)
        # The driver would read part of such a password as the host, and quote it in errors.
        ambiguous = "@" in credentials or "/" in credentials
    except psycopg.Error:
        ambiguous = True
    if ambiguous:
        raise UsageError(
            "The store's URL cannot be read. Write it as postgresql://user:password@host/database, "
            "and percent-encode any @, / or % within a part (%40, %2F, %25)."
        )
    place = re.sub(r"(?<=[?&])(ssl)?password=[^&]*&?", "", place).rstrip("?&")
    return f"{scheme}://{credentials.partition(':')[0]}{at}{place}"
