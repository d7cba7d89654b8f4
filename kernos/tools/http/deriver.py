"""`from: url`: the host that an http or https URL goes to, or its path on that host."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Literal

import ada_url
from pydantic import Field

from kernos.api import Reach
from kernos.remit.patterns import HOST_SCOPE, URL_SCOPE
from kernos.remit.spelling import url_path
from kernos.tools.deriver import ArgumentDeriver, Underivable

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_AUTHORITY = re.compile(r"https?://([^/?#]+)([^?#]*)", re.IGNORECASE | re.ASCII)
_HOST = re.compile(r"[a-z0-9_.-]+|\[[0-9a-f:]+\]")
_CANONICAL = re.compile(r"^(https?://)(?:[^/@]*@)?([^/]+)([^#]*)")
_MAX_AUTHORITY = 2048


class UrlDeriver(ArgumentDeriver):
    extent: Literal["host", "path"] = Field("host", alias="as")

    def reach(self, value: str, writes: bool) -> Reach:
        if not value.isprintable() and _CONTROL.search(value):
            raise Underivable("the URL holds a control character, which clients treat in different ways")
        authority = _AUTHORITY.match(value.strip(" "))
        if authority is None or len(authority[1]) > _MAX_AUTHORITY:
            raise Underivable("the URL must start with http:// or https:// and a host")
        if "\\" in authority[1]:
            raise Underivable("the URL has a backslash before its path, so clients would go to different hosts")
        try:
            scheme, host, path = _CANONICAL.findall(ada_url.normalize_url(value))[0]
        except ValueError:
            raise Underivable("the URL's host or port is not valid") from None
        host = _agreed_host(authority[1].rpartition("@")[2], host)
        scopes = (HOST_SCOPE + host if self.extent == "host" else URL_SCOPE + host + _agreed_path(authority[2]),)
        return Reach(scopes, scopes if writes else (), (scheme + host + path,))


def _agreed_path(written: str) -> str:
    """As written, since some clients send `..` on and others resolve it."""
    try:
        return url_path(written)
    except ValueError as error:
        raise Underivable(str(error)) from None


@lru_cache(maxsize=1024)
def _agreed_host(written: str, parsed: str) -> str:
    name, port = _split(parsed)
    if not _HOST.fullmatch(name) or not _clients_agree(_split(written)[0], name):
        raise Underivable("clients read this spelling of a host in different ways; write it in plain ASCII")
    return name + port


def _split(host: str) -> tuple[str, str]:
    """The name without a trailing dot, and `:port` or nothing."""
    name, colon, port = host.rpartition(":")
    if not colon or host.endswith("]"):
        return host.removesuffix("."), ""
    return name.removesuffix("."), colon + port


def _clients_agree(written: str, name: str) -> bool:
    """They do not on percent signs, on octal or short IPv4 addresses, or where IDNA 2003 gives another name."""
    if written.isascii():
        return written.lower() == name or name.startswith("[")
    # A name that IDNA 2003 cannot encode takes the clients that use it nowhere.
    with suppress(UnicodeError):
        return written.encode("idna").decode().lower().removesuffix(".") == name
    return "%" not in written
