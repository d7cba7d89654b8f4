"""`run: sql.schema`: the tables and columns that the remit could query, and no word about any other.

Rego is asked about each, as it would be about a query. What is hidden looks the same as what does not exist.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from kernos.api import EffectFailed, Intent, Reach, SqlColumns
from kernos.documents import to_json
from kernos.tools.runner import Runner
from kernos.tools.sql import catalog
from kernos.tools.sql.catalog import Column, Table
from kernos.tools.sql.classes import TABLE
from kernos.tools.sql.columns import folded
from kernos.tools.sql.executor import refuse_own_store
from kernos.tools.sql.settings import SchemaRun


def describe(kernel: Runner, intent: Intent, run: SchemaRun) -> dict[str, Any]:
    refuse_own_store(kernel, run)
    ends = monotonic() + run.timeout
    if isinstance(run.database, Path):
        tables = catalog.of_sqlite(run.database, run.timeout)
    else:
        tables = catalog.of_postgres(run.database.get_secret_value(), run.timeout, run.cleared_views)

    def may_read(reach: Reach) -> bool:
        if monotonic() > ends:
            raise EffectFailed(f"it ran past the tool's timeout of {run.timeout:g}s; ask for fewer `tables`")
        return kernel.may_read(intent, reach._replace(name_rules=("sqlite",) if run.dialect == "sqlite" else ()))

    names = {_plain(name) for name in intent.args.get("tables") or ()}
    wanted = [table for table in tables if not names or _plain(table.scope.removeprefix(TABLE)) in names]
    needed = {scope for table in wanted for scope in (table.scope, *(key.table for key in table.foreign_keys))}
    shown = {
        table.scope: table._replace(columns=columns)
        for table in tables
        if table.scope in needed and (columns := _open_columns(table, may_read))
    }
    entries, room = [], int(run.max_output)
    for entry in (_entry(shown[table.scope], shown) for table in wanted if table.scope in shown):
        if (room := room - len(to_json(entry)) - 1) < 0:
            break
        entries.append(entry)
    return {"dialect": run.dialect, "tables": entries, "truncated": room < 0}


def _plain(name: str) -> str:
    return name.replace('"', "").lower().removeprefix("public.").removeprefix("main.")


def _open_columns(table: Table, may_read: Callable[[Reach], bool]) -> list[Column]:
    def are_open(behind: Reach, columns: Sequence[Column]) -> bool:
        own = SqlColumns((table.scope, *table.parents), tuple(folded(column.name) for column in columns))
        return may_read(Reach(behind.scopes or (table.scope,), columns=(own, *behind.columns)))

    return _passing(table.columns, partial(are_open, table.behind())) if are_open(Reach(), ()) else []


def _passing(columns: list[Column], are_open: Callable[[Sequence[Column]], bool]) -> list[Column]:
    """By halves, since few columns are hidden."""
    if are_open(columns):
        return columns
    half = len(columns) // 2
    return _passing(columns[:half], are_open) + _passing(columns[half:], are_open) if half else []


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
