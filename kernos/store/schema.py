"""The tables, as the steps that build them. A released step never changes; a new format is a new step."""

from kernos.errors import ConfigError
from kernos.store.database import Sql

_STEPS = (
    (
        """CREATE TABLE events (
            id {serial} PRIMARY KEY, run TEXT NOT NULL, seq BIGINT NOT NULL, at BIGINT NOT NULL, kind TEXT NOT NULL,
            reason TEXT NOT NULL, tree TEXT NOT NULL, body TEXT NOT NULL, hash TEXT NOT NULL, UNIQUE (run, seq))""",
        """CREATE TABLE remits (
            digest TEXT PRIMARY KEY, rid TEXT NOT NULL, tree TEXT NOT NULL, exp DOUBLE PRECISION NOT NULL,
            claims TEXT NOT NULL)""",
        "CREATE INDEX remits_by_rid ON remits (rid)",
        "CREATE INDEX remits_by_tree ON remits (tree)",
        """CREATE TABLE usage (
            rid TEXT PRIMARY KEY, revoked INTEGER NOT NULL DEFAULT 0, calls BIGINT NOT NULL DEFAULT 0,
            tokens BIGINT NOT NULL DEFAULT 0, usd TEXT NOT NULL DEFAULT '0', amounts TEXT NOT NULL DEFAULT '{{}}')""",
        """CREATE TABLE approvals (
            id TEXT PRIMARY KEY, call TEXT NOT NULL, tree TEXT NOT NULL, run TEXT NOT NULL, state TEXT NOT NULL,
            opened_at DOUBLE PRECISION NOT NULL, expires_at DOUBLE PRECISION NOT NULL, body TEXT NOT NULL,
            args TEXT NOT NULL)""",
        "CREATE INDEX approvals_by_call ON approvals (call, opened_at)",
        "CREATE INDEX approvals_by_tree ON approvals (tree, state, expires_at)",
        "CREATE INDEX approvals_by_state ON approvals (state, expires_at)",
        "CREATE INDEX approvals_by_run ON approvals (run)",
        """CREATE TABLE retries (
            key TEXT PRIMARY KEY, run TEXT NOT NULL, call TEXT NOT NULL, nonce TEXT NOT NULL,
            decision TEXT NOT NULL)""",
        "CREATE INDEX retries_by_run ON retries (run)",
        """CREATE TABLE effects (
            decision BIGINT PRIMARY KEY, intent BIGINT NOT NULL, outcome BIGINT, result TEXT)""",
        "CREATE INDEX events_refused ON events (at, reason, kind) WHERE kind = 'tool.refused'",
        """CREATE TABLE users (
            id TEXT PRIMARY KEY, token TEXT NOT NULL UNIQUE, roles TEXT NOT NULL, operator INTEGER NOT NULL,
            added_at DOUBLE PRECISION NOT NULL, expires_at DOUBLE PRECISION)""",
        """CREATE TABLE sessions (
            digest TEXT PRIMARY KEY, person TEXT NOT NULL, body TEXT NOT NULL, opened_at DOUBLE PRECISION NOT NULL,
            expires_at DOUBLE PRECISION NOT NULL)""",
        "CREATE INDEX sessions_by_person ON sessions (person, opened_at)",
        "CREATE INDEX sessions_by_end ON sessions (expires_at)",
    ),
)
VERSION = len(_STEPS)


def version(sql: Sql) -> int:
    """The format of a store that has its `kernos_schema` table."""
    found = int(sql("SELECT coalesce(max(version), 0) FROM kernos_schema", ())[0][0])
    if found > VERSION:
        raise ConfigError(f"store: it has format {found} and this Kernos reads up to {VERSION}; upgrade Kernos")
    return found


def migrate(sql: Sql, serial: str) -> None:
    """Bring the store up to date. The caller holds a transaction that shuts out other migrations."""
    sql("CREATE TABLE IF NOT EXISTS kernos_schema (version INTEGER PRIMARY KEY)", ())
    for number in range(version(sql), VERSION):
        for statement in _STEPS[number]:
            sql(statement.format(serial=serial), ())
        sql("INSERT INTO kernos_schema VALUES (?)", (number + 1,))
