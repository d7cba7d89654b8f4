"""SQLite's own account of what a statement touches, through views and triggers too."""

import re
import sqlite3
from collections.abc import Callable, Collection, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from kernos.api import Reach, SqlColumns
from kernos.errors import Refused
from kernos.tools.deriver import Underivable, combined
from kernos.tools.sql.classes import SHADOW
from kernos.tools.sql.columns import EVERY
from kernos.tools.sql.deriver import SqlDeriver
from kernos.tools.sql.harmless import SCHEMA_PRAGMAS, STATUS_PRAGMAS, TABLE_PRAGMAS
from kernos.tools.sql.sqlite_text import LOWER, quoted, table_scope, unquoted
from kernos.tools.sql.statements import Statement

_DERIVER = SqlDeriver(arg="query", dialect="sqlite")
_CHANGES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)
_NEVER = (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_DETACH, sqlite3.SQLITE_TRANSACTION)
_SCHEMA = "select type, tbl_name, rootpage from sqlite_master where substr(tbl_name, 1, 7) != 'sqlite_'"
_DEFINITIONS = "select name, type, sql from sqlite_master where type in ('view', 'trigger')"
_SHADOWS = "select name from pragma_table_list where type = 'shadow'"
_VIRTUAL = "select name, sql from sqlite_master where type = 'table' and not rootpage"
_NAME = r"""(?P<name>"(?:[^"]|"")*"|'(?:[^']|'')*'|`[^`]*`|\[[^\]]*\]|[^\s,)]+)"""
# A full-text index of another table's rows, and a table of an index's words.
_SOURCE = re.compile(
    rf"(?:[(,]\s*content\s*=|\busing\s+(?:fts5vocab|fts4aux)\s*\((?:\s*['\"]?main['\"]?\s*,)?)\s*{_NAME}", re.IGNORECASE
)
_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|--[^\n]*|/\*.*?\*/""", re.DOTALL)


def connect(database: Path, writes: bool, patience: float) -> sqlite3.Connection:
    address = f"{database.absolute().as_uri()}?mode={'rw' if writes else 'ro'}"
    # A cached statement is not put to the authorizer again.
    return sqlite3.connect(address, timeout=patience, uri=True, isolation_level=None, cached_statements=0)


class Authorizer:
    """Asks `may(scope, written)` about each table that a statement on this connection is about to touch."""

    def __init__(self, connection: sqlite3.Connection, may: Callable[[str, bool], bool]) -> None:
        self._connection, self._may = connection, may
        schema = [(kind, name.translate(LOWER), page) for kind, name, page in connection.execute(_SCHEMA)]
        self._tables = {name for _, name, _ in schema}
        is_virtual = any(kind == "table" and not page for kind, _, page in schema)
        self._sources = _sources(connection, self._tables) if is_virtual else {}
        self._behind: set[str] = set()
        if is_virtual and sqlite3.sqlite_version_info >= (3, 37):
            # A full-text index keeps its data in these. A query that names one is seen by the deriver.
            self._tables -= {name.translate(LOWER) for (name,) in connection.execute(_SHADOWS)}
        self._pages = {page: name for _, name, page in schema if page and name in self._tables}
        self._definitions = connection.execute(_DEFINITIONS).fetchall()
        self._entered: set[str] = set()
        connection.set_authorizer(lambda *event: sqlite3.SQLITE_OK if self._permits(*event) else sqlite3.SQLITE_DENY)

    def compile(self, statement: Statement) -> None:
        """Without running it. The authorizer misses a table that only `JOIN … USING` reads; the program opens it."""
        if not (self._definitions or self._sources):
            return
        self._explain(statement.text, statement.params)
        done: set[str] = set()
        while source := min(self._behind - done, default=None):
            done.add(source)
            self._explain(f"select * from {quoted(source)}", ())

    def _explain(self, text: str, params: Any) -> None:
        # One that does not compile here either fails when it is run, or is an EXPLAIN itself.
        with suppress(sqlite3.Error, OverflowError):
            program = self._connection.execute(f"explain {text}", params).fetchall()
            for _, operation, _, page, database, *_ in program:
                if operation in ("OpenRead", "ReopenIdx") and database == 0 and page in self._pages:
                    self._may(table_scope(self._pages[page]), False)

    def columns(self, named: Collection[str]) -> tuple[SqlColumns, ...]:
        """What the views, indexes and triggers so far could reach: all columns, or what a trigger's text shows."""
        found = [SqlColumns((table_scope(source),), (EVERY,)) for source in sorted(self._behind)]
        entered, waiting = {*named, *map(table_scope, self._entered)}, set(self._definitions)
        while ready := sorted(each for each in waiting if table_scope(each[0]) in entered):
            waiting.difference_update(ready)
            for _, kind, text in ready:
                try:
                    reach = _DERIVER.reach(text, False)
                except Refused:
                    return (SqlColumns(tuple(sorted(map(table_scope, self._tables))), (EVERY,)),)
                behind = tuple(scope for scope in reach.scopes if scope not in reach.write_scopes)
                found += reach.columns if kind == "trigger" else [SqlColumns(behind, (EVERY,))]
                # The authorizer does not hear of a view that only `JOIN … USING` reads.
                entered.update(behind)
        return tuple(found)

    def _permits(
        self, action: int, first: str | None, second: str | None, schema: str | None, inside: str | None
    ) -> bool:
        name = (first or "").translate(LOWER)
        if inside:
            self._entered.add(inside)
        if action == sqlite3.SQLITE_PRAGMA:
            return name in TABLE_PRAGMAS | SCHEMA_PRAGMAS or (name in STATUS_PRAGMAS and second is None)
        if action != sqlite3.SQLITE_READ and action not in _CHANGES:
            return action not in _NEVER
        if action == sqlite3.SQLITE_READ and (source := self._sources.get(name)):
            self._behind.add(source)
            if not self._may(table_scope(source), False):
                return False
        # Other names are CTEs, table functions, tables that this text makes, or the catalog as DDL updates it.
        if schema != "temp" and (name in self._tables or (inside and name.startswith(("sqlite_", "dbstat")))):
            return self._may(table_scope(name), action in _CHANGES)
        return True


def _sources(connection: sqlite3.Connection, tables: Iterable[str]) -> dict[str, str]:
    """For each index of another table's words, and each table that holds its data, that other table."""
    sources: dict[str, str] = {}
    for index, definition in connection.execute(_VIRTUAL).fetchall():
        if found := _SOURCE.search(_COMMENT.sub(lambda each: each[1] or " ", definition)):
            source = unquoted(found["name"]).translate(LOWER)
            own = re.compile(f"{re.escape(index.translate(LOWER))}(?:{SHADOW.pattern})?")
            sources |= {table: source for table in tables if source and own.fullmatch(table)}
    return sources


def reach_inside(database: Path, statements: Iterable[Statement], derived: Reach) -> Reach:
    """`derived`, with what lies behind views and triggers.

    A statement that needs what an earlier one makes shows nothing here. It is held to the decided scopes.
    """
    scopes: dict[str, bool] = {}

    def note(scope: str, written: bool) -> bool:
        scopes[scope] = written or scopes.get(scope, False)
        return True

    try:
        with closing(connect(database, False, 5)) as connection:
            authorizer = Authorizer(connection, note)
            for statement in statements:
                authorizer.compile(statement)
    except sqlite3.Error as error:
        raise Underivable(f"the tool's database cannot be read: {error}") from None
    inside = Reach(tuple(sorted(scopes)), tuple(sorted(scope for scope, written in scopes.items() if written)))
    return combined([derived, inside])._replace(columns=(*derived.columns, *authorizer.columns(derived.scopes)))
