"""What needs no parser in SQLite's text: how names are quoted and folded, and where statements end."""

import re
import sqlite3
import string
from collections.abc import Iterator

from kernos.tools.sql.classes import TABLE
from kernos.tools.sql.walk import scope_name

LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
QUOTED = re.compile(r"""--[^\n]*|/\*.*?(?:\*/|\Z)|((?:'[^']*')++|(?:"[^"]*")++|(?:`[^`]*`)++|\[[^\]]*\])""", re.DOTALL)
_LITERAL = r"[ \t\r\n]*+(?:-?[0-9]++(?:\.[0-9]++)?|x'(?:[0-9a-f]{2})*+'|(?:'[^']*+')++|\?|null|true|false)[ \t\r\n]*+"
_ROW = rf"[ \t\r\n]*+\({_LITERAL}(?:,{_LITERAL})*+\)"
# Only after these two reserved words is a string in parentheses surely a value, and not the name of a table.
_LISTS = re.compile(
    rf"""--[^\n]*|/\*.*?(?:\*/|\Z)|'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^\]]*\]?
      | (values){_ROW}(?:[ \t\r\n]*+,{_ROW})*+ | (in){_ROW}
      | [\w$@:\#\x80-\U0010ffff]+""",
    re.ASCII | re.DOTALL | re.IGNORECASE | re.VERBOSE,
)


def table_scope(name: str) -> str:
    return TABLE + scope_name(name.translate(LOWER))


def quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def unquoted(token: str) -> str:
    quote = token[:1]
    if quote == "[":
        return token[1:-1]
    return token[1:-1].replace(quote * 2, quote) if quote in ("'", '"', "`") else token


def split(query: str) -> Iterator[tuple[str, str]]:
    """Each statement, and the same with its strings, quoted names and comments blanked."""
    code = QUOTED.sub(lambda token: (" " if token[0][0] in "-/" else "_") * len(token[0]), query)
    start = end = 0
    for piece in code.split(";"):
        first, end = start == end, end + len(piece) + 1
        # The body of a trigger holds semicolons, and closes with END.
        if (first or piece.strip().lower() == "end") and sqlite3.complete_statement(code[start : end - 1] + ";"):
            if code[start : end - 1].strip():
                yield query[start : end - 1], code[start : end - 1]
            start = end
    if code[start:].strip():
        yield query[start:], code[start:]


def without_values(text: str) -> str:
    """Each list of plain values as one value, padded so that an error after it keeps its place."""

    def shortened(token: re.Match[str]) -> str:
        word = token[1] or token[2]
        return f"{word}(1)".ljust(len(token[0])) if word else token[0]

    return _LISTS.sub(shortened, text)
