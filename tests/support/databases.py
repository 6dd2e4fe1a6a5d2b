"""Reads and changes a database directly, given its SQLite file or its PostgreSQL URL."""

import sqlite3
from contextlib import closing

from support.postgres import query


def sql(location, statement):
    if "://" in str(location):
        return query(location, statement)
    with closing(sqlite3.connect(location)) as connection, connection:
        return connection.execute(statement).fetchall()


def table_names(location):
    listing = "SELECT name FROM sqlite_master WHERE type = 'table'"
    if "://" in str(location):
        listing = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    return [name for (name,) in sql(location, listing)]
