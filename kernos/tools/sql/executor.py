"""Running SQL. A call is one transaction on a connection of its own, so nothing of it outlasts it."""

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
    # A tool that may write is still held to reading when this call's statements only read.
    writes = bool(intent.reach.write_scopes)
    if isinstance(database, Path):
        from kernos.tools.sql.on_sqlite import on_sqlite

        return on_sqlite(database, statements.for_sqlite(text, params), intent.reach, run)
    from kernos.tools.sql.on_postgres import on_postgres

    return on_postgres(database.get_secret_value(), statements.for_postgres(text, params), writes, run)
