"""Settings that a PostgreSQL transaction takes from the remit, for row-level security, and that its SQL cannot change.

Any role may change such a setting, so the server does not protect it. The deriver refuses SET and DO. This refuses
the functions that set one or run SQL text, and the executor looks at the values after each statement.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from kernos.errors import Refused
from kernos.remit.claims import Claims
from kernos.tools.deriver import Underivable
from kernos.tools.sql.classes import shows_any_table
from kernos.tools.sql.deriver import SqlDeriver
from kernos.tools.sql.harmless import TUNABLE

_PLACEHOLDER = re.compile(r"\{remit\.(rid|run|requested_by(?:\.[^.{}\s]+)+)\}")
_SETS = re.compile(r"sql:function:set_config|sql:table:(pg_catalog\.)?pg_settings")
# Without the tool's `pure_functions`, which could hide one that sets.
_DERIVER = SqlDeriver(arg="query", dialect="postgres")

SET = """SELECT pg_catalog.set_config(name, value, true) FROM ROWS
    FROM (pg_catalog.unnest(%s::pg_catalog.text[]), pg_catalog.unnest(%s::pg_catalog.text[])) s(name, value)"""
SHOW = """SELECT name, pg_catalog.current_setting(name) FROM pg_catalog.unnest(%s::pg_catalog.text[]) name"""
# Of the database's own functions, by the words in their sources, so through one that calls another too.
MAY_SET = r"""WITH RECURSIVE own AS NOT MATERIALIZED (
        SELECT proname::pg_catalog.text AS name, lanname IN ('sql', 'plpgsql') AS is_legible,
            pg_catalog.lower(coalesce(pg_catalog.pg_get_function_sqlbody(p.oid), prosrc)) AS source
        FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language l ON l.oid = prolang
        WHERE lanname NOT IN ('c', 'internal')
            AND pronamespace::pg_catalog.regnamespace::pg_catalog.name NOT IN ('pg_catalog', 'information_schema')
    ), called AS (
        SELECT name AS first, own.* FROM own WHERE name = ANY(%s::pg_catalog.text[])
        UNION SELECT first, own.* FROM called, pg_catalog.regexp_split_to_table(called.source, '[^\w$]+') word
            JOIN own ON pg_catalog.lower(own.name) = word
    )
    SELECT first FROM called WHERE NOT is_legible
        OR source ~ '\m(execute|set_config|query_to_xml\w*|ts_stat|ts_rewrite|crosstab\d?|connectby|xpath_table)\M'
        OR source ~ '(^|;|\m(begin|then|else|loop))\s*(re)?set\s'
    ORDER BY 1 LIMIT 1"""


def checked_session(session: dict[str, str]) -> dict[str, str]:
    for name, value in session.items():
        if not re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+", name, re.ASCII) or name.lower() in TUNABLE:
            raise ValueError(f"{name} is not a setting of your own; its name needs a dot, as in app.tenant")
        if not value or (re.search("[{}\0]", value) and not _PLACEHOLDER.fullmatch(value)):
            raise ValueError(
                f"{name} must be plain text or one whole placeholder: "
                '"{remit.requested_by.KEY}", "{remit.rid}" or "{remit.run}"'
            )
    if len({name.lower() for name in session}) < len(session):
        raise ValueError("two names differ only in letter case, and are one setting")
    return session


def values_for(session: Mapping[str, str], remit: Claims) -> dict[str, str]:
    return {name: _value(name, stated, remit) for name, stated in session.items()}


def _value(name: str, stated: str, remit: Claims) -> str:
    if not (found := _PLACEHOLDER.fullmatch(stated)):
        return stated
    claim, *keys = found[1].split(".")
    value: Any = getattr(remit, claim)
    value = value.model_dump() if keys and value else value
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    # To the server, an empty setting is one that was never set.
    if value is None or value == "":
        raise Underivable(f"the remit has no {found[1]}, which the tool needs for {name}")
    if not isinstance(value, str | int) or "\0" in str(value):
        raise Underivable(f"the remit's {found[1]} must be a text, a whole number or a boolean, to set {name}")
    return str(value).lower() if isinstance(value, bool) else str(value)


def check_keeps_to_its_rows(texts: Iterable[str]) -> None:
    for reach in (_DERIVER.reach(text, False) for text in texts):
        for scope in reach.write_scopes:
            if _SETS.fullmatch(scope) or shows_any_table(scope):
                raise may_set(scope)
        if any(statement.type == "truncate" for statement in reach.sql):
            raise Underivable("TRUNCATE ignores row-level security, and the tool has a `session`; use DELETE")


def may_set(what: str) -> Refused:
    return Underivable(f"{what} could change or get around the tool's `session` values")
