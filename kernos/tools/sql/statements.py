"""An SQL text as the statements that an engine is sent, one at a time and inside the executor's own transaction."""

import re
from typing import Any, NamedTuple

from kernos.errors import Refused
from kernos.tools.sql import sqlite_text

Params = list[Any] | dict[str, Any] | None

_SQLITE_CONTROL = re.compile(r"[\s\ufeff]*(begin|commit|end|rollback)\b(?!.*\bto\b)", re.IGNORECASE | re.DOTALL)
_ORDINARY = re.compile(r"\s*(select|insert|update|delete|with)\s", re.IGNORECASE | re.ASCII)
_SAVEPOINTS = ("savepoint", "release", "rollback_to")
_NAMED = (re.compile(r"%%|%\((\w+)\)s"), re.compile(r"(?<![\w\]):]):([A-Za-z_]\w*)"))
_POSITIONAL = (re.compile(r"(?<![\w$])\$(\d{1,5})"), re.compile(r"%%|%(s)(?![\w$])"), re.compile(r"(\?)(?![|&?])"))


class Statement(NamedTuple):
    text: str
    params: list[Any] | dict[str, Any]
    control: str | None = None
    """The word with which it would begin or end a transaction."""
    kind: str | None = None
    """For PostgreSQL, its parser's name for the statement. Whatever starts with WITH counts as a query."""


def for_sqlite(query: str, params: Params) -> list[Statement]:
    found = []
    for text, code in sqlite_text.split(query):
        control = _SQLITE_CONTROL.match(code)
        found.append(Statement(text, params or [], control and control[1].lower()))
    return _one_transaction(found, params)


def for_postgres(query: str, params: Params) -> list[Statement]:
    from kernos.tools.sql.postgres_text import split_text

    pieces, found = split_text(query), []
    styles = () if not params else _NAMED if isinstance(params, dict) else _POSITIONAL
    style = next((style for style in styles if any(any(style.findall(code)) for code in pieces[::2])), None)
    statements: list[list[str]] = [[]]
    for position, piece in enumerate(pieces):
        first, *rest = [piece] if position % 2 else piece.split(";")
        statements[-1].append(first)
        statements += [[code] for code in rest]
    for statement in statements:
        text, values = _numbered(statement, style, params) if style and params else ("".join(statement), [])
        if described := _described(text, values):
            found.append(described)
    if params and not style:
        raise _invalid("`params` are given, and the query has no placeholders for them")
    return _one_transaction(found, params)


def _numbered(pieces: list[str], style: re.Pattern[str], params: Any) -> tuple[str, list[Any]]:
    """The statement with `$1`, `$2`, … for the server to bind, and their values."""
    numbers: dict[str | int, int] = {}

    def number(found: re.Match[str]) -> str:
        if found[0] == "%%":
            return "%"
        key = found[1] if isinstance(params, dict) else int(found[1]) - 1 if found[1].isdigit() else len(numbers)
        if key not in (params if isinstance(params, dict) else range(len(params))):
            raise _invalid(f"`params` has no value for the placeholder {found[0][:80]}")
        return f" ${numbers.setdefault(key, len(numbers) + 1)} "

    text = "".join(piece if position % 2 else style.sub(number, piece) for position, piece in enumerate(pieces))
    if isinstance(params, list) and numbers and len(numbers) != len(params):
        raise _invalid(f"`params` has {len(params)} values, and the query has placeholders for {len(numbers)}")
    return text, [params[key] for key in numbers]


def _described(text: str, values: list[Any]) -> Statement | None:
    if verb := _ORDINARY.match(text):
        return Statement(text, values, kind=f"{verb[1].title().replace('With', 'Select')}Stmt")
    import pgparse

    from kernos.tools.sql.stack import with_room

    try:
        parsed = with_room(len(text), lambda: pgparse.parse(text))
    except pgparse.PGQueryError:
        raise _invalid("the query's placeholders do not match `params`") from None
    if not parsed:
        return None
    ((kind, node),) = parsed[0]["stmt"].items()
    if kind == "CopyStmt":
        raise _invalid("COPY needs a stream, which a call does not have; use SELECT or INSERT")
    if kind == "TransactionStmt":
        word = node["kind"].removeprefix("TRANS_STMT_").lower()
        plain = not node.get("chain") and not node.get("options")
        return Statement(text, values, None if word in _SAVEPOINTS else word if plain else "other", kind)
    return Statement(text, values, kind=kind)


def _one_transaction(found: list[Statement], params: Params) -> list[Statement]:
    """A BEGIN and COMMIT around the whole text ask for what happens anyway."""
    if len(found) > 2 and found[0].control in ("begin", "start") and found[-1].control in ("commit", "end"):
        found = found[1:-1]
    if not found or any(statement.control for statement in found):
        raise _invalid("a call is one transaction; leave BEGIN, COMMIT and ROLLBACK out of the query")
    if len(found) > 1 and params and isinstance(params, list):
        raise _invalid("with several statements, `params` must be an object and the placeholders named")
    return found


def _invalid(detail: str) -> Refused:
    return Refused("args_invalid", detail)
