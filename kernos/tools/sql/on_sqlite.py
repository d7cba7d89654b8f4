"""SQLite, with its authorizer holding every statement to the decided scopes."""

import sqlite3
from contextlib import closing
from pathlib import Path
from time import monotonic
from typing import Any

from kernos.api import EffectFailed, Reach
from kernos.tools.sql.authorizer import Authorizer, connect
from kernos.tools.sql.classes import Check
from kernos.tools.sql.rows import Rows
from kernos.tools.sql.settings import SqlRun
from kernos.tools.sql.statements import Statement

_LONGEST_VALUE = 8 * 1024 * 1024
_NOT_COMMITTED = ("SQLITE_BUSY", "SQLITE_CONSTRAINT", "SQLITE_FULL")


def on_sqlite(database: Path, statements: list[Statement], reach: Reach, run: SqlRun, check: Check) -> dict[str, Any]:
    deadline, writes, beyond = monotonic() + run.timeout, bool(reach.write_scopes), []
    committing, judged = False, set(reach.columns)
    decided = {False: set(reach.scopes), True: set(reach.write_scopes)}

    def may(scope: str, written: bool) -> bool:
        if scope not in decided[written]:
            beyond.append(scope)
        return not beyond

    try:
        # Closing rolls back whatever has not been committed.
        with closing(connect(database, writes, run.timeout)) as connection:
            connection.text_factory = lambda raw: raw.decode(errors="replace")
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, max(run.max_output, _LONGEST_VALUE))
            connection.set_progress_handler(lambda: monotonic() > deadline, 1000)
            connection.execute(f"pragma query_only = {not writes}")
            connection.execute("begin immediate" if writes else "begin")
            authorizer, rows, columns = Authorizer(connection, may), Rows(run.max_output), []
            for statement in statements:
                authorizer.compile(statement)
                if beyond:
                    raise sqlite3.DatabaseError
                # A view that an earlier statement has made shows only now what lies behind it.
                if more := set(authorizer.columns(reach.scopes)) - judged:
                    check(reach.scopes, (*reach.columns, *more))
                    judged |= more
                with closing(connection.execute(statement.text, statement.params)) as cursor:
                    if cursor.description:
                        rows, columns = Rows(run.max_output), [column[0] for column in cursor.description]
                    _fetch(cursor, rows, writes)
            connection.set_authorizer(None)
            committing = writes
            connection.commit()
            return rows.result(columns, connection.total_changes)
    except (sqlite3.Error, OverflowError) as error:
        cause = str(error)
        if committing and not getattr(error, "sqlite_errorname", "").startswith(_NOT_COMMITTED):
            raise EffectFailed(f"COMMIT failed, and may have taken effect: {cause}", "partial") from None
        if beyond:
            cause = f"a view or trigger reaches {beyond[0]}, which was not decided"
        elif monotonic() > deadline:
            cause = run.timed_out
        raise EffectFailed(f"the query failed: {cause}", "rolled_back" if writes else "failed") from None


def _fetch(cursor: sqlite3.Cursor, rows: Rows, to_the_end: bool) -> None:
    for row in cursor:
        if not rows.add(row) and not to_the_end:
            break
