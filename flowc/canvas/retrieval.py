"""What knowledge nodes search: the retriever interface, and a default on SQLite's FTS5."""

from __future__ import annotations

import json
import re
import sqlite3
import unicodedata
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from flowc.canvas.settings import NodeError
from flowc.errors import did_you_mean


@dataclass(frozen=True)
class Query:
    text: str
    dataset: str
    top_k: int = 5
    #: Values that a passage's metadata must have.
    filter: Mapping[str, Any] = field(default_factory=dict)
    service_id: str | None = None
    embedding_model: str | None = None


@dataclass(frozen=True)
class Passage:
    id: str
    content: str
    source: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    #: How well it answers a query. Higher is better.
    score: float = 0.0


class Retriever(Protocol):
    def search(self, query: Query) -> Sequence[Passage] | Awaitable[Sequence[Passage]]:
        """At most `query.top_k` passages, the best first. It may be sync or async."""


_TABLES = """
CREATE TABLE IF NOT EXISTS passages (
    number INTEGER PRIMARY KEY, dataset, id, content, source, metadata, UNIQUE (dataset, id)
);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(text, tokenize = 'porter unicode61');
"""
_UPSERT = """
INSERT INTO passages VALUES (NULL, ?, ?, ?, ?, ?) ON CONFLICT (dataset, id) DO UPDATE
SET content = excluded.content, source = excluded.source, metadata = excluded.metadata
RETURNING number
"""
_SEARCH = """
SELECT id, content, source, metadata, -words.rank
FROM words CROSS JOIN passages ON number = words.rowid
WHERE words MATCH ? AND dataset = ? ORDER BY words.rank
"""
#: Thai, kana, Han and Hangul, in which spaces do not mark off words.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
_MAX_TERMS = 256


class SqliteRetriever:
    """Keyword search, ranked by BM25, in one file."""

    def __init__(self, path: str | Path = ".flowc/knowledge.db") -> None:
        self.path = Path(path)

    def add(self, dataset: str, passages: Iterable[Passage]) -> None:
        """Stores the passages. Each replaces any with its id in that dataset."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path)) as db, db:
            db.executescript(_TABLES)
            for p in passages:
                row = dataset, p.id, p.content, p.source, json.dumps(dict(p.metadata))
                (number,) = db.execute(_UPSERT, row).fetchone()
                words = number, _spaced(p.content)
                db.execute("INSERT OR REPLACE INTO words (rowid, text) VALUES (?, ?)", words)

    def search(self, query: Query) -> list[Passage]:
        fix = f"Fill it with SqliteRetriever({str(self.path)!r}).add(dataset, passages)."
        if not self.path.is_file():
            raise NodeError(f"There is no knowledge base at {self.path}. {fix}")
        terms = list(dict.fromkeys(re.findall(r"[^\s\"\0]+", _spaced(query.text))))[:_MAX_TERMS]
        match = " OR ".join(f'"{term}"' for term in terms) or '""'
        found: list[Passage] = []
        with closing(sqlite3.connect(self.path)) as db:
            for id, content, source, stored, score in db.execute(_SEARCH, (match, query.dataset)):
                if len(found) == query.top_k:
                    break
                metadata = json.loads(stored)
                if all(metadata.get(key) == value for key, value in query.filter.items()):
                    found.append(Passage(id, content, source, metadata, score))
            if not found:
                known = [name for (name,) in db.execute("SELECT DISTINCT dataset FROM passages")]
                if query.dataset not in known:
                    fix = did_you_mean(query.dataset, known) if known else fix
                    raise NodeError(f"There is no dataset {query.dataset!r}. {fix}")
        return found


def _spaced(text: str) -> str:
    """Text without punctuation, and with each pair of neighbouring unspaced letters as a word."""

    def pairs(run: re.Match[str]) -> str:
        return f" {' '.join(run[0][i : i + 2] for i in range(max(len(run[0]) - 1, 1)))} "

    return re.sub(
        r"[!-/:-@\[-`{-~]", " ", _UNSPACED.sub(pairs, unicodedata.normalize("NFKC", text))
    )
