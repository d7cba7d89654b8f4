"""`run: http.get`, `http.post`, `http.put`, `http.patch` and `http.delete`."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network
from typing import Annotated, Any, ClassVar
from urllib.parse import unquote

from pydantic import AfterValidator, Field, SecretStr, field_validator

from kernos.api import Reach
from kernos.errors import Refused
from kernos.network import is_loopback
from kernos.remit.claims import Claims
from kernos.remit.patterns import HOST_SCOPE
from kernos.settings import KeyFile
from kernos.tools.deriver import Deriver, Underivable
from kernos.tools.http.deriver import UrlDeriver
from kernos.tools.run import TEXT, Run, only

_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_VALUE = re.compile(r"([!-~]([\t -~]*[!-~])?)?")
_USER = re.compile(r" *https?://[^/?#]*@", re.IGNORECASE)
# These frame the message, or ask whoever receives it for another host, path or method than the one decided.
_RESERVED = re.compile(
    r"host|connection|keep-alive|te|trailer|transfer-encoding|upgrade|expect|content-length|accept-encoding|forwarded"
    r"|http2-settings|proxy-.*|x-forwarded-.*|x-original-.*|x-rewrite-url|x-host|x-http-.*|.*method.*override|x-method"
)


def header_fault(name: str, value: str) -> str | None:
    if not _NAME.fullmatch(name) or not _VALUE.fullmatch(value):
        return "a header's name or value holds a character that HTTP does not allow there"
    # CGI and its heirs take `_` for `-`.
    return f"the header {name} cannot be set" if _RESERVED.fullmatch(name.lower().replace("_", "-")) else None


def _origin(text: str) -> str:
    """`api.example` or `http://intranet:8080`, with the host spelt as in a scope."""
    scheme, _, host = text.rstrip("/").rpartition("://")
    try:
        if re.search(r"[/@?#]", host):
            raise Underivable("")
        (scope,) = UrlDeriver(arg="url").reach(f"{scheme or 'https'}://{host}", False).scopes
    except Underivable:
        raise ValueError("expected one host, such as api.example.com or api.example.com:8443") from None
    return ("http://" if scheme.lower() == "http" else "") + scope.removeprefix(HOST_SCOPE)


Origin = Annotated[str, AfterValidator(_origin)]


class Networked(Run):
    allow_private: dict[Origin, tuple[IPv4Network | IPv6Network, ...]] = Field(default_factory=dict)
    """For each host, the private addresses that it may resolve to."""

    @field_validator("allow_private", mode="before")
    @classmethod
    def _one_or_many(cls, hosts: Any) -> Any:
        if not isinstance(hosts, dict):
            raise ValueError("expected hosts with their addresses, such as {wiki.internal: [10.0.0.0/8]}")
        return {host: [networks] if isinstance(networks, str) else networks for host, networks in hosts.items()}

    def private_networks(self, host: str, name: str) -> Iterable[IPv4Network | IPv6Network]:
        keys = (host, name, f"http://{host}", f"http://{name}")
        return [network for key in keys for network in self.allow_private.get(key, ())]


class HttpRun(Networked):
    executor = "kernos.tools.http.executor:send"
    labels = ("untrusted", "outbound")
    method: ClassVar[str] = "GET"

    headers: dict[Origin, dict[str, SecretStr]] = Field(default_factory=dict)
    """Credentials, by the host that they are sent to."""
    ca_bundle: KeyFile | None = None
    max_redirects: int = Field(5, ge=0, le=20)

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, hosts: dict[str, dict[str, SecretStr]]) -> dict[str, dict[str, SecretStr]]:
        for headers in hosts.values():
            for name, value in headers.items():
                if fault := header_fault(name, value.get_secret_value()):
                    raise ValueError(fault)
        return hosts

    def credentials(self, scheme: str, host: str, name: str) -> dict[str, str]:
        """They cross a network unencrypted only to a host that is written with `http://`."""
        stated = self.headers.get(f"{scheme}://{host}")
        if stated is None and (scheme == "https" or is_loopback(name)):
            stated = self.headers.get(host)
        return {header: value.get_secret_value() for header, value in (stated or {}).items()}

    def deriver(self) -> dict[str, Any]:
        return {"from": "url", "arg": "url"}

    def fits(self, deriver: Deriver) -> bool:
        return type(deriver) is UrlDeriver and deriver.arg == "url"

    def arguments(self) -> dict[str, Any]:
        return only(url=TEXT, headers={"type": "object", "additionalProperties": TEXT, "maxProperties": 100})

    def reach(self, derived: Reach, args: dict[str, Any], deriver: Deriver, remit: Claims) -> Reach:
        if _USER.match(args.get("url", "")):
            raise Refused("args_invalid", "the URL holds a user name; credentials belong in the tool's `headers`")
        if any(unquote(name).lower() == "_method" for name in _field_names(derived.targets[0], args)):
            raise Refused("args_invalid", "`_method` in the URL or the body asks the server for another method")
        for name, value in args.get("headers", {}).items():
            if fault := header_fault(name, value):
                raise Refused("args_invalid", fault)
        if "body" in args and "json" in args:
            raise Refused("args_invalid", "give `body` or `json`, not both")
        return derived


def _field_names(url: str, args: dict[str, Any]) -> list[str]:
    """Those of the query, and of a body that web frameworks read as a form."""
    names, body = re.findall(r"[?&;]([^?&;=]*)=", url), args.get("body", "")
    kind = " ".join(value for name, value in args.get("headers", {}).items() if name.lower() == "content-type").lower()
    if "urlencoded" in kind:
        names += re.findall(r"[&;]([^&;=]*)=", f"&{body}")
    if "multipart" in kind:
        names += re.findall(r'(?i)\bname="?([^";\s]*)', body)
    if "json" in kind:
        with suppress(ValueError, RecursionError):
            args = {"json": json.loads(body), **args}
    return [*names, *(args["json"] if isinstance(args.get("json"), dict) else ())]


class PostRun(HttpRun):
    method = "POST"
    writes = True

    def arguments(self) -> dict[str, Any]:
        return only(**super().arguments()["properties"], body=TEXT, json={})


class PutRun(PostRun):
    method = "PUT"


class PatchRun(PostRun):
    method = "PATCH"


class DeleteRun(PostRun):
    method = "DELETE"
