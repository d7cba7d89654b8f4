"""How Kernos reaches the services that its configuration names."""

import os
import re
from ipaddress import ip_address
from typing import TYPE_CHECKING, Annotated
from urllib.parse import SplitResult, urlsplit

from pydantic import AfterValidator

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


ProtectedUrl = Annotated[str, AfterValidator(protected_url)]


def shown(url: str) -> str:
    """A URL without the parts that may hold a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def direct_session() -> "requests.Session":
    """A session that ignores the environment's proxies and .netrc, but trusts its certificate authorities."""
    import requests

    session = requests.Session()
    session.trust_env = False
    session.verify = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE") or True
    return session
