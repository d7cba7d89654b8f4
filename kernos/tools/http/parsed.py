"""A URL as a policy reads it, so that no rule has to take one apart."""

import re
from urllib.parse import parse_qs, urlsplit

from kernos.policy.input import HttpFact
from kernos.remit.spelling import plainly


def http_fact(url: str, method: str | None) -> HttpFact:
    """`url` is canonical. Servers read `/%61dmin` and `//admin` as `/admin`, and so does this."""
    parts = urlsplit(url)
    path = plainly(re.sub("//+", "/", parts.path))
    query = parse_qs(parts.query, keep_blank_values=True)
    return {"method": method or "UNKNOWN", "host": parts.netloc, "path": path, "query": query}
