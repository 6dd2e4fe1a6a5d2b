"""Runs in a SQLite file, with a write-ahead log and full sync.

A claim is a locked file in `<file>.claims/`. The system frees the lock when its process dies, and
whoever releases a claim removes its file.
"""

from __future__ import annotations

import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import lock_descriptor

from flowc.forks import in_forked_child
from flowc.stores.base import Release
from flowc.stores.sql import BUSY_TIMEOUT, Execute, SqlStore, key_hash

T = TypeVar("T")
_SETUP = "\nsetup"  # not a run's id, as those are printable
# Closing a new file would drop the locks that another thread's connection had taken on it by then.
_creating = threading.Lock()
in_forked_child(lambda: _creating.release() if _creating.locked() else None)


class SqliteStore(SqlStore):
    dialect = "sqlite"
    serial = "INTEGER PRIMARY KEY"
    how_to_keep_apart = "Give flowc a file of its own."

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self.location = str(self.path)
        super().__init__(self.location)
        self._claims = Path(f"{self.path}.claims")
        self._connection: sqlite3.Connection | None = None
        self._descriptors: set[int] = set()

    def claim_descriptors(self) -> Iterable[int]:
        return self._descriptors

    def before_fork(self) -> None:
        # SQLite keeps track of locks for the whole process. With a connection open, the child
        # would believe that it holds its parent's, and lose its writes when the parent ends.
        super().before_fork()
        self._disconnect()

    def compact(self) -> None:
        self.read("VACUUM")
        self.read("PRAGMA wal_checkpoint(TRUNCATE)")

    def columns(self, table: str, *, on_path: bool) -> set[str]:
        return {name for (name,) in self.read("SELECT name FROM pragma_table_info(?)", table)}

    def with_connection(self, work: Callable[[Any], T]) -> T:
        with self._lock, self.explained():
            connection = self._connection = self._connection or self._connect()
            with connection:
                return work(connection)

    def _try_claim(self, key: str) -> Release | None:
        path = self._claims / key_hash(key).hex()
        with self.explained():
            self._make_files()
            while True:
                with ExitStack() as held:
                    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
                    held.callback(os.close, descriptor)
                    self._descriptors.add(descriptor)
                    held.callback(self._descriptors.discard, descriptor)
                    if not lock_descriptor(descriptor, blocking=False):
                        return None
                    # The last holder may have removed the file after it was opened here.
                    with suppress(FileNotFoundError):
                        if os.path.samestat(os.fstat(descriptor), path.stat()):
                            held.callback(_remove, path)
                            return held.pop_all().close

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _transact(self, work: Callable[[Execute], T], *, write: bool) -> T:
        def begun(connection: sqlite3.Connection) -> T:
            if write:
                connection.execute("BEGIN IMMEDIATE")
            return work(connection.execute)

        return self.with_connection(begun)

    def _make_files(self) -> None:
        if not (self.path.is_file() and self._claims.is_dir()):
            if self.path.is_dir():
                raise self._unusable("it is a folder", "Give the path of a file")
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with _creating, suppress(FileExistsError):
                self.path.touch(mode=0o600, exist_ok=False)  # SQLite's other files take this mode
            self._claims.mkdir(mode=0o700, exist_ok=True)

    def _connect(self) -> sqlite3.Connection:
        self._make_files()
        connection = sqlite3.connect(
            self.path, timeout=BUSY_TIMEOUT, isolation_level="IMMEDIATE", check_same_thread=False
        )
        weakref.finalize(self, connection.close)
        execute = connection.execute
        execute("PRAGMA synchronous = FULL")
        execute("PRAGMA wal_autocheckpoint = 96")  # pages, which keeps the log's file small
        if not execute("SELECT 1 FROM sqlite_master WHERE name = 'flowc_format'").fetchone():
            # Of two processes that change the journal mode at once, one fails without waiting.
            if (release := self.claim(_SETUP, BUSY_TIMEOUT)) is None:
                raise self._locked()
            try:
                with connection:
                    execute("PRAGMA journal_mode = WAL")
                    execute("BEGIN IMMEDIATE")
                    self._prepare(execute)
            finally:
                release()
        self._check_format(execute)
        return connection

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            code = getattr(error, "sqlite_errorname", None)
            if code is None and isinstance(error, sqlite3.OperationalError):
                raise self._damaged("it holds bytes that are not text") from None
            if (code or "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
                raise self._damaged(error) from error
            if (code or "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
                raise self._locked() from error
            fix = "Check that the disk is not full and that you may write the file"
            raise self._unusable(error, fix) from error


def _remove(path: Path) -> None:
    with suppress(OSError):  # Windows keeps a file that is open
        path.unlink()
