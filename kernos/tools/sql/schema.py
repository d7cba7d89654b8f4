"""`run: sql.schema`: the tables and columns that the remit could query, and no word about any other.

Rego is asked about each, as it would be about a query. What is hidden looks the same as what does not exist.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

from kernos.api import EffectFailed, Intent, Reach, SqlColumns
from kernos.documents import to_json
from kernos.tools.runner import Runner
from kernos.tools.sql import catalog
from kernos.tools.sql.catalog import Column, Table
from kernos.tools.sql.classes import TABLE
from kernos.tools.sql.columns import folded
from kernos.tools.sql.executor import refuse_own_store
from kernos.tools.sql.settings import SchemaRun

Item = TypeVar("Item")
_BATCH = 128


def describe(kernel: Runner, intent: Intent, run: SchemaRun) -> dict[str, Any]:
    refuse_own_store(kernel, run)
    ends = monotonic() + run.timeout
    if isinstance(run.database, Path):
        tables = catalog.of_sqlite(run.database, run.timeout)
    else:
        tables = catalog.of_postgres(run.database.get_secret_value(), run.timeout, run.cleared_views)

    def may_read(reach: Reach) -> bool:
        if monotonic() > ends:
            raise EffectFailed(f"{run.timed_out}; ask for fewer `tables`")
        return kernel.may_read(intent, reach._replace(name_rules=("sqlite",) if run.dialect == "sqlite" else ()))

    names = {_plain(name) for name in intent.args.get("tables") or ()}
    wanted = [table for table in tables if not names or _plain(table.scope.removeprefix(TABLE)) in names]
    needed = {scope for table in wanted for scope in (table.scope, *(key.table for key in table.foreign_keys))}
    # This only spares Rego the tables that no pattern could cover.
    starts = tuple(pattern[:-1] for pattern in intent.remit.scopes if pattern.endswith("*"))
    needed = {scope for scope in needed if scope.startswith(starts)} | needed.intersection(intent.remit.scopes)
    shown = _shown([table for table in tables if table.scope in needed], may_read)
    entries, room = [], int(run.max_output)
    for entry in (_entry(shown[table.scope], shown) for table in wanted if table.scope in shown):
        if (room := room - len(to_json(entry)) - 1) < 0:
            break
        entries.append(entry)
    return {"dialect": run.dialect, "tables": entries, "truncated": room < 0}


def _plain(name: str) -> str:
    return re.sub(r'["`\[\]]', "", name).strip().lower().removeprefix("public.").removeprefix("main.")


def _shown(tables: list[Table], may_read: Callable[[Reach], bool]) -> dict[str, Table]:
    def are_whole(some: Sequence[Table]) -> bool:
        columns = tuple(_touching(table, table.columns) for table in some)
        return may_read(Reach(tuple(table.scope for table in some), columns=columns))

    plain = [table for table in tables if table.columns and not table.behind]
    batches = (plain[at : at + _BATCH] for at in range(0, len(plain), _BATCH))
    shown = {table.scope: table for batch in batches for table in _passing(batch, are_whole)}
    for table in tables:
        if table.scope not in shown and (columns := _open_columns(table, may_read)):
            shown[table.scope] = table._replace(columns=columns)
    return shown


def _touching(table: Table, columns: Sequence[Column]) -> SqlColumns:
    return SqlColumns((table.scope, *table.parents), tuple(folded(column.name) for column in columns))


def _open_columns(table: Table, may_read: Callable[[Reach], bool]) -> list[Column]:
    behind = table.behind() if table.behind else Reach()

    def are_open(columns: Sequence[Column]) -> bool:
        return may_read(Reach(behind.scopes or (table.scope,), columns=(_touching(table, columns), *behind.columns)))

    return _passing(table.columns, are_open) if are_open(()) else []


def _passing(items: list[Item], all_pass: Callable[[Sequence[Item]], bool]) -> list[Item]:
    """By halves, since few are hidden."""
    if all_pass(items):
        return items
    half = len(items) // 2
    return _passing(items[:half], all_pass) + _passing(items[half:], all_pass) if half else []


def _entry(table: Table, shown: Mapping[str, Table]) -> dict[str, Any]:
    keys = []
    for key in table.foreign_keys:
        if other := shown.get(key.table):
            references = key.references or other.primary_key
            if _has(table, key.columns) and _has(other, references):
                keys.append({"columns": list(key.columns), "table": other.name, "references": list(references)})
    return {
        "name": table.name,
        "type": "view" if table.is_view else "table",
        "columns": [column._asdict() for column in table.columns],
        "primary_key": list(table.primary_key) if _has(table, table.primary_key) else [],
        "foreign_keys": keys,
    }


def _has(table: Table, names: Sequence[str]) -> bool:
    return bool(names) and {name.lower() for name in names} <= {column.name.lower() for column in table.columns}
