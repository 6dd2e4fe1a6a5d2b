"""Runs in a SQLite file, with a write-ahead log and full sync.

A claim is a file lock in `<file>.claims/`, which the system frees when its process dies.
"""

from __future__ import annotations

import hashlib
import os
import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from flowc.errors import StoreError
from flowc.stores.base import Release
from flowc.stores.sql import Execute, SqlStore

#: How long a write waits for another process's, in seconds.
BUSY_TIMEOUT = 5.0


class SqliteStore(SqlStore):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        super().__init__(str(self.path))
        self._claims = self.path.with_name(f"{self.path.name}.claims")
        self._connection: sqlite3.Connection | None = None

    def claim(self, key: str, wait: float = 0) -> Release | None:
        path = (
            self._claims / hashlib.blake2b(key.encode(errors="replace"), digest_size=16).hexdigest()
        )
        with self._explained():
            self._make_folders()
            lock = FileLock(path, mode=0o600, thread_local=False)
            try:
                lock.acquire(timeout=wait, poll_interval=0.01)
            except Timeout:
                return None
        return lock.release

    def close(self) -> None:
        with self._lock:
            self.flush()
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[Execute]:
        with self._explained():
            connection = self._connection = self._connection or self._connect()
            with connection:
                if write:
                    connection.execute("BEGIN IMMEDIATE")
                yield connection.execute

    def _make_folders(self) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._claims.mkdir(mode=0o700, exist_ok=True)

    def _connect(self) -> sqlite3.Connection:
        self._make_folders()
        with suppress(FileExistsError):
            self.path.touch(mode=0o600, exist_ok=False)  # SQLite gives its other files this mode
        connection = sqlite3.connect(
            self.path, BUSY_TIMEOUT, isolation_level=None, check_same_thread=False
        )
        weakref.finalize(self, connection.close)
        execute = connection.execute
        execute("PRAGMA synchronous = FULL")
        execute("PRAGMA wal_autocheckpoint = 128")  # pages, which keeps the log's file small
        if not execute("SELECT 1 FROM sqlite_master WHERE name = 'flowc_format'").fetchone():
            # Of two processes that change the journal mode at once, one fails without waiting.
            with FileLock(self._claims / "setup", BUSY_TIMEOUT, mode=0o600), connection:
                execute("PRAGMA journal_mode = WAL")
                execute("BEGIN IMMEDIATE")
                self._prepare(execute, "INTEGER PRIMARY KEY")
        self._check_format(execute)
        return connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            code = getattr(error, "sqlite_errorname", "")
            if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
                raise self._damaged(error) from error
            if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
                cause = "is locked by another program. Close that program"
            else:
                cause = (
                    f"cannot be written ({error}). Check that the disk is not full "
                    "and that the path is a file that you may write"
                )
            raise StoreError(
                f"The store {self.name} {cause}, and try again. What it held is whole."
            ) from error
