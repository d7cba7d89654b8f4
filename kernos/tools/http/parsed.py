"""A URL as a policy reads it, so that no rule has to take one apart."""

import re
import string
from urllib.parse import parse_qs, urlsplit

from kernos.policy.input import HttpFact

_UNRESERVED = frozenset(f"{string.ascii_letters}{string.digits}-._~")


def http_fact(url: str, method: str | None) -> HttpFact:
    """`url` is canonical. Servers read `/%61dmin` and `//admin` as `/admin`, and so does this."""
    parts = urlsplit(url)
    path = re.sub(r"%([0-9a-fA-F]{2})", _plainly, re.sub("//+", "/", parts.path))
    query = parse_qs(parts.query, keep_blank_values=True)
    return {"method": method or "UNKNOWN", "host": parts.netloc, "path": path, "query": query}


def _plainly(escape: re.Match[str]) -> str:
    return letter if (letter := chr(int(escape[1], 16))) in _UNRESERVED else escape[0].upper()
