"""A connection to PostgreSQL that keeps to a deadline, and takes a caller's statements one at a time."""

from collections.abc import Iterator
from math import ceil
from time import monotonic
from typing import Any, Self

from kernos.api import EffectFailed
from kernos.errors import missing_extra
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

_GRACE = 2.0
# Python has no value for `infinity` or for a month, so these stay as the server writes them.
_AS_TEXT = ("date", "time", "timetz", "timestamp", "timestamptz", "interval", "numeric")


class Connection(psycopg.Connection[Any]):
    deadline = float("inf")
    milliseconds: int
    """Its time, as the server's `statement_timeout` takes it."""

    @classmethod
    def within(cls, seconds: float, url: str) -> Self:
        deadline = monotonic() + seconds
        try:
            # Behind a pooler, a prepared statement would stay on a session that others get.
            connection = cls.connect(
                url, autocommit=True, prepare_threshold=None, connect_timeout=ceil(seconds), client_encoding="UTF8"
            )
        except psycopg.Error:
            # libpq's messages quote the URL.
            raise EffectFailed("the tool's database cannot be reached, or refused its credentials") from None
        connection.deadline, connection.milliseconds = deadline, min(ceil(seconds * 1000), 2**31 - 1)
        for name in _AS_TEXT:
            connection.adapters.register_loader(name, TextLoader)
        return connection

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

    def last_rows(self, statements: str) -> list[Any]:
        """Run statements of Kernos's own in one round trip."""
        cursor = self.execute(statements)
        while cursor.nextset():
            pass
        return cursor.fetchall()

    def results(self, statement: Statement, *, parse_only: bool = False) -> Iterator[pq.abc.PGresult]:
        """A row at a time, by the extended protocol, in which the server takes one statement and no more.

        psycopg's cursor either holds all rows or, when it streams, loses the count and the columns of an empty result.
        """
        server, adapter = self.pgconn, Transformer(self)
        values = [Jsonb(value) if isinstance(value, dict) else value for value in statement.params]
        dumped = adapter.dump_sequence(values, [PyFormat.TEXT] * len(values))
        if parse_only:
            server.send_prepare(b"", statement.text.encode(), adapter.types)
        else:
            server.send_query_params(statement.text.encode(), dumped, adapter.types)
            server.set_single_row_mode()
        self.wait(generators.send(server))
        while result := self.wait(generators.fetch(server)):
            if monotonic() > self.deadline:
                raise psycopg.OperationalError
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
            yield result
