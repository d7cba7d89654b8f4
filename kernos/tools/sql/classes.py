"""The other names under which SQL reaches a data class's tables.

A class's patterns are given to Rego once more as this call would spell them. Rego still says whether one of them
overlaps a scope and whether the class is granted, so a bundle of any release judges the same. A column is no scope,
so a call that could reach one spells it as its table.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache

from kernos.api import SqlColumns
from kernos.remit.patterns import COLUMN_SCOPE, table_and_column
from kernos.tools.sql.columns import EVERY, folded

TABLE = "sql:table:"

Check = Callable[[Collection[str], tuple[SqlColumns, ...]], None]
"""Refuses scopes, with these of their columns, that are in a data class which the remit lacks."""

_NAME = re.compile(r'sql:table:((?:"[^"]*"|[^".])++\.)?(.*)', re.DOTALL)
# Samples of rows, texts of queries and raw storage, and functions that are told in a string what to read.
_ANY_TABLE = re.compile(
    r"""sql:table:(?:
        (?:.*\.)?(?: pg_stats(?:_ext(?:_exprs)?)? | pg_statistic(?:_ext_data)? | pg_toast_\d+
            | pg_stat_(?:activity|statements|monitor) | pg_(?:cursors|prepared_statements|store_plans|qualstats\w*)
            | pg_largeobject | sqlite_stat[234] | sqlite_stmt )
      | cron\.job(?:_run_details)?
      | information_schema\.(?: processlist | column_statistics | optimizer_trace | query_cache_info
            | innodb_(?:trx|locks|ft_index_cache|ft_index_table) )
      | performance_schema\.(?: processlist | threads | events_statements_\w+ | prepared_statements_instances
            | data_locks | error_log | user_variables_by_thread | replication_applier_status_by_\w+ )
      | mysql\.(?:general_log|slow_log|column_stats)
      | sys\.(?:x\$)?(?:processlist|session|statement_analysis|statements_with_\w+|\w+_lock_waits)
    ) | sql:function:(?:.*\.)?(?:
        (?:query|table|cursor|schema|database)_to_xml\w* | ts_stat | ts_rewrite | crosstab\d? | connectby | xpath_table
      | dblink\w* | pg_stat_get_(?:backend_)?activity | pg_stat_statements | pg_cursor | pg_prepared_statement
      | pg_read_(?:binary_)?file | pg_logical_slot_\w+_changes | pg_get_wal_block_info | get_raw_page | bt_page_items
      | lo_get | lo_import | loread | st_estimatedextent | st_findextent | load_file | readfile
    )""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
# Where SQLite's full-text and R-tree tables keep their rows.
SHADOW = re.compile(r"_(?:content|data|idx|docsize|segments|segdir|node|rowid|parent)$")


def shows_any_table(scope: str) -> bool:
    return bool(_ANY_TABLE.fullmatch(scope))


def as_spelt_in(
    scopes: Sequence[str], rules: Sequence[str], columns: Sequence[SqlColumns], classes: dict[str, list[str]]
) -> dict[str, list[str]]:
    """`rules` are the call's `name_rules`."""
    spelt, names = classes, _by_table(columns) if columns else {}
    for scope in scopes if classes else ():
        if scope.startswith("sql:"):
            for name, patterns in classes.items():
                find = _spellings if len(scope) < 256 else _spellings.__wrapped__
                more, wanted = find(scope, tuple(rules), tuple(patterns))
                if wanted and any(_is(each, column) for column in names.get(scope, EVERY) for each in wanted):
                    more = (*more, scope)
                if more:
                    spelt = {**spelt, name: [*spelt[name], *more]}
    return spelt


def in_classes(columns: Sequence[SqlColumns], classes: dict[str, list[str]]) -> tuple[SqlColumns, ...]:
    """Without the names that no class has. An event keeps these, and SQLite may take a "name" for a secret string."""
    wanted = [_column(each) for patterns in classes.values() for each in patterns if each.startswith(COLUMN_SCOPE)]
    return tuple(dict.fromkeys(SqlColumns(tables, _kept(names, wanted)) for tables, names in columns)) if wanted else ()


@lru_cache(maxsize=1024)
def _column(pattern: str) -> str:
    return folded(table_and_column(pattern)[1])


def _kept(names: tuple[str, ...], wanted: Sequence[str]) -> tuple[str, ...]:
    """A name that has only a class's prefix is kept as that prefix and a `?`."""
    if EVERY in names:
        return names
    matched = {each for each in wanted for name in names if _is(each, name)}
    return tuple(sorted(f"{each[:-1]}?" if each.endswith("*") else each for each in matched))


def _is(wanted: str, name: str) -> bool:
    return name in (wanted, EVERY) or (wanted.endswith("*") and name.startswith(wanted[:-1]))


def _by_table(columns: Sequence[SqlColumns]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for tables, names in columns:
        for table in tables:
            found.setdefault(table, set()).update(names)
    return found


@lru_cache(maxsize=4096)
def _spellings(scope: str, rules: tuple[str, ...], patterns: tuple[str, ...]) -> tuple[tuple[str, ...], ...]:
    """The further patterns that hold for the scope, and the class's columns that its table may have."""
    found = {scope} if shows_any_table(scope) else set(_respelt(scope, rules, patterns))
    wanted = []
    for pattern in (each for each in patterns if each.startswith(COLUMN_SCOPE)):
        table, *shadow = [*_respelt(scope, rules, (TABLE + table_and_column(pattern)[0],))] or [""]
        if table == scope:
            wanted.append(_column(pattern))
        elif scope in shadow:
            # There the columns have other names.
            found.add(scope)
    return tuple(sorted(found.difference(patterns))), tuple(wanted)


def _respelt(scope: str, rules: tuple[str, ...], patterns: tuple[str, ...]) -> Iterator[str]:
    if not scope.startswith(TABLE):
        return
    schema, table = _parts(scope)
    shadow = SHADOW.search(table) if "sqlite" in rules else None
    for home, name in (_parts(pattern) for pattern in patterns if pattern.startswith(TABLE)):
        if home and schema:
            may_be = home.lower() == schema.lower()
        else:
            # A class's bare name holds in every schema. A call's may be found in any, but only MySQL has no default
            # schema, so only there can every bare name be meant by `hr.*`.
            may_be = not home or "mysql" in rules or (bool(rules) and name != "*")
        stem = name.removesuffix("*")
        # MySQL ignores the case of a table's name on some systems.
        if may_be and (start := table[: len(stem)]).lower() == stem.lower():
            yield TABLE + schema + start + name[len(stem) :]
            if shadow:
                yield TABLE + schema + start + shadow[0]


def _parts(scope: str) -> tuple[str, str]:
    """The schema with its dot, or nothing, and the rest."""
    found = _NAME.fullmatch(scope)
    return (found[1] or "", found[2]) if found else ("", "")
