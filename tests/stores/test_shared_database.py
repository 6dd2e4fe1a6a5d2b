"""A store in a database that also holds an application's tables."""

import pytest
from support.databases import sql, table_names
from support.postgres import fresh_database

from flowc import StoreError

from .test_postgres import Chain

ADK = ["sessions", "events", "app_states", "user_states"]
CHECKPOINTS = ["checkpoints", "checkpoint_writes", "checkpoint_blobs", "checkpoint_migrations"]
NEEDED = {
    ("adk", "sqlite"): ADK,
    ("adk", "postgres"): [*ADK, "adk_internal_metadata"],
    ("langgraph", "sqlite"): ["checkpoints", "writes"],
    ("langgraph", "postgres"): CHECKPOINTS,
}


class Database:
    def __init__(self, kind, folder):
        self.location = folder / "app.db" if kind == "sqlite" else fresh_database()

    def sql(self, statement):
        return sql(self.location, statement)

    def add(self, table):
        self.sql(f"CREATE TABLE {table} (id TEXT, state TEXT)")
        self.sql(f"INSERT INTO {table} VALUES ('1', 'ours')")

    def tables(self):
        return {name for name in table_names(self.location) if not name.startswith("flowc_")}


@pytest.mark.parametrize(("target", "kind"), NEEDED)
async def test_a_table_with_an_engines_name_is_named_and_left_alone(target, kind, tmp_path):
    database = Database(kind, tmp_path)
    async with Chain().on(target, database.location) as runner:
        for table in NEEDED[target, kind]:
            database.add(table)
            with pytest.raises(StoreError, match=f"table `{table}` of another.*of its own"):
                await runner.run()
            assert database.sql(f"SELECT * FROM {table}") == [("1", "ours")]
            assert database.tables() == {table} and runner.store.runs() == []
            database.sql(f"DROP TABLE {table}")
        assert (await runner.run()).status == "done"
    assert database.tables() == set(NEEDED[target, kind])  # so none is missing from the check


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.parametrize(("target", "table"), [("local", "events"), ("langgraph", "sessions")])
async def test_other_tables_do_not_matter(target, table, kind, tmp_path):
    (database := Database(kind, tmp_path)).add(table)
    async with Chain().on(target, database.location) as runner:
        assert (await runner.run()).status == "done"


@pytest.mark.parametrize(
    ("target", "table", "path"),
    [("adk", "sessions", "own"), ("langgraph", "checkpoints", "own,public")],
)
async def test_a_schema_of_its_own_keeps_flowc_apart(target, table, path):
    (database := Database("postgres", None)).add(table)
    database.sql("CREATE SCHEMA own")
    async with Chain().on(target, f"{database.location}?options=-csearch_path%3D{path}") as runner:
        assert (await runner.run()).status == "done"
    assert database.tables() == {table}
    assert database.sql(f"SELECT * FROM {table}") == [("1", "ours")]
