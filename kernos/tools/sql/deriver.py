"""Scopes of SQL text: the tables it reads or writes, and the functions that might do anything."""

import re
from collections.abc import Mapping
from functools import lru_cache, partial
from importlib import import_module
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from kernos.api import Reach
from kernos.errors import Refused
from kernos.remit.claims import Claims
from kernos.remit.patterns import COLUMN_SCOPE, table_and_column
from kernos.tools.deriver import ArgumentDeriver, Underivable
from kernos.tools.sql.classes import TABLE
from kernos.tools.sql.shape import shape
from kernos.tools.sql.stack import with_room
from kernos.tools.sql.walk import MAX_BYTES, Walk

_LONGEST_REMEMBERED = 8192


def _name_or_prefix(name: str) -> str:
    if not re.fullmatch(r'(?:"[^"]*"|[^"*\s(),])+\*?', name):
        raise ValueError("expected a function's name, or a prefix such as vat_* or hr.*")
    return name


class SqlDeriver(ArgumentDeriver):
    """`sql:table:<name>` for each table touched, `sql:function:<name>` for each function not known to be harmless."""

    dialect: Literal["postgres", "sqlite", "mysql"]
    pure_functions: tuple[Annotated[str, AfterValidator(_name_or_prefix)], ...] = ()
    """Your own functions that touch no table and change nothing."""
    default_schema: str | None = Field(None, pattern=r'^[^."*\s]+$')
    """Where the connection finds a table that is named without a schema."""

    def derive(self, args: Mapping[str, Any], writes: bool, remit: Claims) -> Reach:
        if isinstance(texts := args.get(self.arg), list):
            _check("".join(text for text in texts if isinstance(text, str)))
        return super().derive(args, writes, remit)

    def reach(self, value: str, writes: bool) -> Reach:
        _check(value)
        if value.startswith("\ufeff") and self.dialect != "sqlite":
            raise Underivable("the SQL starts with a byte order mark (U+FEFF), which the server rejects; remove it")
        outline = shape(value)
        if outline is not None and len(outline) <= _LONGEST_REMEMBERED:
            reach = _reach_of_shape(self.dialect, self.pure_functions, outline, self.default_schema)
            if reach is not None:
                return reach
        return _reach(self.dialect, self.pure_functions, value, self.default_schema)

    def as_derived(self, pattern: str) -> str:
        """A pattern for tables or columns, as the scope of a query that writes its name without quotes."""
        if pattern.startswith(COLUMN_SCOPE):
            table = table_and_column(pattern)[0]
            return pattern.replace(f":column:{table}", f":column:{self.as_derived(TABLE + table)[len(TABLE) :]}", 1)
        name = pattern.removeprefix(TABLE)
        if name == pattern:
            return pattern
        folded = name if self.dialect == "mysql" else name.encode().lower().decode()
        schema = self.default_schema or {"postgres": "public", "sqlite": "main"}.get(self.dialect)
        return TABLE + (folded.removeprefix(f"{schema}.") if schema else folded)


def _check(text: str) -> None:
    try:
        too_large = len(text) > MAX_BYTES or len(text.encode()) > MAX_BYTES
    except UnicodeEncodeError:
        raise Underivable("the SQL is not valid Unicode") from None
    if too_large:
        raise Refused("request_too_large", "the SQL is longer than 256 KiB")
    if "\0" in text:
        raise Underivable("the SQL holds a NUL character, where some parsers stop reading and others go on")


@lru_cache(maxsize=2048)
def _reach_of_shape(dialect: str, pure: tuple[str, ...], outline: str, schema: str | None) -> Reach | None:
    """None where the literals matter, or where the text itself should explain its refusal."""
    try:
        return _reach(dialect, pure, outline, schema)
    except Underivable:
        return None


@lru_cache
def _walk(dialect: str) -> type[Walk]:
    walk: type[Walk] = getattr(import_module(f"{__package__}.{dialect}"), f"{dialect.title()}Walk")
    return walk


def _reach(dialect: str, pure: tuple[str, ...], text: str, schema: str | None = None) -> Reach:
    walk = _walk(dialect)(text, schema)
    reach = with_room(len(text), partial(walk.reach, pure))
    certain = dialect != "sqlite" and (schema or not walk.bare)
    return reach if certain else reach._replace(name_rules=(dialect,))
