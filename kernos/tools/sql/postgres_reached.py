"""What a PostgreSQL transaction has really reached, by the locks that it holds.

A lock lasts until the transaction ends, unless a savepoint from before it is rolled back. So whatever a view, rule,
trigger, function or cascade has opened is there to see, and the catalog says what else holds the same rows.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from kernos.api import SqlColumns
from kernos.tools.sql.classes import TABLE
from kernos.tools.sql.columns import EVERY, folded
from kernos.tools.sql.walk import scope_name

# The query's own tables say nothing about the call.
_OWN = "pg_class pg_constraint pg_depend pg_inherits pg_language pg_locks pg_namespace pg_operator pg_proc pg_rewrite"
_CATALOGS = ("pg_catalog", "information_schema")
_RELATIONS = """
    with recursive held as (
        select relation as oid, bool_or(mode not in ('AccessShareLock', 'RowShareLock')) as written,
            bool_and(mode = 'RowShareLock') as rows_locked
        from pg_locks where pid = pg_backend_pid() and locktype = 'relation' and mode <> 'SIReadLock' group by 1
    ), uses as not materialized (
        select part.refobjid as owner, part.classid as part, part.deptype = 'i' as defines,
            used.refclassid as kind, used.refobjid as oid
        from pg_depend part join pg_depend used on (used.classid, used.objid) = (part.classid, part.objid)
        where part.refclassid = 'pg_class'::regclass and part.deptype in ('a', 'i') and used.deptype = 'n'
    ), reached as (
        select oid from held
        union select unnest(
            array(select inhparent from pg_inherits where inhrelid = reached.oid)
            || array(select oid from uses where owner = reached.oid and part = 'pg_rewrite'::regclass and defines
                and kind = 'pg_class'::regclass))
        from reached
    )
    select c.oid, n.nspname, c.relname, c.relhassubclass, held.oid is not null, coalesce(written, false),
        rows_locked and exists(
            select from pg_constraint k join held other on other.written
            where (c.oid, other.oid) in ((conrelid, confrelid), (confrelid, conrelid))),
        array(select inhparent from pg_inherits where inhrelid = c.oid),
        array(select distinct oid from uses where owner = c.oid and kind = 'pg_class'::regclass
            and part in ('pg_rewrite'::regclass, 'pg_policy'::regclass)),
        array(
            select (select p.proname || ' ' || p.prosrc from pg_proc p where p.provolatile <> 'i'
                and p.oid = coalesce((select oprcode::pg_catalog.oid from pg_operator o where o.oid = u.oid), u.oid))
            from uses u where owner = c.oid and kind in ('pg_proc'::regclass, 'pg_operator'::regclass)
                and (written or part in ('pg_rewrite'::regclass, 'pg_policy'::regclass)))
    from pg_class c join pg_namespace n on n.oid = c.relnamespace left join held on held.oid = c.oid
    where c.oid = any(array(select oid from reached)) and c.relkind in ('r', 'p', 'v', 'm', 'f')
"""
# The call could make a temporary table of any of these names, and that would come first.
RELATIONS = re.sub(r"\b(?=pg_(?!catalog)|regclass)", "pg_catalog.", _RELATIONS)
CALLS_CODE = """select exists(select from pg_catalog.pg_proc p join pg_catalog.pg_language l on l.oid = prolang
    where proname = any(%s::pg_catalog.name[]) and provolatile <> 'i' and lanname not in ('c', 'internal')
        and pronamespace::pg_catalog.regnamespace::pg_catalog.name not in ('pg_catalog', 'information_schema'))"""
TAKES_A_ROW = """select from pg_catalog.pg_proc p join pg_catalog.pg_type t on t.oid = proargtypes[0]
    where proname = any(%s::pg_catalog.name[]) and typtype in ('c', 'd', 'p') and pronargs - pronargdefaults <= 1
        and pronamespace::pg_catalog.regnamespace::pg_catalog.name not in ('pg_catalog', 'information_schema')"""


def qualified(schema: str, name: str) -> str:
    """A table of the catalog as its scope spells it."""
    return ("" if schema == "public" else f"{scope_name(schema)}.") + scope_name(name)


class Relation(NamedTuple):
    """A row of `RELATIONS`."""

    oid: int
    schema: str
    name: str
    has_children: bool
    locked: bool
    written: bool
    key_checked: bool | None
    """It is locked only as the check of a foreign key locks it, and has one with a table that is written."""
    parents: list[int]
    reads: list[int]
    """By its definition, rules and row policies."""
    code: list[str | None]
    """The functions, as names and sources, that it may have run and that are not immutable."""

    @property
    def spelt(self) -> str:
        return qualified(self.schema, self.name)

    def is_among(self, scopes: Collection[str]) -> bool:
        return TABLE + self.spelt in scopes or (self.schema == "pg_catalog" and TABLE + self.name in scopes)


class Reached(NamedTuple):
    columns: set[SqlColumns]
    """The tables and columns that data classes must hold for, beyond those that were decided."""
    foreseen: bool
    """Running a statement on these relations would open no other, as far as the catalog shows."""


class Text(NamedTuple):
    """What is known of a call from its text."""

    scopes: Collection[str]
    calls_code: bool
    """It may call a function that reads tables."""
    shows_definitions: bool
    takes_rows: bool
    """What it writes as a column may be a function of the whole row."""


def reached(
    relations: Iterable[Relation], text: Text, columns: Iterable[SqlColumns], cleared: Collection[str]
) -> Reached:
    """Locks do not say by which way a table was reached.

    So what lies behind a `cleared` view is left out only if the catalog shows every other way, which it does not where
    a function may have run. The same goes for the tables that are locked, and not read, to show a view's definition.
    """
    known = {each.oid: each for each in relations if each.schema != "pg_catalog" or each.name not in _OWN.split()}
    screens = {oid for oid, each in known.items() if each.spelt in cleared and not each.written}
    named = [oid for oid, each in known.items() if each.written or each.is_among(text.scopes)]
    found = set(_behind(named, known, screens))
    code = " ".join(source for oid in found - screens for source in known[oid].code if source).lower()
    screens_hold = True
    only_catalog = text.shows_definitions and all(known[oid].schema in _CATALOGS for oid in named)
    if text.calls_code or not (only_catalog or (screens and not code)):
        # A key's check shows nothing of a row. A trigger that locks rows of the same table looks no different.
        locked = [
            oid for oid, each in known.items() if each.locked and (not each.key_checked or each.name.lower() in code)
        ]
        found.update(_behind(locked, known, set()))
        screens_hold = False
    hidden = text.calls_code or screens or any(each.has_children or any(each.code) for each in known.values())
    opened = {oid: known[oid] for oid in found - (screens if screens_hold else set())}
    return Reached(set(_columns({oid: known[oid] for oid in found}, opened, text, columns)), not hidden)


def _columns(
    found: dict[int, Relation], opened: dict[int, Relation], text: Text, columns: Iterable[SqlColumns]
) -> Iterator[SqlColumns]:
    """Locks do not show columns. The text does, for its tables and their partitions if nothing else read them."""
    read = {other for oid, each in opened.items() for other in each.reads if other != oid}
    code = {source for each in opened.values() for source in each.code if source}
    kin = {oid: each._replace(reads=[]) for oid, each in found.items()}
    names: dict[int, set[str]] = {}
    for tables, listed in columns:
        for oid in _behind([oid for oid, each in found.items() if each.is_among(tables)], kin, set()):
            names.setdefault(oid, set()).update(listed)
    for oid, each in found.items():
        if oid not in names or oid in read or text.calls_code or text.takes_rows or code.difference(each.code):
            yield SqlColumns((TABLE + each.spelt,), (EVERY,))
        elif code or not each.is_among(text.scopes):
            # All the code that ran is the table's own, such as a trigger that stamps a row.
            yield SqlColumns((TABLE + each.spelt,), tuple(names[oid].union(re.findall(r"\w+", folded(" ".join(code))))))


def _behind(start: list[int], known: dict[int, Relation], screens: set[int]) -> Iterator[int]:
    children: dict[int, list[int]] = {}
    for child in known.values():
        for parent in child.parents if child.locked else ():
            children.setdefault(parent, []).append(child.oid)
    pending, seen = list(start), set()
    while pending:
        if (oid := pending.pop()) in known and oid not in seen:
            seen.add(oid)
            yield oid
            if oid not in screens:
                pending += [*known[oid].reads, *known[oid].parents, *children.get(oid, ())]
