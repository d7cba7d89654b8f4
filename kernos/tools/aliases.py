"""The other names under which a call reaches a data class's mailboxes, URLs and resources.

As for tables, a class's patterns are given to Rego once more as this call would spell them. That takes only
equality and prefixes, so a bundle whose core knows neither domains nor the paths of a host judges the same.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from urllib.parse import unquote

from kernos.remit.patterns import HOST_SCOPE, MAIL_SCOPE, URL_SCOPE
from kernos.remit.spelling import readings

_WEB = (HOST_SCOPE, URL_SCOPE)
_LITERAL = ("fs:", "sql:", "shell:")
"""In these, `%41` is no way to write `A`."""


def with_aliases(scopes: Sequence[str], classes: dict[str, list[str]]) -> dict[str, list[str]]:
    if not (named := [scope for scope in scopes if not scope.startswith(_LITERAL)]):
        return classes
    systems, found = tuple({scope[: scope.find(":") + 1] for scope in named}), dict(classes)
    for name, patterns in classes.items():
        if near := [pattern for pattern in patterns if pattern.startswith(systems)]:
            found[name] = list(dict.fromkeys([*patterns, *_aliases(named, near)]))
    return found


def _aliases(scopes: Sequence[str], patterns: Sequence[str]) -> Iterator[str]:
    for scope in scopes:
        respelt = _as_mailbox if scope.startswith(MAIL_SCOPE) else _as_url if scope.startswith(_WEB) else _as_uri
        system = scope[: scope.find(":") + 1]
        found = [alias for pattern in patterns if pattern.startswith(system) for alias in respelt(pattern, scope)]
        yield from found
        # One is enough, and Rego compares each pattern with each scope.
        if scope in found:
            return


def _as_uri(pattern: str, scope: str) -> Iterator[str]:
    """To a server that decodes them, `caf%C3%A9` is `café` and `a%2Fb` is `a/b`."""
    if "%" in scope or "%" in pattern:
        wanted, actual = unquote(pattern.removesuffix("*")), unquote(scope)
        if actual in (wanted, wanted.rstrip("/")) or (pattern.endswith("*") and actual.startswith(wanted)):
            yield scope


def _as_mailbox(pattern: str, scope: str) -> Iterator[str]:
    """Most servers deliver `bob+news@` to `bob@`."""
    (wanted, _, domain), (mailbox, _, actual) = pattern.rpartition("@"), scope.rpartition("@")
    if domain == actual and wanted in (f"{MAIL_SCOPE}*", mailbox.partition("+")[0]):
        yield f"{mailbox}@{domain}"


def _as_url(pattern: str, scope: str) -> Iterator[str]:
    host, slash, path = scope[len(URL_SCOPE) :].partition("/")
    wanted, _, start = pattern[len(URL_SCOPE) :].partition("/")
    if pattern.endswith("*") and any(kind.startswith(pattern[:-1]) for kind in _WEB):
        yield "http:*"
    elif pattern.startswith(HOST_SCOPE) and scope.startswith(URL_SCOPE):
        name = wanted.removesuffix("*").removesuffix(":")
        if name.startswith("*."):
            name = host.rpartition(name[1:])[0] + name[1:]
        yield f"{URL_SCOPE}{name}/*"
        if wanted.endswith("*"):
            yield f"{URL_SCOPE}{name}:{host.rpartition(':')[2]}/*"
    # A call that is known only by its host could go to any path.
    elif pattern.startswith(URL_SCOPE) and wanted == host and (not slash or _may_be(path, start)):
        yield scope


def _may_be(path: str, pattern: str) -> bool:
    with suppress(ValueError):
        wanted = _names(pattern.removesuffix("*"))
        depth = len(wanted) if pattern.endswith("*") else None
        return any(_names(reading)[:depth] == wanted for reading in readings(path))
    return True


def _names(path: str) -> list[str]:
    """As the most lenient server reads them: `/Admin;x//users.` and `/admin%2Fusers` are `/admin/users`."""
    decoded = readings(re.sub(r";[^/]*", "", path))[-1].casefold()
    return [name for each in re.split(r"[/\\]", re.split("[?#]", decoded)[0]) if (name := each.rstrip(". "))]
