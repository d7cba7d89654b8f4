"""How Kernos reaches the services that its configuration names."""

import os
import re
from base64 import b64encode
from contextlib import suppress
from ipaddress import ip_address
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import SplitResult, unquote, urlsplit

from pydantic import AfterValidator, SecretStr, StrictBool, field_validator, model_validator

from kernos.errors import ConfigError
from kernos.masking import file_name
from kernos.settings import Settings

if TYPE_CHECKING:
    import requests


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _split(url: str) -> SplitResult:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "\\" in parts.netloc:
        raise ValueError("expected an http:// or https:// URL")
    if parts.port == 0:
        raise ValueError("expected a port from 1 to 65535")
    return parts


def protected_url(url: str) -> str:
    """Accept a URL only if nobody on the way can read or change the exchange."""
    parts = _split(url)
    if parts.scheme == "http" and not is_loopback(parts.hostname or ""):
        raise ValueError("plain http is for this machine only; use https")
    return url


def check_url(url: str) -> str:
    """Accept a URL only if it is safe to show and to put in a request line."""
    if "@" in _split(url).netloc:
        raise ValueError("a URL may not hold a user or password; use `token`")
    if not re.fullmatch(r"[!-\[\]-~]+", url):
        raise ValueError("expected a URL in ASCII, without spaces")
    return url


def base_url(url: str) -> str:
    """`check_url`, for one that paths are added to."""
    if "?" in url or "#" in url:
        raise ValueError("expected a base URL, without a query or fragment")
    return check_url(url).rstrip("/")


ProtectedUrl = Annotated[str, AfterValidator(protected_url)]


def shown(url: str) -> str:
    """A URL without the parts that may hold a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _domain(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9_.-]+|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*", plain := name.lower().strip("*.[]")):
        raise ValueError("expected a host name or an address, without a scheme or port")
    return plain


class Proxy(Settings):
    """The way out for HTTP tools, keys and the webhook."""

    url: SecretStr
    direct: tuple[Annotated[str, AfterValidator(_domain)], ...] = ()
    """Hosts that are reached without it, each with its subdomains."""
    resolves: StrictBool = False
    """HTTP tools give it names and not checked addresses, so it must keep them from private ones itself."""

    @model_validator(mode="before")
    @classmethod
    def _may_be_a_url(cls, proxy: Any) -> Any:
        return {"url": proxy} if isinstance(proxy, str) else proxy

    @field_validator("url")
    @classmethod
    def _names_a_server(cls, url: SecretStr) -> SecretStr:
        text = url.get_secret_value().strip()
        # urlsplit's own errors quote what they cannot read, which may be a part of the password.
        with suppress(ValueError):
            if re.fullmatch(r"(?i:http)://(?:[^/?#@\s]*@)?[^/?#@\s]+/?", text) and _split(text):
                return SecretStr(text)
        raise ValueError("expected http://host:port, or http://user:password@host:port with those percent-encoded")

    @property
    def address(self) -> tuple[str, int]:
        parts = urlsplit(self.url.get_secret_value())
        return parts.hostname or "", parts.port or 80

    def headers(self) -> dict[str, str]:
        parts = urlsplit(self.url.get_secret_value())
        login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
        return {"Proxy-Authorization": f"Basic {b64encode(login.encode()).decode()}"} if parts.username else {}

    def serves(self, host: str) -> bool:
        """To a proxy on another machine, loopback would mean that machine."""
        if is_loopback(host) and not is_loopback(self.address[0]):
            return False
        return not f".{host.rstrip('.')}".endswith(tuple(f".{name}" for name in self.direct))


def authorities() -> str | None:
    """The file of certificate authorities that the environment names, if it does."""
    return os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE")


def direct_session() -> "requests.Session":
    """A session that ignores the environment's proxies and .netrc, but trusts its certificate authorities."""
    import requests

    session = requests.Session()
    session.trust_env = False
    session.verify = authorities() or True
    return session


def session_to(url: str, proxy: Proxy | None) -> "requests.Session":
    """For a request to this URL, with no redirect followed."""
    session, parts = direct_session(), urlsplit(url)
    if proxy and proxy.serves(parts.hostname or ""):
        session.proxies = {parts.scheme: proxy.url.get_secret_value()}
    if parts.scheme == "https" and isinstance(session.verify, str):
        try:
            file_name(session.verify)
        except ValueError as error:
            raise ConfigError(f"REQUESTS_CA_BUNDLE or SSL_CERT_FILE: {error}") from None
    return session
