"""Small texts that belong to a run, and are pruned with it."""

from collections.abc import Callable
from contextlib import suppress

from kernos.store.database import Change, Database, Moved, Sql


def read(sql: Sql, key: str) -> str | None:
    rows = sql("SELECT body FROM notes WHERE key = ?", (key,))
    return rows[0][0] if rows else None


def write(change: Change, key: str, run: str, body: str) -> None:
    change.write(
        "INSERT INTO notes VALUES (?,?,?) ON CONFLICT (key) DO UPDATE SET body = excluded.body", key, run, body
    )


def revise(database: Database, key: str, run: str, how: Callable[[str | None], str]) -> str:
    while True:
        before, change = read(database.read, key), Change(run)
        change.unless("SELECT 1 FROM notes WHERE key = ? AND body <> ?", key, before or "")
        write(change, key, run, after := how(before))
        with suppress(Moved):
            database.commit(change)
            return after
