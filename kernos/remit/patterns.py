"""How scope patterns are written, with hosts spelt as in URLs. Matching is Rego's. A check raises `ValueError`."""

import re
from functools import lru_cache

import ada_url

HOST_SCOPE = "http:host:"
COLUMN_SCOPE = "sql:column:"
FAMILIES = ("fs:path", "http:host", "shell:command", "sql:table", "sql:function", "sql:column")
"""The systems and kinds of the built-in derivers."""
_HOST_PATTERN = re.compile(r"(\*\.)?(\[[^\]]+\]|[^:*/\\@?#\s]+)((?::[0-9]*)?\*?)")
_PATTERN = re.compile(r"(http:host:\*\.|[^:*]+:[^:*]+:)[^*]+\*?|([^:*]+:){0,2}[^:*]*\*")
_PATH = re.compile(r"fs:path:(\*|(?=/)(/(?!\.\.?(/|\*?$))[^/]+)*/?)")
_SEVERAL = re.compile(r"[\s,;][A-Za-z][\w-]*:([\w-]+:|\*)")
_NO_SQL_NAME = re.compile(r"[,;`']|[.:]\.|\.$|\.\s|\s[.*]")
_SQL_NAME = r'(?:(?:"[^"]*")++|[^".*]++)'
_COLUMN = re.compile(rf'{COLUMN_SCOPE}((?:{_SQL_NAME}\.)?{_SQL_NAME})\.(?:((?:"[^"]*")++)|([^".*]+\*?|\*))')


def normalised(pattern: str) -> str:
    return (_host(pattern) or pattern) if pattern.startswith(HOST_SCOPE) and len(pattern) < 1024 else pattern


@lru_cache(maxsize=1024)
def _host(pattern: str) -> str | None:
    if not (match := _HOST_PATTERN.fullmatch(pattern, len(HOST_SCOPE))):
        return None
    subdomains, host, rest = match.groups("")
    try:
        host = ada_url.parse_url(f"http://{host}", ("hostname",))["hostname"].removesuffix(".")
    except ValueError:
        return None
    return f"{HOST_SCOPE}{subdomains}{host}{rest}"


def check_spacing(pattern: str) -> None:
    """A key may hold spaces and commas, as a folder's name can, but not at its ends or before another pattern."""
    if _SEVERAL.search(pattern.strip()):
        raise ValueError(
            "this is several patterns in one; give each an entry of its own, with commas between in a list"
        )
    ends = "".join(part[:1] + part[-1:] for part in pattern.split(":", 2))
    if " " in ends or not ends.isprintable() or re.search(r"[\x00-\x1f\x7f]", pattern):
        raise ValueError("it has a stray space or an invisible character; remove that")


def check_shape(pattern: str) -> None:
    if not _PATTERN.fullmatch(pattern):
        raise ValueError("expected system:kind:key, with a `*` only at the end, such as sql:table:customers")


def check_key(pattern: str) -> None:
    """Whether a built-in deriver can give a scope that the pattern covers."""
    if pattern.startswith("fs:path:") and not _PATH.fullmatch(pattern):
        raise ValueError("expected an absolute path without `.` or `..`, such as fs:path:/data/*")
    if pattern.startswith(HOST_SCOPE) and pattern != f"{HOST_SCOPE}*" and not _is_host(pattern):
        raise ValueError("expected a host without a scheme or path, such as api.example:8443 or *.example.com")
    if pattern.startswith("sql:") and '"' not in pattern and _NO_SQL_NAME.search(pattern):
        raise ValueError("expected one name, such as sql:table:customers or sql:table:hr.*")
    if pattern.startswith(COLUMN_SCOPE):
        table_and_column(pattern)


def table_and_column(pattern: str) -> tuple[str, str]:
    """The table as in its scope, and the column without quotes."""
    if not (found := _COLUMN.fullmatch(pattern)):
        raise ValueError("expected a table and its column, such as sql:column:customers.email")
    return found[1], found[3] or found[2][1:-1].replace('""', '"')


def _is_host(pattern: str) -> bool:
    """A `*` after a name stands for the port alone, so `10.0.*` and `api.*` cover nothing that was meant."""
    return bool(_host(pattern)) and not re.search(r"[,;]|\.\*$", pattern)


def checked_pattern(pattern: str) -> str:
    """For patterns that protect something, where one that can never match would protect nothing."""
    check_spacing(pattern)
    check_shape(pattern)
    check_key(pattern)
    if pattern.startswith("fs:path:") and pattern.endswith("/") and pattern != "fs:path:/":
        raise ValueError("expected an absolute path without a slash at the end, such as fs:path:/data/*")
    return normalised(pattern)
