"""The other names under which SQL reaches a data class's tables.

A class's patterns are given to Rego once more as this call would spell them. Rego still says whether one of them
overlaps a scope and whether the class is granted, so a bundle of any release judges the same.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

TABLE = "sql:table:"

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


def as_spelt_in(scopes: Sequence[str], rules: Sequence[str], classes: dict[str, list[str]]) -> dict[str, list[str]]:
    """`rules` are the call's `name_rules`."""
    spelt = classes
    for scope in scopes if classes else ():
        if scope.startswith("sql:"):
            for name, patterns in classes.items():
                find = _spellings if len(scope) < 256 else _spellings.__wrapped__
                if more := find(scope, tuple(rules), tuple(patterns)):
                    spelt = {**spelt, name: [*spelt[name], *more]}
    return spelt


@lru_cache(maxsize=4096)
def _spellings(scope: str, rules: tuple[str, ...], patterns: tuple[str, ...]) -> tuple[str, ...]:
    found = {scope} if shows_any_table(scope) else set(_respelt(scope, rules, patterns))
    return tuple(sorted(found.difference(patterns)))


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
