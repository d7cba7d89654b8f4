"""Running SQL. A call is one transaction on a connection of its own, so nothing of it outlasts it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from kernos.api import Intent, Place
from kernos.errors import Refused
from kernos.tools.runner import Runner
from kernos.tools.sql import statements
from kernos.tools.sql.settings import SqlRun


def query(kernel: Runner, intent: Intent, run: SqlRun) -> dict[str, Any]:
    text, params, database = intent.args["query"], intent.args.get("params"), run.database
    own_file = isinstance(database, Path) and kernel.floor().own_files.reached_by(
        [Place(str(database.resolve()), False, False)]
    )
    if own_file or run.is_in(kernel.config.store):
        raise Refused("protected_target", "the tool's database is Kernos's own")
    if isinstance(database, Path):
        from kernos.tools.sql.on_sqlite import on_sqlite

        return on_sqlite(database, statements.for_sqlite(text, params), intent.reach, run)
    from kernos.tools.sql.on_postgres import on_postgres

    check = partial(kernel.require_grants, intent)
    sent = statements.for_postgres(text, params)
    return on_postgres(database.get_secret_value(), sent, intent.reach, run, None if _sees_all(check) else check)


def _sees_all(check: Callable[[list[str]], None]) -> bool:
    try:
        check(["sql:*"])
    except Refused as refusal:
        if refusal.reason != "grant_missing":
            raise
        return False
    return True
