"""Sparing Rego the patterns of a long remit that have nothing to do with a call.

This is an index, not a second definition of "covers": Rego still judges each pattern that is picked, and leaving one
out could only turn an allow into a deny.
"""

import re
from collections.abc import Iterable, Sequence

WORTHWHILE = 16
"""Up to this many patterns are sent as they are."""

_SUBDOMAINS = "http:host:*."


class Candidates:
    def __init__(self, patterns: Sequence[str]) -> None:
        self._by_start: dict[str, list[str]] = {}
        self._by_domain: dict[str, list[str]] = {}
        for pattern in patterns:
            if pattern.startswith(_SUBDOMAINS):
                self._by_domain.setdefault(_host(pattern[len(_SUBDOMAINS) :]), []).append(pattern)
            else:
                self._by_start.setdefault(pattern.rstrip("*/:"), []).append(pattern)
        self._lengths = sorted(set(map(len, self._by_start)))

    def for_scopes(self, scopes: Iterable[str]) -> list[str]:
        found: list[str] = []
        for scope in scopes:
            for length in self._lengths:
                found += self._by_start.get(scope[:length], ())
            domain = scope
            while self._by_domain and (domain := domain.partition(".")[2]):
                found += self._by_domain.get(_host(domain), ())
        return list(dict.fromkeys(found))


def _host(text: str) -> str:
    return re.split("[:*]", text, maxsplit=1)[0]
