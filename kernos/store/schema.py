"""The tables, as the steps that build them. A released step never changes; a new format is a new step."""

from collections.abc import Callable
from decimal import Decimal
from secrets import token_hex

import msgspec

from kernos.errors import ConfigError
from kernos.store import activity, approvals
from kernos.store.database import Change, Sql


def _move_amounts(sql: Sql) -> None:
    """In Python, since SQLite's JSON functions would round them."""
    for rid, amounts in sql("SELECT rid, amounts FROM usage WHERE amounts <> '{}'", ()):
        for kind, total in msgspec.json.decode(amounts, type=dict[str, Decimal]).items():
            sql("INSERT INTO counters VALUES (?,?,?)", (rid, f"amount:{kind}", str(total)))


def _mask_answered(sql: Sql) -> None:
    for (id,) in sql("SELECT id FROM approvals WHERE state <> 'pending'", ()):
        if request := approvals.by_id(sql, id, 0):
            approvals.update(change := Change(), request, with_args=True)
            for write in change.writes:
                sql(*write)


def _name_store(sql: Sql) -> None:
    sql("INSERT INTO fence VALUES (?, 0, 0, 0)", (token_hex(8),))


def _index_approvals(sql: Sql) -> None:
    """Format 1 kept a request's amount and the digest of its arguments only in the events of its run."""
    decisions = "SELECT id, kind, body FROM events WHERE run = ? AND (kind = 'tool.held' OR reason = 'approved')"
    for (run,) in sql("SELECT DISTINCT run FROM approvals", ()):
        change = Change()
        requests = {
            id: approvals.decode(body) for id, body in sql("SELECT id, body FROM approvals WHERE run = ?", (run,))
        }
        for id, kind, body in sql(decisions, (run,)):
            record = msgspec.json.decode(body)
            if request := requests.get(record.get("approval_id")):
                request.args_digest = record["args_digest"]
                request.kind, request.amount, request.currency = map(record["call"].get, ("kind", "amount", "currency"))
                if kind == "tool.allowed" and record.get("capability"):
                    change.write("UPDATE approvals SET used_by = ? WHERE id = ?", id, request.id)
        for request in requests.values():
            approvals.update(change, request)
        for write in change.writes:
            sql(*write)


def _take_in_events(sql: Sql) -> None:
    for statement in activity.adding(0, sql("SELECT coalesce(max(id), 0) FROM events", ())[0][0]):
        sql(statement, ())


_STEPS: tuple[tuple[str | Callable[[Sql], None], ...], ...] = (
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
    (
        """CREATE TABLE counters (
            rid TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (rid, name)) {clustered}""",
        *(
            f"INSERT INTO counters SELECT rid, '{name}', CAST({name} AS TEXT) FROM usage WHERE {name} <> '0'"
            for name in ("revoked", "calls", "tokens", "usd")
        ),
        _move_amounts,
        "DROP TABLE usage",
        # One row. Remits that were issued before `at` are void. No event up to the time `forgotten` is missed.
        # `behind` is 0, or the time of the newest event that a gateway has missed.
        """CREATE TABLE fence (
            store TEXT PRIMARY KEY, at BIGINT NOT NULL, behind BIGINT NOT NULL, forgotten BIGINT NOT NULL)""",
        _name_store,
        "ALTER TABLE approvals ADD used_by BIGINT",
        """CREATE TABLE inboxes (
            box TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, id TEXT NOT NULL, n INTEGER NOT NULL,
            since DOUBLE PRECISION NOT NULL, barred TEXT NOT NULL, tool TEXT NOT NULL, words TEXT NOT NULL,
            PRIMARY KEY (box, at, id, n)) {clustered}""",
        "CREATE INDEX inboxes_by_id ON inboxes (id)",
        _mask_answered,
        _index_approvals,
        "CREATE TABLE notes (key TEXT PRIMARY KEY, run TEXT NOT NULL, body TEXT NOT NULL)",
        "CREATE INDEX notes_by_run ON notes (run)",
        "INSERT INTO notes SELECT key, run, decision FROM retries WHERE call = ''",
        "DELETE FROM retries WHERE call = ''",
        "ALTER TABLE retries ADD event BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE retries ADD repeated INTEGER NOT NULL DEFAULT 0",
        # From `ev_<id>_<12 digits of its hash>`.
        "UPDATE retries SET event = CAST(substr({decision_id}, 4, length({decision_id}) - 16) AS BIGINT)",
        """CREATE TABLE turns (
            tree TEXT NOT NULL, ticket BIGINT NOT NULL, until BIGINT NOT NULL,
            PRIMARY KEY (tree, ticket)) {clustered}""",
        """CREATE TABLE history (
            key TEXT NOT NULL, at BIGINT NOT NULL, event BIGINT NOT NULL, series TEXT NOT NULL, tool TEXT NOT NULL,
            n BIGINT NOT NULL, total TEXT NOT NULL, amount TEXT NOT NULL, currency TEXT NOT NULL,
            outcome TEXT NOT NULL, kept TEXT NOT NULL, result TEXT NOT NULL, size BIGINT NOT NULL, tree TEXT NOT NULL,
            until BIGINT, PRIMARY KEY (key, at, event)) {clustered}""",
        "CREATE INDEX history_by_event ON history (event)",
        "CREATE INDEX history_by_end ON history (until) WHERE until IS NOT NULL",
        "CREATE INDEX history_by_currency ON history (key, currency, at) WHERE currency <> ''",
        """CREATE TABLE series (
            id TEXT PRIMARY KEY, scanned BIGINT NOT NULL, complete_since BIGINT NOT NULL, seen_at BIGINT NOT NULL)""",
        "ALTER TABLE sessions ADD browser TEXT NOT NULL DEFAULT ''",
        "CREATE INDEX sessions_by_browser ON sessions (browser)",
        "CREATE TABLE removed (folded TEXT PRIMARY KEY, id TEXT NOT NULL)",
        """CREATE TABLE drafts (
            browser TEXT NOT NULL, page TEXT NOT NULL, body TEXT NOT NULL, expires_at DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (browser, page))""",
        "CREATE TABLE proofs (at BIGINT NOT NULL, id TEXT NOT NULL, PRIMARY KEY (at, id)) {clustered}",
        "{procedures}",
        *activity.SCHEMA,
        _take_in_events,
    ),
)
VERSION = len(_STEPS)


def version(sql: Sql) -> int:
    """The format of a store that has its `kernos_schema` table."""
    found = int(sql("SELECT coalesce(max(version), 0) FROM kernos_schema", ())[0][0])
    if found > VERSION:
        raise ConfigError(f"store: it has format {found} and this Kernos reads up to {VERSION}; upgrade Kernos")
    return found


def identity(sql: Sql) -> str:
    """What a store shares with its backups and standbys, and with no other."""
    return next((str(store) for (store,) in sql("SELECT store FROM fence", ()) if store.isalnum()), "unnamed")


def migrate(sql: Sql, **dialect: str) -> None:
    """Bring the store up to date. The caller holds a transaction that shuts out other migrations."""
    sql("CREATE TABLE IF NOT EXISTS kernos_schema (version INTEGER PRIMARY KEY)", ())
    for number in range(version(sql), VERSION):
        for statement in _STEPS[number]:
            if callable(statement):
                statement(sql)
            else:
                sql(statement.format(**dialect), ())
        sql("INSERT INTO kernos_schema VALUES (?)", (number + 1,))
