"""One spelling for the hosts in scope patterns, the same as for hosts in URLs. Matching itself is Rego's."""

import re
from functools import lru_cache

import ada_url

HOST_SCOPE = "http:host:"
_HOST_PATTERN = re.compile(r"(\*\.)?(\[[^\]]+\]|[^:*/\\@?#\s]+)((?::[0-9]*)?\*?)")
_PATTERN = re.compile(r"[^:*]+:[^:*]+:(\*\.)?[^*]+\*?|([^:*]+:){0,2}\*")
_PATH = re.compile(r"fs:path:(/(?!\.\.?(/|$))[^/]+)+")


def normalised(pattern: str) -> str:
    return _normalised_host(pattern) if pattern.startswith(HOST_SCOPE) and len(pattern) < 1024 else pattern


@lru_cache(maxsize=1024)
def _normalised_host(pattern: str) -> str:
    if not (match := _HOST_PATTERN.fullmatch(pattern, len(HOST_SCOPE))):
        return pattern
    subdomains, host, rest = match.groups("")
    try:
        host = ada_url.parse_url(f"http://{host}", ("hostname",))["hostname"].removesuffix(".")
    except ValueError:
        return pattern
    return f"{HOST_SCOPE}{subdomains}{host}{rest}"


def checked_pattern(pattern: str) -> str:
    """For patterns that protect something, where one that can never match would protect nothing."""
    pattern = normalised(pattern)
    if not _PATTERN.fullmatch(pattern):
        raise ValueError("expected system:kind:key, with a `*` only at the end, such as sql:table:customers")
    if pattern.startswith("fs:path:") and pattern not in ("fs:path:*", "fs:path:/") and not _PATH.fullmatch(pattern):
        raise ValueError("expected an absolute path without `.`, `..` or a slash at the end, such as fs:path:/data/*")
    return pattern
