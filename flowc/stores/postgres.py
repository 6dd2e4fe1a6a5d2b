"""Runs in a PostgreSQL database, which several machines can share.

A claim is an advisory lock, which the server frees when its connection ends. Writes use that same
connection, so a process that has lost its claims cannot write either.
"""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from flowc.errors import StoreError, UsageError
from flowc.stores.base import Release
from flowc.stores.sql import BUSY_TIMEOUT, Execute, SqlStore, key_hash

_SETUP_LOCK = 0x666C6F7763


class PostgresStore(SqlStore):
    dialect = "postgresql"
    serial = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"

    def __init__(self, url: str) -> None:
        super().__init__(_without_password(url))
        self.location = url
        self._connection: psycopg.Connection[Any] | None = None
        self._held: set[int] = set()  # the server would grant a connection its own lock again

    def _try_claim(self, key: str) -> Release | None:
        number = int.from_bytes(key_hash(key)[:8], signed=True)
        with self._lock:
            if number in self._held:
                return None
            if not self.read("SELECT pg_try_advisory_lock(?::bigint)", number)[0][0]:
                return None
            self._held.add(number)
        return partial(self._release, number)

    def _release(self, number: int) -> None:
        with self._lock:
            with suppress(StoreError):  # a lost connection has freed it already
                self.read("SELECT pg_advisory_unlock(?::bigint)", number)
            self._held.discard(number)

    def claim_descriptors(self) -> Iterable[int]:
        connection = self._connection
        return [] if connection is None or connection.closed else [connection.fileno()]

    def after_fork(self, *, in_child: bool) -> None:
        super().after_fork(in_child=in_child)
        if in_child:
            self._connection = None
            self._held.clear()

    def compact(self) -> None:
        with self._lock, self._transaction(write=False) as execute:
            execute("VACUUM flowc_log, flowc_runs")

    def _disconnect(self) -> None:
        if self._connection is not None and not self._held:
            self._connection.close()

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[Execute]:
        with self.explained():
            connection = self._connection
            if connection is None or not (self._held or _is_alive(connection)):
                connection = self._connection = self._connect()
            with connection.transaction() if write else nullcontext():
                yield partial(_execute, connection)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except psycopg.errors.LockNotAvailable as error:
            raise self._locked() from error
        except (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn) as error:
            raise self._damaged(error.diag.message_primary) from error
        except psycopg.Error as error:
            cause = " ".join(str(error).split())
            raise self._unusable(cause, "Check the server, its disk and the URL") from None

    def _connect(self) -> psycopg.Connection[Any]:
        settings: dict[str, Any] = {"connect_timeout": 10} | conninfo_to_dict(self.location)
        connection = psycopg.connect(autocommit=True, **settings)
        weakref.finalize(self, connection.close)
        execute = partial(_execute, connection)
        execute(f"SET lock_timeout = {int(BUSY_TIMEOUT * 1000)}")
        if execute("SELECT to_regclass('flowc_format')").fetchone()[0] is None:
            with connection.transaction():
                execute(f"SELECT pg_advisory_xact_lock({_SETUP_LOCK})")
                self._prepare(execute)
        self._check_format(execute)
        return connection


def _execute(connection: psycopg.Connection[Any], query: str, parameters: Any = None) -> Any:
    return connection.execute(query.replace("?", "%s").encode(), parameters or None)


def _is_alive(connection: psycopg.Connection[Any]) -> bool:
    """False if the server has restarted, or dropped the connection while it was idle."""
    with suppress(psycopg.OperationalError):
        connection.execute("")
    return not connection.closed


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
