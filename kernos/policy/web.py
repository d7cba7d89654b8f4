"""TLS and `requests` set up the one way in which Kernos reaches a team's OPA or bundle server."""

import ssl
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from kernos.errors import ConfigError
from kernos.network import direct_session
from kernos.policy.settings import Access


def tls_context(access: Access) -> ssl.SSLContext:
    """Trust `ca_file` alone if there is one, and otherwise the system's authorities."""
    try:
        context = ssl.create_default_context(cafile=access.ca_file)
        if access.cert_file:
            # With no password given, OpenSSL would ask for one at the terminal.
            context.load_cert_chain(access.cert_file, access.key_file, password="")
    except OSError as error:
        files = ", ".join(map(str, access.tls_files()))
        raise ConfigError(f"cannot use {files} for TLS ({error.strerror}); give unencrypted PEM files") from None
    return context


class _Adapter(HTTPAdapter):
    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context
        super().__init__()

    def init_poolmanager(self, *args: Any, **kwargs: Any) -> None:
        super().init_poolmanager(*args, **kwargs, ssl_context=self._context)

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """The context verifies. `requests` would add its own authorities to it here."""


def open_session(url: str, access: Access) -> requests.Session:
    """A session that trusts the same authorities as a decision's connection does."""
    session = direct_session()
    session.verify = True
    session.headers.update(access.headers())
    if url.lower().startswith("https:"):
        session.mount("https://", _Adapter(tls_context(access)))
    return session


def cause_of(error: BaseException) -> str:
    """The innermost error's words. Those of `requests` quote the URL, whose query may be a credential."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, OSError) and not isinstance(error, requests.RequestException):
        return error.strerror or str(error)
    return type(error).__name__
