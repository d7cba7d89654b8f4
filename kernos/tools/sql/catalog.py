"""A database's tables as its catalog has them, hidden ones too. No default, check, comment or definition is read."""

import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from kernos.api import EffectFailed, Reach, SqlColumns
from kernos.errors import Refused
from kernos.tools.deriver import Underivable
from kernos.tools.sql.authorizer import connect, reach_inside
from kernos.tools.sql.classes import SHADOW, TABLE
from kernos.tools.sql.columns import EVERY
from kernos.tools.sql.postgres_reached import qualified
from kernos.tools.sql.sqlite_text import quoted, table_scope
from kernos.tools.sql.statements import Statement
from kernos.tools.sql.walk import spellings

_SQLITE_TABLES = """select name, type, not rootpage from sqlite_master
    where type in ('table', 'view') and substr(name, 1, 7) != 'sqlite_' order by name"""
_SQLITE_COLUMNS = 'select name, type, "notnull", pk from pragma_table_xinfo(?) where hidden != 1 order by cid'
_SQLITE_KEYS = 'select id, "table", "from", "to" from pragma_foreign_key_list(?) order by id, seq'

_BEGIN = """BEGIN READ ONLY; SET LOCAL jit = off; SET LOCAL statement_timeout = {};
    SET LOCAL search_path = pg_catalog, public;"""
# A column whose type is a table's row would give that table's name away.
_POSTGRES_TABLES = """
    select c.oid::int8, nspname, relname, relkind in ('v', 'm'),
        case nspname when 'public' then '' else quote_ident(nspname) || '.' end || quote_ident(relname),
        has_schema_privilege(n.oid, 'USAGE') and nspname !~ '^pg_|^information_schema$',
        (select coalesce(json_agg(json_build_array(attname,
                case when t.typrelid <> 0 then 'record' when item.typrelid <> 0 then 'record[]'
                    else format_type(atttypid, atttypmod) end, not attnotnull) order by attnum), '[]')
            from pg_attribute join pg_type t on t.oid = atttypid left join pg_type item on item.oid = t.typelem
            where attrelid = c.oid and attnum > 0 and not attisdropped
                and has_column_privilege(c.oid, attnum, 'SELECT, INSERT, UPDATE')),
        (select coalesce(json_agg(json_build_array(confrelid::int8,
                array(select attname from pg_attribute where attrelid = conrelid and attnum = any(conkey)
                    order by array_position(conkey, attnum)),
                array(select attname from pg_attribute where attrelid = confrelid and attnum = any(confkey)
                    order by array_position(confkey, attnum))) order by conname), '[]')
            from pg_constraint k where conrelid = c.oid and contype in ('p', 'f')
                and not exists (select from pg_constraint whole
                    where whole.oid = k.conparentid and whole.conrelid = k.conrelid)),
        array(select inhparent::int8 from pg_inherits where inhrelid = c.oid),
        array(select distinct refobjid::int8 from pg_rewrite r join pg_depend on objid = r.oid
            where ev_class = c.oid and ev_type = '1' and refobjid <> c.oid
                and classid = 'pg_rewrite'::regclass and refclassid = 'pg_class'::regclass)
    from pg_class c join pg_namespace n on n.oid = relnamespace
    where relkind in ('r', 'p', 'v', 'm', 'f') order by nspname <> 'public', nspname, relname
"""


class Column(NamedTuple):
    name: str
    type: str
    nullable: bool


class ForeignKey(NamedTuple):
    columns: Sequence[str]
    table: str
    """Its scope."""
    references: Sequence[str]
    """Empty for that table's primary key."""


class Table(NamedTuple):
    scope: str
    name: str
    """As SQL writes it."""
    is_view: bool
    columns: list[Column]
    primary_key: Sequence[str]
    foreign_keys: list[ForeignKey]
    behind: Callable[[], Reach] | None = None
    """What else a query of it reaches: `scopes` that the remit must cover, and `columns` that classes hold for."""
    parents: tuple[str, ...] = ()
    """The tables that have its rows and columns too."""


def of_sqlite(database: Path, seconds: float) -> list[Table]:
    tables = []
    try:
        with closing(connect(database, False, seconds)) as connection:
            connection.execute("begin")
            listed = connection.execute(_SQLITE_TABLES).fetchall()
            virtual = {name for name, kind, unstored in listed if unstored and kind == "table"}
            for name, kind, unstored in listed:
                # Nobody can query a view of a dropped table, and the error would name that table.
                with suppress(sqlite3.OperationalError, Underivable):
                    if name in virtual or SHADOW.sub("", name).removesuffix("_config") not in virtual:
                        table = _sqlite_table(connection, name, kind == "view")
                        tables.append(table._replace(behind=partial(_behind, database, table)) if unstored else table)
    except sqlite3.Error as error:
        # SQLite's own message may quote a definition.
        raise EffectFailed(f"the tool's database cannot be read: {error.sqlite_errorname}") from None
    return tables


def _sqlite_table(connection: sqlite3.Connection, name: str, is_view: bool) -> Table:
    rows = connection.execute(_SQLITE_COLUMNS, [name]).fetchall()
    primary = [column for column, _, _, position in sorted(rows, key=lambda row: row[3]) if position]
    columns = [
        Column(column, kind, not required and (primary, kind.lower()) != ([column], "integer"))
        for column, kind, required, _ in rows
    ]
    parts: dict[tuple[int, str], list[tuple[str, str | None]]] = {}
    for key, other, own, theirs in connection.execute(_SQLITE_KEYS, [name]):
        parts.setdefault((key, other), []).append((own, theirs))
    keys = [
        ForeignKey([own for own, _ in pairs], table_scope(other), [theirs for _, theirs in pairs if theirs])
        for (_, other), pairs in parts.items()
    ]
    written = name if re.fullmatch(r"[^\W\d]\w*", name) else quoted(name)
    try:
        connection.execute(f"explain select 1 from {written}")
    except sqlite3.OperationalError:
        written = quoted(name)
    return Table(table_scope(name), written, is_view, columns, primary, keys)


def _behind(database: Path, table: Table) -> Reach:
    own = Reach((table.scope,), columns=(SqlColumns((table.scope,), ()),))
    try:
        return reach_inside(database, [Statement(f"select * from {table.name}", [])], own)
    except Underivable:
        raise EffectFailed("the tool's database cannot be read") from None


def of_postgres(url: str, seconds: float, cleared_views: Sequence[str]) -> list[Table]:
    rows, scopes = _postgres_rows(url, seconds), {}
    if any(name == "kernos_schema" for _, _, name, *_ in rows):
        raise Refused("protected_target", "the tool's database holds a Kernos store")
    for oid, schema, name, *_ in rows:
        with suppress(Underivable):
            scopes[oid] = TABLE + qualified(schema, name)
    cleared = {TABLE + name for name in spellings(cleared_views, "public")}
    parents = {oid: above for oid, *_, above, _ in rows}
    sources = {oid: [*above, *([] if scopes.get(oid) in cleared else read)] for oid, *_, above, read in rows}

    def all_from(oid: int, edges: dict[int, list[int]]) -> tuple[str, ...]:
        return tuple(scopes[each] for each in _reachable(oid, edges) if each in scopes)

    return [
        Table(
            scopes[oid],
            written,
            is_view,
            [Column(*column) for column in columns],
            next((own for other, own, _ in keys if not other), []),
            [ForeignKey(own, scopes.get(other, ""), theirs) for other, own, theirs in keys if other],
            partial(Reach, columns=(SqlColumns(all_from(oid, sources), (EVERY,)),)) if is_view else None,
            all_from(oid, parents),
        )
        for oid, _, _, is_view, written, usable, columns, keys, _, _ in rows
        if usable and oid in scopes
    ]


def _postgres_rows(url: str, seconds: float) -> list[Any]:
    # First, as it says which extra is missing.
    from kernos.tools.sql.postgres_connection import Connection  # isort: split

    import psycopg

    try:
        with closing(Connection.within(seconds, url)) as connection:
            return connection.last_rows(_BEGIN.format(connection.milliseconds) + _POSTGRES_TABLES)
    except psycopg.Error as error:
        raise EffectFailed(f"the tool's database cannot be read: {type(error).__name__}") from None


def _reachable(start: int, edges: dict[int, list[int]]) -> Iterator[int]:
    pending, seen = [start], {start}
    while pending:
        for oid in sorted(set(edges.get(pending.pop(), ())) - seen):
            seen.add(oid)
            pending.append(oid)
            yield oid
