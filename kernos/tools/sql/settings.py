"""`run: sql` and `sql.schema`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl, unquote

from pydantic import AfterValidator, Field, PlainValidator, SecretStr, ValidationInfo, model_validator

from kernos.api import Reach
from kernos.network import is_loopback
from kernos.remit.claims import Claims
from kernos.settings import beside_file
from kernos.tools.deriver import Deriver, combined
from kernos.tools.run import TEXT, Run, only
from kernos.tools.sql.deriver import SqlDeriver
from kernos.tools.sql.session import check_keeps_to_its_rows, checked_session, values_for

_SCALAR = {"type": ["string", "number", "boolean", "null"]}


def database_location(value: Any, info: ValidationInfo) -> Path | SecretStr:
    if isinstance(value, str) and value.startswith(("postgresql://", "postgres://")):
        return SecretStr(value)
    if not isinstance(value, str | Path) or "://" in str(value) or value in ("", ":memory:") or "=" in Path(value).name:
        raise ValueError("expected a SQLite file, or a postgresql:// URL")
    return beside_file(Path(value), info)


def _view(name: str) -> str:
    if not re.fullmatch(r'(?:"[^"]*"|[^"*:\s,])+', name):
        raise ValueError("expected a view's name, such as order_totals or reports.order_totals")
    return name


class OnDatabase(Run):
    database: Annotated[Path | SecretStr, PlainValidator(database_location)]
    cleared_views: tuple[Annotated[str, AfterValidator(_view)], ...] = ()
    """Views that may be read without the grants of the tables behind them."""
    session: Annotated[dict[str, str], AfterValidator(checked_session)] = Field(default_factory=dict)
    """Settings for each transaction, such as `app.tenant: "{remit.requested_by.tenant}"`."""

    @model_validator(mode="after")
    def _fits_the_database(self) -> Self:
        if self.cleared_views and self.dialect == "sqlite":
            raise ValueError("`cleared_views` is for PostgreSQL; on SQLite a view's tables are scopes of the call")
        if self.session and self.dialect == "sqlite":
            raise ValueError("`session` is for PostgreSQL; SQLite has no row-level security")
        return self

    @property
    def dialect(self) -> Literal["sqlite", "postgres"]:
        return "sqlite" if isinstance(self.database, Path) else "postgres"

    def is_in(self, store: Path | SecretStr) -> bool:
        """Whether the database is that one, as far as their names show."""
        if isinstance(self.database, Path) and isinstance(store, Path):
            both = self.database.exists() and store.exists()
            return self.database.samefile(store) if both else self.database.resolve() == store.resolve()
        if isinstance(self.database, SecretStr) and isinstance(store, SecretStr):
            return _address(self.database) == _address(store)
        return False


class SchemaRun(OnDatabase):
    """The remit's scopes choose what is shown, so the call needs none."""

    executor = "kernos.tools.sql.schema:describe"

    def deriver(self) -> dict[str, Any]:
        return {}

    def fits(self, deriver: Deriver) -> bool:
        return False

    def arguments(self) -> dict[str, Any]:
        about = "The tables to describe. Leave it out for all that you may query."
        return only(tables={"type": ["array", "null"], "items": TEXT, "description": about})


class SqlRun(OnDatabase):
    executor = "kernos.tools.sql.executor:query"

    def deriver(self) -> dict[str, Any]:
        return {"from": "sql", "arg": "query", "dialect": self.dialect}

    def fits(self, deriver: Deriver) -> bool:
        if type(deriver) is not SqlDeriver:
            return False
        return (deriver.arg, deriver.dialect, deriver.default_schema) == ("query", self.dialect, None)

    def arguments(self) -> dict[str, Any]:
        value = _SCALAR if self.dialect == "sqlite" else {}
        return only(
            "query", query=TEXT, params={"type": ["array", "object"], "items": value, "additionalProperties": value}
        )

    def reach(self, derived: Reach, args: dict[str, Any], deriver: Deriver, remit: Claims) -> Reach:
        from kernos.tools.sql import statements

        query, params = args["query"], args.get("params")
        if isinstance(self.database, Path):
            from kernos.tools.sql.authorizer import reach_inside

            return reach_inside(self.database, statements.for_sqlite(query, params), derived)
        # What the server is sent has its placeholders numbered, so that text is derived too.
        sent = [statement.text for statement in statements.for_postgres(query, params)]
        reach = derived
        if sent != [query]:
            as_sent, listed = deriver.derive({"query": sent}, False, remit), set(derived.sql)
            reach = combined([derived, as_sent._replace(sql=tuple(each for each in as_sent.sql if each not in listed))])
        if self.session:
            values_for(self.session, remit)
            check_keeps_to_its_rows(sent)
        # The executor sees to it that a bare name is in `public`.
        return reach._replace(name_rules=())


def _address(url: SecretStr) -> tuple[str, ...]:
    rest, _, query = url.get_secret_value().partition("://")[2].partition("?")
    authority, _, name = rest.partition("/")
    user, _, server = authority.rpartition("@")
    host, _, port = server.rpartition(":") if server.rpartition(":")[2].isdigit() else (server, "", "")
    stated = {"host": unquote(host), "port": port, "dbname": unquote(name), **dict(parse_qsl(query))}
    host = stated["host"].lower().strip("[]")
    here = not host or host.startswith("/") or is_loopback(host)
    return "" if here else host, stated["port"] or "5432", stated["dbname"] or user.partition(":")[0]
