"""Keeping web pages away from the service.

A page can reach a loopback service in two ways: by posting to it across sites, or by pointing a name of its own at
127.0.0.1. The first shows in `Origin`, the second in `Host`.
"""

import re
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.types import Scope

from kernos.config.service import ServiceSettings
from kernos.errors import Refused

_HOST = re.compile(rb"(?:(\[[0-9a-f:.]+\]|[0-9.]+|localhost)|([a-z0-9_.-]+?)\.?)(?::[0-9]{1,5})?")


class Origins:
    def __init__(self, settings: ServiceSettings, local: bool) -> None:
        self._url = settings.url
        self._any_name = not local and not settings.hosts
        self._names = {name.encode() for name in (*settings.hosts, urlsplit(settings.url or "").hostname) if name}
        self._known = lru_cache(64)(self._is_known)

    def refusal(self, scope: Scope) -> Refused | None:
        host = origin = None
        for name, value in scope["headers"]:
            if name == b"host":
                host = value
            elif name == b"origin":
                origin = value
        if host is not None and (len(host) > 260 or not self._known(host)):
            return Refused("host_unknown", "the service does not answer to this host name; add it to service.hosts")
        if origin is not None and origin.decode("latin-1") != self._url and origin.partition(b"://")[2] != host:
            return Refused("cross_site", "the service takes no requests from other sites' pages")
        return None

    def _is_known(self, host: bytes) -> bool:
        match = _HOST.fullmatch(host.lower())
        return match is not None and bool(match[1] or self._any_name or match[2] in self._names)

    def base_url(self, request: Request) -> str:
        return self._url or str(request.base_url).rstrip("/")
