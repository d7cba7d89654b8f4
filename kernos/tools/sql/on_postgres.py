"""PostgreSQL, in a transaction that is read-only unless the call was allowed as a write."""

from collections.abc import Iterator
from contextlib import closing
from math import ceil
from time import monotonic
from typing import Any

from kernos.api import EffectFailed
from kernos.errors import Refused, missing_extra
from kernos.tools.sql.rows import Rows
from kernos.tools.sql.settings import SqlRun
from kernos.tools.sql.statements import Statement

try:
    import psycopg
    from psycopg import generators, pq
    from psycopg.abc import PQGen
    from psycopg.adapt import PyFormat, Transformer
    from psycopg.types.json import Jsonb
    from psycopg.types.string import TextLoader
except ImportError:
    raise missing_extra("run: sql on PostgreSQL", "postgres") from None

# The deriver read the text under these settings, whatever the role or the database prefers.
# The SELECT takes a snapshot, after which the server no longer lets a transaction become read-write.
_BEGIN = """BEGIN {mode}; SET LOCAL search_path = public, pg_temp; SET LOCAL standard_conforming_strings = on;
    SET LOCAL backslash_quote = safe_encoding; SET LOCAL statement_timeout = {milliseconds};
    SELECT FROM pg_catalog.pg_class WHERE relname = 'kernos_schema' AND relkind = 'r'"""
_GRACE = 2.0
_CHANGES = (b"INSERT", b"UPDATE", b"DELETE", b"MERGE")
# Python has no value for `infinity` or for a month, so these stay as the server writes them.
_AS_TEXT = ("date", "time", "timetz", "timestamp", "timestamptz", "interval", "numeric")


class _Connection(psycopg.Connection[Any]):
    deadline = float("inf")

    def wait(self, gen: PQGen[Any], *args: Any, **kwargs: Any) -> Any:
        """The server's own timeout is for one statement, and does not help when the server is frozen."""
        return super().wait(self._in_time(gen), *args, **kwargs)

    def _in_time(self, gen: PQGen[Any]) -> PQGen[Any]:
        try:
            waiting = next(gen)
            while monotonic() < self.deadline + _GRACE:
                waiting = gen.send((yield waiting))
        except StopIteration as done:
            return done.value
        self.close()
        raise psycopg.OperationalError


def on_postgres(url: str, statements: list[Statement], writes: bool, run: SqlRun) -> dict[str, Any]:
    deadline, committing = monotonic() + run.timeout, False
    try:
        connection = _Connection.connect(
            url, autocommit=True, connect_timeout=ceil(run.timeout), client_encoding="UTF8"
        )
    except psycopg.Error:
        # libpq's messages quote the URL.
        raise EffectFailed("the tool's database cannot be reached, or refused its credentials") from None
    connection.deadline = deadline
    for name in _AS_TEXT:
        connection.adapters.register_loader(name, TextLoader)
    try:
        # Closing rolls back whatever has not been committed.
        with closing(connection):
            mode, milliseconds = "READ WRITE" if writes else "READ ONLY", min(ceil(run.timeout * 1000), 2**31 - 1)
            begun = connection.execute(_BEGIN.format(mode=mode, milliseconds=milliseconds))
            # A URL can spell the store's database in more ways than the configuration's check can know.
            while begun.nextset():
                pass
            if begun.rowcount:
                raise Refused("protected_target", "the tool's database holds a Kernos store")
            result = _run(connection, statements, writes, run.max_output)
            if committing := writes:
                connection.execute("COMMIT")
            return result
    except psycopg.Error as error:
        if committing and error.sqlstate is None:
            raise EffectFailed("the connection was lost during COMMIT; it may have taken effect", "partial") from None
        cause = error.diag.message_primary or (
            "the connection was lost" if isinstance(error, psycopg.OperationalError) else str(error)
        )
        if monotonic() > deadline:
            cause = f"it ran past the tool's timeout of {run.timeout:g}s"
        raise EffectFailed(f"the query failed: {cause}", "rolled_back" if writes else "failed") from None


def _run(connection: _Connection, statements: list[Statement], writes: bool, room: int) -> dict[str, Any]:
    rows, columns, changed = Rows(room), [], 0
    for statement in statements:
        loader, first = Transformer(connection), True
        for result in _results(connection, statement, loader):
            if first and result.status != pq.ExecStatus.COMMAND_OK:
                loader.set_pgresult(result)
                rows, columns = Rows(room), [(result.fname(n) or b"").decode() for n in range(result.nfields)]
            first = False
            if result.status == pq.ExecStatus.SINGLE_TUPLE:
                loader.set_pgresult(result, set_loaders=False)
                if not rows.add(loader.load_row(0, tuple)) and not writes and statement is statements[-1]:
                    break
            elif (result.command_status or b"").startswith(_CHANGES):
                changed += result.command_tuples or 0
    return rows.result(columns, changed)


def _results(
    connection: _Connection, statement: Statement, adapter: psycopg.abc.Transformer
) -> Iterator[pq.abc.PGresult]:
    """A row at a time, by the extended protocol, in which the server takes one statement and no more.

    A cursor either holds all rows or, when it streams, loses the count and the columns of an empty result.
    """
    server = connection.pgconn
    values = [Jsonb(value) if isinstance(value, dict) else value for value in statement.params]
    dumped = adapter.dump_sequence(values, [PyFormat.TEXT] * len(values))
    server.send_query_params(statement.text.encode(), dumped, adapter.types)
    server.set_single_row_mode()
    connection.wait(generators.send(server))
    while result := connection.wait(generators.fetch(server)):
        if monotonic() > connection.deadline:
            raise psycopg.OperationalError
        if result.status == pq.ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(result)
        yield result
