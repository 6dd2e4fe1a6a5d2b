"""What the SQL stores share: reading and writing headings, and queued batches of records."""

from __future__ import annotations

import hashlib
import json
import os
import threading
import time
import zlib
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import chain
from typing import Any, Literal, TypeVar

from flowc.errors import StoreError
from flowc.forks import ForkAware
from flowc.ir.shape import Shape
from flowc.kernel.records import Record
from flowc.state.codec import dumps
from flowc.stores.base import Release, RunInfo, Store, thread_claim
from flowc.stores.tables import ADD_BATCH, COLUMNS, FORMAT, KEY_TABLE, MARK_FORMAT, TABLES

T = TypeVar("T")
#: How long queued records wait for others to share their write, in seconds.
BATCH_DELAY = 0.015
#: How long a write waits for another program's, in seconds.
BUSY_TIMEOUT = 5.0
#: Runs a statement with `?` placeholders, and returns a cursor.
Execute = Callable[..., Any]
#: SQL with `?` placeholders, and their values.
Statement = tuple[str, Sequence[Any]]


class SqlStore(Store, ForkAware):
    durable = True
    dialect: Literal["sqlite", "postgresql"]
    #: The file's path, or the URL with its password, for an engine to open. Show `name` instead.
    location: str
    #: How this database declares an increasing primary key.
    serial: str
    #: The fix, if another program has a table with a name that an engine needs.
    how_to_keep_apart: str

    def __init__(self, name: str) -> None:
        #: The store as messages name it.
        self.name = name
        #: The engines whose tables are known to be there.
        self.engines_set_up: set[str] = set()
        #: Each engine's own connections, which the store's runners share and `close` frees.
        self.engine_pools: dict[str, Any] = {}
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
    def with_connection(self, work: Callable[[Any], T]) -> T:
        """Lends the driver's connection. Errors are explained. `work` must bear repeating."""

    @abstractmethod
    def columns(self, table: str, *, on_path: bool) -> set[str]:
        """Empty if there is no such table. With `on_path`, other schemas in use count too."""

    def migrating(self) -> AbstractContextManager[None]:
        """Held while an engine makes its tables."""
        return nullcontext()

    @abstractmethod
    def _transact(self, work: Callable[[Execute], T], *, write: bool) -> T:
        """Commits when `work` returns. Its errors are explained."""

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
        for statement in TABLES:
            execute(statement.format(serial=self.serial))
        execute(MARK_FORMAT)

    def _forget_contents(self) -> None:
        """Between connections, the database may be replaced by an empty one."""
        self._saved_shapes.clear()
        self.engines_set_up.clear()
        self.sealer.forget_key()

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
        marks = ", ".join("?" * len(row := _row(info)))
        insert = f"INSERT INTO flowc_runs ({COLUMNS}) VALUES ({marks}) ON CONFLICT DO NOTHING"

        def add(execute: Execute) -> bool:
            if info.thread is not None:
                self.confirm(thread_claim(info.flow, info.thread))
            if created := bool(execute(insert, row).rowcount):
                self._add_batch(execute, _batch(info.run_id, text))
            return created

        return self._write(add, info, shape)

    def update(self, info: RunInfo, shape: Shape | None = None) -> None:
        columns = " = ?, ".join(COLUMNS.split(", ")[4:])
        update = f"UPDATE flowc_runs SET {columns} = ?, cancel = 0 WHERE run_id = ?"
        self._write(lambda execute: execute(update, (*_row(info)[4:], info.run_id)), info, shape)

    def info(self, run_id: str) -> RunInfo | None:
        if not run_id.isprintable():  # no run has such an id, and a driver may refuse it
            return None
        rows = self.read(f"SELECT {COLUMNS} FROM flowc_runs WHERE run_id = ?", run_id)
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
        query = f"SELECT {COLUMNS} FROM flowc_runs WHERE {where} ORDER BY number DESC LIMIT ?"
        rows = self.read(query, *equal.values(), *statuses, 2**62 if limit is None else limit)
        return [self._info(row) for row in rows]

    def shape(self, digest: str) -> Shape:
        rows = self.read("SELECT shape FROM flowc_shapes WHERE digest = ?", digest)
        return dict(self._parse(rows[0][0] if rows else ""))

    def delete(self, *run_ids: str) -> None:
        def remove(execute: Execute) -> None:
            for run_id in run_ids:
                self.confirm(run_id)
                execute("DELETE FROM flowc_log WHERE run_id = ?", (run_id,))
                execute("DELETE FROM flowc_runs WHERE run_id = ?", (run_id,))

        self._write(remove)

    def claim(self, key: str, wait: float = 0) -> Release | None:
        deadline = time.monotonic() + wait
        while (free := self._try_claim(key)) is None:
            if time.monotonic() >= deadline:
                return None
            time.sleep(0.01)

        def release() -> None:
            if any(run_id == key for run_id, _ in self._queue.copy()):
                self._store_or_drop(key)
            free()

        return release

    def close(self) -> None:
        for pool in list(self.engine_pools.values()):
            pool.close()
        with self._lock:
            try:
                self.flush()
            finally:
                self._disconnect()
                self._forget_contents()

    def append(self, run_id: str, record: Record) -> None:
        self._queue.append((run_id, record))
        self._schedule_flush()

    def defer(self, *statements: Statement) -> None:
        """Queues writes to the caller's own tables. They are stored no later than any record
        that is queued after them, and all together. They must bear repeating."""
        self._deferred.append(statements)
        self._schedule_flush()

    def read(self, query: str, *parameters: Any) -> list[Any]:
        return self._transact(lambda execute: list(execute(query, parameters)), write=False)

    def flush(self) -> None:
        with self._lock:
            if self._queue or self._deferred:
                self._write(lambda _: None)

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
        update = "UPDATE flowc_runs SET cancel = 1 WHERE run_id = ? AND status = 'running'"
        self._write(lambda execute: execute(update, (run_id,)))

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

    def _store_or_drop(self, run_id: str) -> None:
        """Stored after its release, a run's records could land among the next holder's."""
        with self._lock:
            if not self._behind:
                with suppress(StoreError):
                    self.flush()
            for queued in [item for item in self._queue.copy() if item[0] == run_id]:
                self._queue.remove(queued)

    def _write(
        self,
        change: Callable[[Execute], T],
        info: RunInfo | None = None,
        shape: Shape | None = None,
    ) -> T:
        """A transaction that also stores the queued records, which stay queued if it fails."""
        with self._lock:
            queued, deferred = self._queue.copy(), self._deferred.copy()
            batches: dict[str, list[Record]] = {}
            for run_id, record in queued:
                batches.setdefault(run_id, []).append(record)

            def work(execute: Execute) -> T:
                if info:
                    self.confirm(info.run_id)
                self._upgrade(execute)
                for run_id, text in texts.items():
                    self._add_batch(execute, _batch(run_id, text))
                for statement in chain.from_iterable(deferred):
                    execute(*statement)
                if info and shape and info.shape not in self._saved_shapes:
                    add = "INSERT INTO flowc_shapes VALUES (?, ?) ON CONFLICT DO NOTHING"
                    execute(add, (info.shape, dumps(shape)))
                return change(execute)

            try:
                texts = {run_id: self._packed(records) for run_id, records in batches.items()}
                result = self._transact(work, write=True)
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
            return result

    def _add_batch(self, execute: Execute, batch: Sequence[Any]) -> None:
        execute(ADD_BATCH, batch)

    def _upgrade(self, execute: Execute) -> None:
        """Before a write. Reading alone leaves a store open to older releases."""
        if not self._is_current:
            execute(MARK_FORMAT)  # first, as another process that is at this point then waits
            execute(KEY_TABLE)

    def _packed(self, records: list[Record]) -> str:
        return self.sealer.seal_secrets(dumps(records))

    def _kept_key(self, offered: str | None) -> str | None:
        def keep(execute: Execute) -> str | None:
            if offered:
                self._upgrade(execute)
                execute("INSERT INTO flowc_key VALUES (1, ?) ON CONFLICT DO NOTHING", (offered,))
            else:
                self._check_format(execute)
                if not self._is_current:
                    return None
            row = execute("SELECT key FROM flowc_key").fetchone()
            return str(row[0]) if row else None

        # In a transaction of its own, so that nothing is sealed with a key that is rolled back.
        return self._transact(keep, write=bool(offered))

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


def _batch(run_id: str, text: str) -> tuple[Any, ...]:
    return run_id, run_id, zlib.crc32(text.encode()), text


def _row(info: RunInfo) -> tuple[Any, ...]:
    *plain, pending, error = (getattr(info, column) for column in COLUMNS.split(", "))
    return (*plain, dumps(pending), dumps(error))
