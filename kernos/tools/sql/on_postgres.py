"""PostgreSQL, in a transaction that is read-only unless the call was allowed as a write.

Where the remit lacks a data class, no row is returned and nothing is committed until Rego has seen all that the
transaction reached.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from time import monotonic
from typing import Any, NamedTuple

# First, as it says which extra is missing.
from kernos.tools.sql.postgres_connection import Connection  # isort: split

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer

from kernos.api import EffectFailed, Reach, SqlColumns
from kernos.errors import Refused
from kernos.tools.sql import session as sessions
from kernos.tools.sql.classes import Check
from kernos.tools.sql.postgres import walked
from kernos.tools.sql.postgres_reached import CALLS_CODE, RELATIONS, TAKES_A_ROW, Relation, Text, reached
from kernos.tools.sql.rows import Rows
from kernos.tools.sql.settings import SqlRun
from kernos.tools.sql.statements import Statement
from kernos.tools.sql.walk import in_words, scope_name, spellings

# The deriver read the text under these settings, whatever the role or the database prefers. Behind a pooler, the
# session may have temporary tables of others.
# The SELECT takes a snapshot, after which the server no longer lets a transaction become read-write.
_BEGIN = """BEGIN {mode}; DISCARD TEMP; SET LOCAL standard_conforming_strings = on;
    SET LOCAL backslash_quote = safe_encoding; SET LOCAL statement_timeout = {milliseconds}; {more}
    SELECT pg_catalog.current_schemas(false),
        EXISTS (SELECT FROM pg_catalog.pg_class WHERE relname = 'kernos_schema' AND relkind = 'r')"""
# A worker's locks are its own, and go with it. A cursor's query is to be planned like any other.
_WATCHED = "SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL cursor_tuple_fraction = 1;"
# A cursor sees the catalog as it was when it was declared, and so still has the names of what is dropped.
_AS_IT_WAS = f"DECLARE kernos_catalog CURSOR FOR {RELATIONS};"
_IN_TIME = """SELECT pg_catalog.set_config(name, '{0}', true) FROM pg_catalog.pg_settings
    WHERE name = 'statement_timeout' AND setting::int NOT BETWEEN 1 AND {0}"""
_ELSEWHERE = """SELECT name, coalesce(nspname, pg_catalog.current_schema(), '')
    FROM pg_catalog.unnest(%s::pg_catalog.text[]) name
    LEFT JOIN pg_catalog.pg_class c ON c.oid = pg_catalog.to_regclass(pg_catalog.quote_ident(name))
    LEFT JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace"""
_PUBLIC_FIRST = """SELECT pg_catalog.set_config('search_path',
    pg_catalog.concat_ws(', ', 'public', nullif(pg_catalog.current_setting('search_path'), '')), true)"""
_CHANGES = (b"INSERT", b"UPDATE", b"DELETE", b"MERGE")
# Connections, constraints, read-only, conflicts, privileges, resources, locks and timeouts are worded without values.
_QUOTES_NO_ROW = ("08", "23", "25", "40", "42501", "53", "55", "57")
# The connection, the server or its disk failed, or the server itself does not know.
_UNCERTAIN = ("08", "40003", "53", "57", "58", "XX")
_OWN_CONTEXTS = ("unnamed portal parameter", "JSON data")
_DEFINITIONS = re.compile("pg_get_|views|pg_rules|pg_policies", re.IGNORECASE)


class Watch(NamedTuple):
    """Given where a table may be in a data class."""

    check: Check
    hides_rows: bool
    """The remit lacks one of those classes."""


def on_postgres(
    url: str, statements: list[Statement], reach: Reach, run: SqlRun, session: dict[str, str], watch: Watch | None
) -> dict[str, Any]:
    connection = Connection.within(run.timeout, url)
    transaction = _Transaction(connection, reach, run, watch)
    try:
        # Closing rolls back whatever has not been committed.
        with closing(connection):
            return transaction.run(statements, session)
    except psycopg.Error as error:
        raise transaction.failure(error) from None


def _may_quote_a_row(error: psycopg.Error, foreseen: bool) -> bool:
    # Any other context is that of a function, such as a trigger at the end of a cascade.
    if foreseen and all(line.startswith(_OWN_CONTEXTS) for line in (error.diag.context or "").splitlines()):
        return False
    if error.sqlstate is None:
        return not isinstance(error, psycopg.OperationalError)
    # RAISE may give any code to any message.
    return not error.sqlstate.startswith(_QUOTES_NO_ROW) or error.diag.source_file == "pl_exec.c"


class _Transaction:
    def __init__(self, connection: Connection, reach: Reach, run: SqlRun, watch: Watch | None) -> None:
        self._connection, self._run = connection, run
        self._check, self._hides_rows = watch.check if watch else None, bool(watch and watch.hides_rows)
        self._text, self._writes = Text(frozenset(reach.scopes), True, False, True), bool(reach.write_scopes)
        self._named = reach.columns
        self._rows, self._changed, self._judged = Rows(run.max_output), 0, set[SqlColumns]()
        self._columns: list[str] = []
        self._foreseen, self._committing = True, False

    def run(self, statements: list[Statement], session: dict[str, str]) -> dict[str, Any]:
        path = self._begin()
        kept = self._enter(session, statements) if session else {}
        if self._check:
            self._text = self._described(statements)
        for statement in statements:
            if path != ["public"]:
                self._find_tables_in_public(statement)
            # A read is left unfinished once there is no room for its rows.
            may_stop = not self._writes and statement is statements[-1]
            results = self._watched(statement, may_stop) if self._check or kept else self._connection.results(statement)
            self._collect(results, may_stop and not (self._check or kept))
            if kept and self._settings(kept) != kept:
                raise Refused("capability_mismatch", "the SQL changed one of the tool's `session` values, or its role")
            if statement.kind == "VariableSetStmt":
                self._connection.execute(_IN_TIME.format(self._connection.milliseconds))
        self._end()
        return self._rows.result(self._columns, self._changed)

    def _begin(self) -> list[str]:
        """Returns the schemas of the connection's own search path."""
        more = (_WATCHED + _AS_IT_WAS * self._writes) if self._check else ""
        mode = "READ WRITE" if self._writes else "READ ONLY"
        ((path, is_store),) = self._connection.last_rows(
            _BEGIN.format(mode=mode, milliseconds=self._connection.milliseconds, more=more)
        )
        # A URL can spell the store's database in more ways than the configuration's check can know.
        if is_store:
            raise Refused("protected_target", "the tool's database holds a Kernos store")
        return list(path)

    def _enter(self, session: dict[str, str], statements: list[Statement]) -> dict[str, str]:
        """Returns what must stay as it is. The values end with the transaction, so a pooler passes none on."""
        if names := list({name for statement in statements for name in walked(statement.text).callable}):
            # Showing a function's body locks its tables, which would then count as reached.
            with self._connection.transaction(force_rollback=True):
                found = self._connection.execute(sessions.MAY_SET, [names]).fetchone()
            if found:
                raise sessions.may_set(f"the function {scope_name(found[0])}")
        self._connection.execute(sessions.SET, [list(session), list(session.values())])
        return self._settings([*session, "role", "session_authorization"])

    def _settings(self, names: Iterable[str]) -> dict[str, str]:
        return dict(self._connection.execute(sessions.SHOW, [list(names)]).fetchall())

    def _find_tables_in_public(self, statement: Statement) -> None:
        """The path also finds operators, types and functions, so it changes only if a name would not mean its scope."""
        names = walked(statement.text).bare
        if names and self._outside_public(names):
            self._connection.execute(_PUBLIC_FIRST)
            if outside := [each for each in self._outside_public(names) if each[1]]:
                name, schema = map(scope_name, min(outside))
                detail = f"{name} was decided as public.{name}, and here it is in {schema}; write {schema}.{name}"
                raise Refused("capability_mismatch", detail)

    def _outside_public(self, names: set[str]) -> list[tuple[str, str]]:
        """Those that would be found, or else made, in another schema."""
        homes = self._connection.execute(_ELSEWHERE, [list(names)])
        return [(name, home) for name, home in homes if not re.fullmatch(r"public|pg_catalog|pg_temp_\d+", home)]

    def _collect(self, results: Iterator[pq.abc.PGresult], may_stop: bool) -> None:
        loader = Transformer(self._connection)
        for position, result in enumerate(results):
            if position == 0 and result.status != pq.ExecStatus.COMMAND_OK:
                loader.set_pgresult(result)
                self._rows = Rows(self._run.max_output)
                self._columns = [(result.fname(n) or b"").decode() for n in range(result.nfields)]
            if result.status == pq.ExecStatus.SINGLE_TUPLE:
                loader.set_pgresult(result, set_loaders=False)
                if not self._rows.add(loader.load_row(0, tuple)) and may_stop:
                    break
            elif (result.command_status or b"").startswith(_CHANGES):
                self._changed += result.command_tuples or 0

    def _described(self, statements: list[Statement]) -> Text:
        walks = [walked(statement.text) for statement in statements]
        names = list({name for walk in walks for name in walk.callable})
        fields = list({name for walk in walks for name in walk.fields})
        calls_code = any(scope.startswith("sql:function:") for scope in self._text.scopes)
        if names and not calls_code:
            ((calls_code,),) = self._connection.execute(CALLS_CODE, [names])
        definitions = any(_DEFINITIONS.search(each.text) for each in statements)
        takes_rows = bool(fields and self._connection.execute(TAKES_A_ROW, [fields]).fetchall())
        return Text(self._text.scopes, calls_code, definitions, takes_rows)

    def _watched(self, statement: Statement, may_stop: bool) -> Iterator[pq.abc.PGresult]:
        results = self._connection.results
        # Parsing reads no row and opens the statement's views, so most calls are refused before they run. The same
        # look sees the locks of earlier statements, before a ROLLBACK TO gives them up.
        if self._check:
            self._foreseen = True
            list(results(statement, parse_only=True))
            self._foreseen = self._judge(RELATIONS)
        if self._writes or statement.kind != "SelectStmt":
            yield from results(statement)
            return
        # Locks and settings cannot be asked for in the middle of a result, but can between two fetches.
        list(results(statement._replace(text=f"DECLARE kernos_rows NO SCROLL CURSOR FOR {statement.text}")))
        for count in (256 << doubled for doubled in itertools.count()):
            for result in results(Statement(f"FETCH {count} FROM kernos_rows", [])):
                yield result
            if (may_stop and self._rows.full) or (result.command_tuples or 0) < count:
                break
        self._connection.execute("CLOSE kernos_rows")

    def _judge(self, query: str) -> bool:
        """Refuse what the query's relations may not show. Returns whether they are all that a statement would open."""
        relations = [Relation(*row) for row in self._connection.last_rows(query)]
        found, foreseen = reached(relations, self._text, self._named, spellings(self._run.cleared_views, "public"))
        if self._check and (more := found - self._judged):
            self._check({table for tables, _ in more for table in tables}, tuple(more))
            self._judged |= more
        return foreseen

    def _end(self) -> None:
        if self._check:
            self._judge(f"SET CONSTRAINTS ALL IMMEDIATE; {RELATIONS}")
        if self._check and self._writes:
            self._judge("FETCH ALL FROM kernos_catalog")
        if self._writes:
            self._committing = True
            # Deferred triggers have run. Work that one of them has put off again can no longer write.
            self._connection.execute("SET TRANSACTION READ ONLY; COMMIT" if self._check else "COMMIT")

    def failure(self, error: psycopg.Error) -> EffectFailed:
        state, told = error.sqlstate or "", error.diag
        # A pooler answers in the server's place when it has lost it.
        if self._committing and (told.severity_nonlocalized != "ERROR" or state.startswith(_UNCERTAIN)):
            return EffectFailed("COMMIT got no certain answer; it may have taken effect", "partial")
        cause = told.message_primary or (
            "the connection was lost" if isinstance(error, psycopg.OperationalError) else str(error)
        )
        if monotonic() > self._connection.deadline:
            cause = self._run.timed_out
        elif self._hides_rows and _may_quote_a_row(error, self._foreseen):
            # The error has ended the transaction, and with it the locks that would say whose values it quotes.
            cause = f"{in_words(type(error).__name__).lower()}; its message might quote a data class"
        return EffectFailed(f"the query failed: {cause}", "rolled_back" if self._writes else "failed")
