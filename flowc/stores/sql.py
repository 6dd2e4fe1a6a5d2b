"""The stored format, in SQL that any of the supported databases takes.

A run is a heading in `flowc_runs`, and numbered, checksummed batches of records in `flowc_log`.
"""

from __future__ import annotations

import hashlib
import json
import os
import threading
import time
import zlib
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import chain
from typing import Any, Literal

from flowc.errors import StoreError
from flowc.forks import ForkAware
from flowc.ir.shape import Shape
from flowc.kernel.records import Record
from flowc.state.codec import dumps
from flowc.stores.base import Release, RunInfo, Store

#: Format 2 adds a table for a key. Its journals say more, and its secrets are sealed.
FORMAT = 2
#: How long queued records wait for others to share their write, in seconds.
BATCH_DELAY = 0.015
#: How long a write waits for another program's, in seconds.
BUSY_TIMEOUT = 5.0
#: Runs a statement with `?` placeholders, and returns a cursor.
Execute = Callable[..., Any]
#: SQL with `?` placeholders, and their values.
Statement = tuple[str, Sequence[Any]]

_COLUMNS = "run_id, flow, target, thread, shape, created, updated, status, revision, pending, error"
_MARK_FORMAT = f"INSERT INTO flowc_format VALUES ({FORMAT}) ON CONFLICT DO NOTHING"
_KEY_TABLE = "CREATE TABLE IF NOT EXISTS flowc_key (one INTEGER PRIMARY KEY, key TEXT NOT NULL)"
_TABLES = (
    _KEY_TABLE,
    "CREATE TABLE IF NOT EXISTS flowc_format (version INTEGER PRIMARY KEY)",
    "CREATE TABLE IF NOT EXISTS flowc_shapes (digest TEXT PRIMARY KEY, shape TEXT NOT NULL)",
    """CREATE TABLE IF NOT EXISTS flowc_runs (
        number {serial}, run_id TEXT NOT NULL UNIQUE, flow TEXT NOT NULL, target TEXT NOT NULL,
        thread TEXT, shape TEXT NOT NULL, created DOUBLE PRECISION NOT NULL,
        updated DOUBLE PRECISION NOT NULL, status TEXT NOT NULL, revision INTEGER NOT NULL,
        pending TEXT NOT NULL, error TEXT NOT NULL, cancel INTEGER NOT NULL DEFAULT 0)""",
    """CREATE INDEX IF NOT EXISTS flowc_threads ON flowc_runs (thread, number)
        WHERE thread IS NOT NULL""",
    """CREATE TABLE IF NOT EXISTS flowc_log (
        number {serial}, run_id TEXT NOT NULL, batch INTEGER NOT NULL, checksum BIGINT NOT NULL,
        records TEXT NOT NULL)""",
    "CREATE INDEX IF NOT EXISTS flowc_log_runs ON flowc_log (run_id, batch)",
)


class SqlStore(Store, ForkAware):
    durable = True
    dialect: Literal["sqlite", "postgresql"]
    #: The file's path, or the URL with its password, for an engine to open. Show `name` instead.
    location: str
    #: How this database declares an increasing primary key.
    serial: str

    def __init__(self, name: str) -> None:
        #: The store as messages name it.
        self.name = name
        self._queue: deque[tuple[str, Record]] = deque()
        self._deferred: deque[Sequence[Statement]] = deque()
        self._lock = threading.RLock()
        self._writer = threading.Lock()  # held while a background write is on its way
        self._saved_shapes: set[str] = set()
        self._behind = False  # the last write failed, and left its records queued
        self._is_current = True  # the store's format is this release's
        self.watch_forks()

    @abstractmethod
    def explained(self) -> AbstractContextManager[None]:
        """Turns the driver's errors into `StoreError`, also for an engine's own connection."""

    @abstractmethod
    def _transaction(self, *, write: bool) -> AbstractContextManager[Execute]:
        """Commits on leaving. Its errors are explained."""

    @abstractmethod
    def _try_claim(self, key: str) -> Release | None: ...

    @abstractmethod
    def claim_descriptors(self) -> Iterable[int]:
        """The open files that keep this store's claims alive."""

    @abstractmethod
    def _disconnect(self) -> None: ...

    def before_fork(self) -> None:
        self._lock.acquire()  # so that the child has no write half done

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            # The child would keep the claims of a parent that has died, and repeat its writes.
            with open(os.devnull) as nothing:
                for descriptor in self.claim_descriptors():
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)
            self._queue.clear()
            self._deferred.clear()
            self._writer = threading.Lock()
        self._lock.release()

    def _prepare(self, execute: Execute) -> None:
        """Creates the tables of a new store."""
        for statement in _TABLES:
            execute(statement.format(serial=self.serial))
        execute(_MARK_FORMAT)

    def _check_format(self, execute: Execute) -> None:
        (version,) = execute("SELECT max(version) FROM flowc_format").fetchone()
        if not isinstance(version, int):
            raise self._damaged("it has no format version")
        self._is_current = version == FORMAT
        if version > FORMAT:
            raise StoreError(
                f"The store {self.name} has format {version}, from a newer flowc; this one reads "
                f"format {FORMAT}. Upgrade flowc. The store was not changed."
            )

    def create(self, info: RunInfo, shape: Shape, first: Record | None) -> bool:
        text = self._packed([first] if first else [])
        with self._writing(info, shape) as execute:
            marks = ", ".join("?" * len(row := _row(info)))
            insert = f"INSERT INTO flowc_runs ({_COLUMNS}) VALUES ({marks}) ON CONFLICT DO NOTHING"
            if created := bool(execute(insert, row).rowcount):
                _write_batch(execute, info.run_id, text)
            return created

    def update(self, info: RunInfo, shape: Shape | None = None) -> None:
        with self._writing(info, shape) as execute:
            columns = " = ?, ".join(_COLUMNS.split(", ")[4:])
            execute(
                f"UPDATE flowc_runs SET {columns} = ?, cancel = 0 WHERE run_id = ?",
                (*_row(info)[4:], info.run_id),
            )

    def info(self, run_id: str) -> RunInfo | None:
        if not run_id.isprintable():  # no run has such an id, and a driver may refuse it
            return None
        rows = self.read(f"SELECT {_COLUMNS} FROM flowc_runs WHERE run_id = ?", run_id)
        return self._info(rows[0]) if rows else None

    def runs(
        self,
        *,
        flow: str | None = None,
        thread: str | None = None,
        statuses: Sequence[str] = (),
        limit: int | None = None,
    ) -> list[RunInfo]:
        equal = {
            column: value
            for column, value in (("flow", flow), ("thread", thread))
            if value is not None
        }
        tests = [f"{column} = ?" for column in equal]
        if statuses:
            tests.append(f"status IN ({', '.join('?' * len(statuses))})")
        where = " AND ".join(tests) or "TRUE"
        query = f"SELECT {_COLUMNS} FROM flowc_runs WHERE {where} ORDER BY number DESC LIMIT ?"
        rows = self.read(query, *equal.values(), *statuses, 2**62 if limit is None else limit)
        return [self._info(row) for row in rows]

    def shape(self, digest: str) -> Shape:
        rows = self.read("SELECT shape FROM flowc_shapes WHERE digest = ?", digest)
        return dict(self._parse(rows[0][0] if rows else ""))

    def delete(self, *run_ids: str) -> None:
        with self._writing() as execute:
            for run_id in run_ids:
                execute("DELETE FROM flowc_log WHERE run_id = ?", (run_id,))
                execute("DELETE FROM flowc_runs WHERE run_id = ?", (run_id,))

    def claim(self, key: str, wait: float = 0) -> Release | None:
        deadline = time.monotonic() + wait
        while (free := self._try_claim(key)) is None:
            if time.monotonic() >= deadline:
                return None
            time.sleep(0.01)

        def release() -> None:
            if self._behind:  # stored later, they could land among the next holder's records
                with self._lock:
                    for queued in [item for item in self._queue.copy() if item[0] == key]:
                        self._queue.remove(queued)
            free()

        return release

    def close(self) -> None:
        with self._lock:
            try:
                self.flush()
            finally:
                self._disconnect()

    def append(self, run_id: str, record: Record) -> None:
        self._queue.append((run_id, record))
        self._schedule_flush()

    def defer(self, *statements: Statement) -> None:
        """Queues writes to the caller's own tables. They are stored no later than any record
        that is queued after them, and all together."""
        self._deferred.append(statements)
        self._schedule_flush()

    def read(self, query: str, *parameters: Any) -> list[Any]:
        with self._lock, self._transaction(write=False) as execute:
            return list(execute(query, parameters).fetchall())

    def flush(self) -> None:
        with self._lock:
            if self._queue or self._deferred:
                with self._writing():
                    pass

    def records(self, run_id: str) -> list[Record]:
        self.flush()
        records: list[Record] = []
        query = "SELECT batch, checksum, records FROM flowc_log WHERE run_id = ? ORDER BY batch"
        for count, (batch, checksum, text) in enumerate(self.read(query, run_id), 1):
            if batch > count:
                raise self._damaged(f"a record of run {run_id!r} is missing")
            if not isinstance(text, str) or zlib.crc32(text.encode()) != checksum:
                raise self._damaged(f"a record of run {run_id!r} fails its checksum")
            records += self._parse(self.sealer.unseal(text))
        return records

    def request_cancel(self, run_id: str) -> None:
        with self._writing() as execute:
            execute(
                "UPDATE flowc_runs SET cancel = 1 WHERE run_id = ? AND status = 'running'",
                (run_id,),
            )

    def cancel_requested(self, run_id: str) -> bool:
        return bool(self.read("SELECT 1 FROM flowc_runs WHERE run_id = ? AND cancel = 1", run_id))

    def _schedule_flush(self) -> None:
        # A thread, as a timer would not fire while a node blocks the event loop.
        if self._writer.acquire(blocking=False):
            threading.Thread(target=self._flush_soon, name="flowc-store", daemon=True).start()

    def _flush_soon(self) -> None:
        time.sleep(BATCH_DELAY)
        self._writer.release()
        with suppress(StoreError):  # the records stay queued, and the runner's own flush raises
            self.flush()

    @contextmanager
    def _writing(
        self, info: RunInfo | None = None, shape: Shape | None = None
    ) -> Iterator[Execute]:
        """A transaction that also stores the queued records, which stay queued if it fails."""
        with self._lock:
            queued, deferred = self._queue.copy(), self._deferred.copy()
            batches: dict[str, list[Record]] = {}
            for run_id, record in queued:
                batches.setdefault(run_id, []).append(record)
            try:
                texts = {run_id: self._packed(records) for run_id, records in batches.items()}
                with self._transaction(write=True) as execute:
                    self._upgrade(execute)
                    for run_id, text in texts.items():
                        _write_batch(execute, run_id, text)
                    for statement in chain.from_iterable(deferred):
                        execute(*statement)
                    if info and shape and info.shape not in self._saved_shapes:
                        execute(
                            "INSERT INTO flowc_shapes VALUES (?, ?) ON CONFLICT DO NOTHING",
                            (info.shape, dumps(shape)),
                        )
                    yield execute
            except StoreError:
                self._behind = True
                raise
            self._behind, self._is_current = False, True
            for _ in queued:
                self._queue.popleft()
            for _ in deferred:
                self._deferred.popleft()
            if info and shape:
                self._saved_shapes.add(info.shape)

    def _upgrade(self, execute: Execute) -> None:
        """Before a write. Reading alone leaves a store open to older releases."""
        if not self._is_current:
            execute(_MARK_FORMAT)  # first, as another process that is at this point then waits
            execute(_KEY_TABLE)

    def _packed(self, records: list[Record]) -> str:
        return self.sealer.seal_secrets(dumps(records))

    def _kept_key(self, offered: str | None) -> str | None:
        # In a transaction of its own, so that nothing is sealed with a key that is rolled back.
        with self._lock, self._transaction(write=bool(offered)) as execute:
            if offered:
                self._upgrade(execute)
                execute("INSERT INTO flowc_key VALUES (1, ?) ON CONFLICT DO NOTHING", (offered,))
            else:
                self._check_format(execute)
                if not self._is_current:
                    return None
            row = execute("SELECT key FROM flowc_key").fetchone()
        return str(row[0]) if row else None

    def _info(self, row: Sequence[Any]) -> RunInfo:
        return RunInfo(*row[:-2], *map(self._parse, row[-2:]))

    def _parse(self, text: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, TypeError):
            raise self._damaged("it holds text that is not JSON") from None

    def _damaged(self, cause: object) -> StoreError:
        return StoreError(
            f"The store {self.name} is damaged, or is not a flowc store: {cause}. "
            "Restore it from a backup, or use another. It was not changed."
        )

    def _locked(self) -> StoreError:
        return StoreError(
            f"The store {self.name} is locked by another program. Close that program, "
            "and try again. What the store held is whole."
        )

    def _unusable(self, cause: object, fix: str) -> StoreError:
        return StoreError(
            f"The store {self.name} cannot be read or written ({cause}). {fix}, "
            "and try again. What it held is whole."
        )


def key_hash(key: str) -> bytes:
    return hashlib.blake2b(key.encode(errors="backslashreplace"), digest_size=16).digest()


def _write_batch(execute: Execute, run_id: str, text: str) -> None:
    execute(
        """INSERT INTO flowc_log (run_id, batch, checksum, records) VALUES
        (?, (SELECT coalesce(max(batch), 0) + 1 FROM flowc_log WHERE run_id = ?), ?, ?)""",
        (run_id, run_id, zlib.crc32(text.encode()), text),
    )


def _row(info: RunInfo) -> tuple[Any, ...]:
    *plain, pending, error = (getattr(info, column) for column in _COLUMNS.split(", "))
    return (*plain, dumps(pending), dumps(error))
