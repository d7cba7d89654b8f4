"""How scope patterns are written, and spelt as derivers spell. Matching is Rego's. A check raises `ValueError`."""

import re
from contextlib import suppress
from functools import lru_cache

from kernos.remit.spelling import mail_address, mail_domain, url_path

HOST_SCOPE = "http:host:"
URL_SCOPE = "http:path:"
MAIL_SCOPE = "mail:address:"
COLUMN_SCOPE = "sql:column:"
FAMILIES = ("fs:path", "http:host", "http:path", "shell:command", "sql:table", "sql:function", "sql:column")
"""The kinds of the systems that the built-in derivers own. `mail` is not one: it has folders and labels too."""
_HOST_PATTERN = re.compile(r"(\*\.)?(\[[^\]]+\]|[^:*/\\@?#\s]+)((?::[0-9]*)?\*?)")
_PATTERN = re.compile(r"(http:host:\*\.|mail:address:\*@|[^:*]+:[^:*]+:)[^*]+\*?|([^:*]+:){0,2}[^:*]*\*")
_PATH = re.compile(r"fs:path:(\*|(?=/)(/(?!\.\.?(/|\*?$))[^/]+)*/?)")
_SEVERAL = re.compile(r"[\s,;][A-Za-z][\w-]*:([\w-]+:|\*)")
_SEVERAL_AFTER_URL = re.compile(r"\s[\w-]+:|[,;](?:(?:http|mail|sql|fs|shell):[a-z]+:|[\w-]+:[^/]*\*)")
_NO_SQL_NAME = re.compile(r"[,;`']|[.:]\.|\.$|\.\s|\s[.*]")
_SQL_NAME = r'(?:(?:"[^"]*")++|[^".*]++)'
_COLUMN = re.compile(rf'{COLUMN_SCOPE}((?:{_SQL_NAME}\.)?{_SQL_NAME})\.(?:((?:"[^"]*")++)|([^".*]+\*?|\*))')


def normalised(pattern: str) -> str:
    if pattern.startswith(HOST_SCOPE) and len(pattern) < 1024:
        return _host(pattern) or pattern
    if pattern.startswith(MAIL_SCOPE):
        with suppress(ValueError):
            return _mailbox(pattern)
        return pattern.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")
    if pattern.startswith(URL_SCOPE) and pattern != f"{URL_SCOPE}*":
        with suppress(ValueError):
            return _url(pattern)
        # The core of an earlier bundle takes this for a plain prefix, which must not split a name either.
        return re.sub(r"(?<!/)\*\Z", "/*", pattern)
    return pattern


def _mailbox(pattern: str) -> str:
    key = pattern.removeprefix(MAIL_SCOPE)
    return MAIL_SCOPE + (f"*@{mail_domain(key[2:])}" if key.startswith("*@") else mail_address(key))


def _url(pattern: str) -> str:
    written, slash, path = pattern.removeprefix(URL_SCOPE).removesuffix("*").partition("/")
    host = _host(HOST_SCOPE + written) if len(written) < 1024 and not re.search(r"[*,;]|:$", written) else None
    if not host or not slash or re.search(r"[*?#]", path):
        raise ValueError("expected one host and a path, without a scheme or query, such as api.example/repos/*")
    start = URL_SCOPE + host.removeprefix(HOST_SCOPE) + url_path(f"/{path}")
    return f"{start.removesuffix('/')}/*" if pattern.endswith("*") else start


@lru_cache(maxsize=1024)
def _host(pattern: str) -> str | None:
    # Not at the top, since a client has no need of it.
    import ada_url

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
    # A URL's path may hold `,a:b:`. Where a pattern follows it, that one has a system of Kernos's or a `*`.
    if (_SEVERAL_AFTER_URL if pattern.startswith(URL_SCOPE) else _SEVERAL).search(pattern.strip()):
        raise ValueError(
            "this is several patterns in one; give each an entry of its own, with commas between in a list"
        )
    ends = "".join(part[:1] + part[-1:] for part in pattern.split(":", 2))
    if " " in ends or not ends.isprintable() or re.search(r"[\x00-\x1f\x7f]", pattern):
        raise ValueError("it has a stray space or an invisible character; remove that")


def check_shape(pattern: str) -> None:
    if pattern.startswith(MAIL_SCOPE) and "*" in pattern[:-1]:
        check_mailbox(pattern)
    if not _PATTERN.fullmatch(pattern):
        raise ValueError("expected system:kind:key, with a `*` only at the end, such as sql:table:customers")


def check_key(pattern: str) -> None:
    """Whether a built-in deriver can give a scope that the pattern covers."""
    if pattern.startswith("fs:path:") and not _PATH.fullmatch(pattern):
        raise ValueError("expected an absolute path without `.` or `..`, such as fs:path:/data/*")
    if pattern.startswith(HOST_SCOPE) and pattern != f"{HOST_SCOPE}*" and not _is_host(pattern):
        raise ValueError("expected a host without a scheme or path, such as api.example:8443 or *.example.com")
    if pattern.startswith(URL_SCOPE) and pattern != f"{URL_SCOPE}*":
        _url(pattern)
    if pattern.startswith("sql:") and '"' not in pattern and _NO_SQL_NAME.search(pattern):
        raise ValueError("expected one name, such as sql:table:customers or sql:table:hr.*")
    if pattern.startswith(COLUMN_SCOPE):
        table_and_column(pattern)


def check_mailbox(pattern: str) -> None:
    """A prefix such as `bob@corp.example*` would cover other people's domains."""
    if pattern.startswith(MAIL_SCOPE) and pattern != f"{MAIL_SCOPE}*":
        try:
            _mailbox(pattern)
        except ValueError:
            raise ValueError("expected one address or one domain, as bob@corp.example or *@corp.example") from None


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
