"""`from: url`: the host that an http or https URL goes to."""

import re
from contextlib import suppress

import ada_url

from kernos.remit.patterns import HOST_SCOPE
from kernos.tools.deriver import ArgumentDeriver, Reach, Underivable

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_AUTHORITY = re.compile(r"https?://([^/?#]+)", re.IGNORECASE | re.ASCII)
_HOST = re.compile(r"[a-z0-9_.-]+|\[[0-9a-f:]+\]")
_PARTS = ("protocol", "host", "pathname", "search")


class UrlDeriver(ArgumentDeriver):
    def reach(self, value: str, writes: bool) -> Reach:
        if _CONTROL.search(value):
            raise Underivable("the URL holds a control character, which clients treat in different ways")
        authority = _AUTHORITY.match(value.strip(" "))
        if authority is None:
            raise Underivable("the URL must start with http:// or https:// and a host")
        if "\\" in authority[1]:
            raise Underivable("the URL has a backslash before its path, so clients would go to different hosts")
        try:
            url = ada_url.parse_url(value, _PARTS)
        except ValueError:
            raise Underivable("the URL's host or port is not valid") from None

        name, port = _split(url["host"])
        if not _HOST.fullmatch(name) or not _clients_agree(_split(authority[1].rpartition("@")[2])[0], name):
            raise Underivable("clients read this spelling of a host in different ways; write it in plain ASCII")
        scopes = (f"{HOST_SCOPE}{name}{port}",)
        target = f"{url['protocol']}//{name}{port}{url['pathname']}{url['search']}"
        return Reach(scopes, scopes if writes else (), (target,))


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
