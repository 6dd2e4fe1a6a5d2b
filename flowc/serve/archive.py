"""Keeps tasks in tables beside their runs, so that a report is stored no later than its step.

A task is a row of `flowc_tasks` and its parts: its input, its outcome, each execution and each
call. A submitted canvas is kept once, however many tasks run it. What may hold a key is sealed.
"""

from __future__ import annotations

import asyncio
import json
import sqlite3
from collections.abc import Sequence
from typing import Any

from flowc.canvas.executions import Execution
from flowc.serve.task import Call, Task, fields_of
from flowc.state.codec import dumps
from flowc.state.sealing import holds_secret, is_sealed
from flowc.state.secrets import MASK
from flowc.stores.base import Store
from flowc.stores.sql import SqlStore, Statement

_TABLES = (
    """CREATE TABLE IF NOT EXISTS flowc_tasks (
        number {serial}, id TEXT NOT NULL UNIQUE, flow TEXT NOT NULL, canvas TEXT,
        status TEXT NOT NULL, ended DOUBLE PRECISION, heading TEXT NOT NULL)""",
    "CREATE INDEX IF NOT EXISTS flowc_tasks_ended ON flowc_tasks (ended)",
    """CREATE TABLE IF NOT EXISTS flowc_task_parts (
        task TEXT NOT NULL, name TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (task, name))""",
    "CREATE TABLE IF NOT EXISTS flowc_canvases (digest TEXT PRIMARY KEY, text TEXT NOT NULL)",
)
_INPUT = ("given", "inputs")
_OUTCOME = ("outputs", "unmasked", "error", "pending", "interrupted")


class _InMemory:
    """The same tables, beside a store that has none."""

    serial = "INTEGER PRIMARY KEY"

    def __init__(self) -> None:
        self._execute = sqlite3.connect(":memory:", isolation_level=None).execute

    def defer(self, *statements: Statement) -> None:
        for statement in statements:
            self._execute(*statement)

    def read(self, query: str, *parameters: Any) -> list[Any]:
        return self._execute(query, parameters).fetchall()


class Archive:
    """Writes are queued, and `flush` waits for them. Reads see all that was queued before."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._flushing, self._begun, self._done = asyncio.Lock(), 0, 0
        self._tables = store if isinstance(store, SqlStore) else _InMemory()
        self._tables.defer(*((sql.format(serial=self._tables.serial), ()) for sql in _TABLES))

    async def flush(self) -> None:
        """Those who call while a write is under way share the next one."""
        needed = self._begun + 1
        async with self._flushing:
            if self._done < needed:
                self._begun += 1
                await self._store.io(self._store.flush)
                self._done = self._begun

    def add(self, task: Task, canvas: str | None) -> None:
        """`canvas` is the submitted text, as a JSON string."""
        row = (task.id, task.flow, task.canvas, task.status, dumps(task.heading()))
        add = "INSERT INTO flowc_tasks (id, flow, canvas, status, heading) VALUES (?, ?, ?, ?, ?)"
        keep = "INSERT INTO flowc_canvases VALUES (?, ?) ON CONFLICT DO NOTHING"
        is_secret = MASK in dumps(task.inputs) or holds_secret(dumps(task.given))
        self._tables.defer(
            (f"{add} ON CONFLICT DO NOTHING", row),
            self._part(task, "input", {name: getattr(task, name) for name in _INPUT}, is_secret),
            *([(keep, (task.canvas, self._sealed(canvas)))] if canvas else []),
        )

    def save(self, task: Task) -> None:
        row = (_listed_status(task), task.ended, dumps(task.heading()), task.id)
        outcome = {name: getattr(task, name) for name in _OUTCOME}
        self._tables.defer(
            ("UPDATE flowc_tasks SET status = ?, ended = ?, heading = ? WHERE id = ?", row),
            self._part(task, "outcome", outcome, is_secret=task.unmasked is not None),
        )

    def save_record(self, task: Task, record: Execution | Call) -> None:
        kind = "call" if isinstance(record, Call) else "execution"
        self._tables.defer(self._part(task, f"{kind} {record.id}", fields_of(record)))

    def delete(self, ids: Sequence[str]) -> None:
        marks = ", ".join("?" * len(ids))
        self._tables.defer(
            (f"DELETE FROM flowc_task_parts WHERE task IN ({marks})", ids),
            (f"DELETE FROM flowc_tasks WHERE id IN ({marks})", ids),
        )

    def drop_unused_canvases(self) -> None:
        used = "SELECT canvas FROM flowc_tasks WHERE canvas IS NOT NULL"
        self._tables.defer((f"DELETE FROM flowc_canvases WHERE digest NOT IN ({used})", ()))

    async def load(self, id: str) -> Task | None:
        if not id.isprintable():  # no task has such an id, and a driver may refuse it
            return None
        rows = await self._read(
            """SELECT 'heading', heading, canvas FROM flowc_tasks WHERE id = ?
            UNION ALL SELECT name, body, NULL FROM flowc_task_parts WHERE task = ?""",
            id,
            id,
        )
        if not rows:
            return None
        fields: dict[str, Any] = {"size": sum(len(body) for _, body, _ in rows)}
        records: list[Execution | Call] = []
        for name, body, canvas in rows:
            if kind := {"execution": Execution, "call": Call}.get(name.partition(" ")[0]):
                records.append(kind(**json.loads(body)))
            else:
                fields |= json.loads(await self._unsealed(body)) | (
                    {"canvas": canvas} if canvas else {}
                )
        records.sort(key=lambda record: record.started)
        return Task(
            **fields,
            executions={each.id: each for each in records if isinstance(each, Execution)},
            calls={each.id: each for each in records if isinstance(each, Call)},
        )

    async def canvas(self, digest: str) -> str:
        rows = await self._read("SELECT text FROM flowc_canvases WHERE digest = ?", digest)
        return str(json.loads(await self._unsealed(rows[0][0]))) if rows else ""

    async def headings(
        self, limit: int, before: str | None, status: str | None, flow: str | None
    ) -> list[dict[str, Any]]:
        tests = {
            "number < (SELECT number FROM flowc_tasks WHERE id = ?)": before,
            "status = ?": status,
            "flow = ?": flow,
        }
        given = {test: value for test, value in tests.items() if value is not None}
        if not all(value.isprintable() for value in given.values()):
            return []
        where = " AND ".join(given) or "TRUE"
        query = f"SELECT heading FROM flowc_tasks WHERE {where} ORDER BY number DESC LIMIT ?"
        return [json.loads(text) for (text,) in await self._read(query, *given.values(), limit)]

    async def unfinished(self) -> list[tuple[str, str, str | None]]:
        """The id, flow and canvas of each task that was queued or running, oldest first."""
        return await self._read(
            """SELECT id, flow, canvas FROM flowc_tasks
            WHERE ended IS NULL AND status != 'paused' ORDER BY number"""
        )

    async def expired(self, before: float, kept: int) -> list[str]:
        rows = await self._read(
            """SELECT id FROM flowc_tasks WHERE ended < ? UNION SELECT id FROM flowc_tasks
            WHERE ended < (SELECT ended FROM flowc_tasks WHERE ended IS NOT NULL
                ORDER BY ended DESC LIMIT 1 OFFSET ?)""",
            before,
            kept - 1,
        )
        return [id for (id,) in rows]

    def _part(
        self, task: Task, name: str, fields: dict[str, Any], is_secret: bool = False
    ) -> Statement:
        task.size += len(body := dumps(fields))
        return (
            """INSERT INTO flowc_task_parts VALUES (?, ?, ?)
            ON CONFLICT (task, name) DO UPDATE SET body = excluded.body""",
            (task.id, name, self._sealed(body) if is_secret else body),
        )

    def _sealed(self, text: str) -> str:
        return self._store.sealer.seal(text) if self._store.durable else text

    async def _unsealed(self, text: str) -> str:
        return await self._store.io(self._store.sealer.unseal, text) if is_sealed(text) else text

    async def _read(self, query: str, *parameters: Any) -> list[Any]:
        def read() -> list[Any]:
            self._store.flush()
            return self._tables.read(query, *parameters)

        return await self._store.io(read)


def _listed_status(task: Task) -> str:
    return "paused" if task.paused else task.status
