"""A redirect is a call of its own, under the same remit."""

import string
from typing import Any
from urllib.parse import quote

import ada_url
import msgspec

from kernos.api import Request
from kernos.documents import digest
from kernos.tools.http.settings import HttpRun

_HARMLESS_HEADERS = ("accept", "accept-language", "content-type", "range", "user-agent")


def next_request(request: Request, run: HttpRun, response: Any) -> Request | None:
    """None unless the response asks for the same method at another URL."""
    statuses = (307, 308) if run.writes else (301, 302, 303, 307, 308)
    if not isinstance(response, dict) or response.get("status") not in statuses:
        return None
    try:
        # Headers are read as Latin-1, and servers send UTF-8 here.
        location = quote(response["headers"]["location"], safe=string.punctuation + " \t", encoding="latin-1")
        url = ada_url.URL(ada_url.join_url(response["url"], location))
        same_origin = url.origin == ada_url.URL(response["url"]).origin
    except (KeyError, TypeError, ValueError):
        return None
    args = {**request.args, "url": url.href}
    if not same_origin and "headers" in args:
        args["headers"] = {name: value for name, value in args["headers"].items() if name.lower() in _HARMLESS_HEADERS}
    key = request.idempotency_key and f"redirect:{digest(request.idempotency_key.encode())}"
    return msgspec.structs.replace(request, args=args, idempotency_key=key)
