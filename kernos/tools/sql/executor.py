"""Running SQL. A call is one transaction on a connection of its own, so nothing of it outlasts it."""

from functools import partial
from pathlib import Path
from typing import Any

from kernos.api import Intent, Place
from kernos.errors import Refused
from kernos.tools.runner import Runner
from kernos.tools.sql import statements
from kernos.tools.sql.session import values_for
from kernos.tools.sql.settings import OnDatabase, SqlRun


def refuse_own_store(kernel: Runner, run: OnDatabase) -> None:
    own_file = isinstance(run.database, Path) and kernel.floor().own_files.reached_by(
        [Place(str(run.database.resolve()), False, False)]
    )
    if own_file or run.is_in(kernel.config.store):
        raise Refused("protected_target", "the tool's database is Kernos's own")


def query(kernel: Runner, intent: Intent, run: SqlRun) -> dict[str, Any]:
    text, params, database = intent.args["query"], intent.args.get("params"), run.database
    refuse_own_store(kernel, run)
    check = partial(kernel.reaches, intent)
    if isinstance(database, Path):
        from kernos.tools.sql.on_sqlite import on_sqlite

        return on_sqlite(database, statements.for_sqlite(text, params), intent.reach, run, check)
    from kernos.tools.sql.on_postgres import Watch, on_postgres

    sent, session = statements.for_postgres(text, params), values_for(run.session, intent.remit)
    classes = kernel.classes_of(["sql:*"])
    watch = Watch(check, hides_rows=not set(classes) <= set(intent.remit.grants)) if classes else None
    return on_postgres(database.get_secret_value(), sent, intent.reach, run, session, watch)
