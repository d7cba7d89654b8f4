"""SQLite's own account of what a statement touches, through views and triggers too."""

import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path

from kernos.tools.deriver import Reach, Underivable
from kernos.tools.run.statements import Statement
from kernos.tools.sql.sqlite import _LOWER, _SCHEMA_PRAGMAS, _STATUS_PRAGMAS, _TABLE_PRAGMAS, SqliteWalk

_CHANGES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)
_NEVER = (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_DETACH, sqlite3.SQLITE_TRANSACTION)
_TABLES = "select name from sqlite_master where type in ('table', 'view') and name not like 'sqlite\\_%' escape '\\'"
_SHADOWS = "select name from pragma_table_list where type = 'shadow'"
_INDIRECT = "select 1 from sqlite_master where type in ('view', 'trigger')"
_HAS_VIRTUAL = "select 1 from sqlite_master where type = 'table' and rootpage = 0"


def connect(database: Path, writes: bool, patience: float) -> sqlite3.Connection:
    address = f"{database.absolute().as_uri()}?mode={'rw' if writes else 'ro'}"
    # A cached statement is not put to the authorizer again.
    return sqlite3.connect(address, patience, uri=True, isolation_level=None, cached_statements=0)


def watch(connection: sqlite3.Connection, may: Callable[[str, bool], bool]) -> None:
    """Ask `may(scope, written)` about each table that a statement is about to touch."""
    tables = {name.translate(_LOWER) for (name,) in connection.execute(_TABLES)}
    if connection.execute(_HAS_VIRTUAL).fetchone() and sqlite3.sqlite_version_info >= (3, 37):
        # A full-text index keeps its data in these. A query that names one is seen by the deriver.
        tables -= {name.translate(_LOWER) for (name,) in connection.execute(_SHADOWS)}

    def permits(action: int, first: str | None, second: str | None, schema: str | None, inside: str | None) -> bool:
        name = (first or "").translate(_LOWER)
        if action == sqlite3.SQLITE_PRAGMA:
            return name in _TABLE_PRAGMAS | _SCHEMA_PRAGMAS or (name in _STATUS_PRAGMAS and second is None)
        if action != sqlite3.SQLITE_READ and action not in _CHANGES:
            return action not in _NEVER
        # Other names are CTEs, table functions, tables that this text makes, or the catalog as DDL updates it.
        if schema != "temp" and (name in tables or (inside and name.startswith(("sqlite_", "dbstat")))):
            return may(f"sql:table:{SqliteWalk('')._spell(None, name)}", action in _CHANGES)
        return True

    connection.set_authorizer(lambda *event: sqlite3.SQLITE_OK if permits(*event) else sqlite3.SQLITE_DENY)


def reach_inside(database: Path, statements: Iterable[Statement]) -> Reach:
    """Compile the statements without running them."""
    scopes: dict[str, bool] = {}

    def note(scope: str, written: bool) -> bool:
        scopes[scope] = written or scopes.get(scope, False)
        return True

    try:
        with closing(connect(database, False, 5)) as connection:
            if not connection.execute(_INDIRECT).fetchone():
                return Reach()
            watch(connection, note)
            for statement in statements:
                # One may need a table that an earlier one makes. It is held to the decided scopes when it runs.
                with suppress(sqlite3.Error, OverflowError):
                    connection.execute(f"explain {statement.text}", statement.params).close()
    except sqlite3.Error as error:
        raise Underivable(f"the tool's database cannot be read: {error}") from None
    return Reach(tuple(sorted(scopes)), tuple(sorted(scope for scope, written in scopes.items() if written)))
