"""The stored format, in SQL that any of the supported databases takes.

A run is a heading in `flowc_runs`, and numbered, checksummed batches of records in `flowc_log`.
"""

#: Format 2 adds a table for a key. Its journals say more, and its secrets are sealed.
FORMAT = 2

COLUMNS = "run_id, flow, target, thread, shape, created, updated, status, revision, pending, error"
ADD_BATCH = """INSERT INTO flowc_log (run_id, batch, checksum, records) VALUES
    (?, (SELECT coalesce(max(batch), 0) + 1 FROM flowc_log WHERE run_id = ?), ?, ?)"""
MARK_FORMAT = f"INSERT INTO flowc_format VALUES ({FORMAT}) ON CONFLICT DO NOTHING"
KEY_TABLE = "CREATE TABLE IF NOT EXISTS flowc_key (one INTEGER PRIMARY KEY, key TEXT NOT NULL)"
TABLES = (
    KEY_TABLE,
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
