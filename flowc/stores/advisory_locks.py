"""A store's claims as PostgreSQL's advisory locks, which the server frees when a connection ends.

The server has one set of lock numbers for a whole database. A claim uses three:

- its own, made from the store's schema and the key;
- the key's alone, which it shares with other schemas. Format 1's release takes that one
  exclusively, so the two releases keep each other out;
- a fence, which a write on another connection holds. Nobody gets the claim until that has ended.
"""

from __future__ import annotations

import secrets

from flowc.stores.sql import Execute, key_hash

_TAKE = """SELECT CASE
    WHEN NOT pg_try_advisory_lock(?::bigint) THEN 'taken'
    WHEN NOT pg_try_advisory_xact_lock(?::bigint) THEN 'in use'
    WHEN NOT pg_try_advisory_lock_shared(?::bigint) THEN 'in use'
    ELSE 'ours' END"""


class AdvisoryLocks:
    """Those of one connection. The server would grant it a lock that it has already."""

    def __init__(self, execute: Execute) -> None:
        self._execute = execute
        #: Locked for as long as the connection lasts, so that other connections can tell.
        self._sign_of_life = secrets.randbits(63)
        self._schema, _ = execute(
            """SELECT relnamespace, pg_advisory_lock(?::bigint) FROM pg_class
            WHERE oid = 'flowc_format'::regclass""",
            (self._sign_of_life,),
        ).fetchone()

    def take(self, key: str) -> bool:
        own, fence, shared = self._numbers(key)
        (outcome,) = self._execute(_TAKE, (own, fence, shared)).fetchone()
        if outcome == "in use":
            self._execute("SELECT pg_advisory_unlock(?::bigint)", (own,))
        return bool(outcome == "ours")

    def free(self, key: str) -> None:
        own, _, shared = self._numbers(key)
        unlock = "SELECT pg_advisory_unlock_shared(?::bigint), pg_advisory_unlock(?::bigint)"
        self._execute(unlock, (shared, own))

    def fence(self, key: str) -> str:
        """A query to begin another connection's transaction with.

        If it gives true, this connection lives, and nobody else gets `key` before the commit.
        """
        _, fence, shared = self._numbers(key)
        return f"""SELECT CASE
            WHEN NOT pg_try_advisory_xact_lock_shared({fence}) THEN false
            WHEN NOT pg_try_advisory_xact_lock_shared({shared}) THEN false
            ELSE NOT pg_try_advisory_xact_lock_shared({self._sign_of_life}) END"""

    def _numbers(self, key: str) -> list[int]:
        names = (f"{self._schema}\nclaim\n{key}", f"{self._schema}\nfence\n{key}", key)
        return [int.from_bytes(key_hash(name)[:8], signed=True) for name in names]
