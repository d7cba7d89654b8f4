"""Kept-alive connections to a Kernos service, and when a request may be sent again."""

import os
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import msgspec
import urllib3
from urllib3.exceptions import ConnectTimeoutError, HTTPError, SSLError

from kernos.deadline import about_to_block
from kernos.documents import to_json
from kernos.errors import ConfigError, Refused
from kernos.forks import watch_forks
from kernos.masking import file_name
from kernos.network import check_url, protected_url, shown
from kernos.tracing import trace_headers

Shape = TypeVar("Shape")

_PAUSES = (0.05, 0.25, None)
_CONNECTIONS, _TO_CONNECT = 32, 3.0


class Sent(NamedTuple):
    body: object = None
    """JSON as bytes, or a value to write as JSON."""
    headers: Mapping[str, str] = {}


class _Refusal(msgspec.Struct):
    reason: str
    detail: str
    field: str | None = None


class Link:
    def __init__(self, url: str, ca_file: str | os.PathLike[str] | None, timeout: float) -> None:
        try:
            self._url = protected_url(check_url(url.strip())).rstrip("/")
            if "?" in url or "#" in url:
                raise ValueError("expected a base URL, without a query or fragment")
        except ValueError as error:
            raise ConfigError(f"the service's URL: {error}") from None
        self._prefix, self._timeout = urlsplit(self._url).path, timeout
        self._tls = {"ssl_context": _trusting(ca_file)} if urlsplit(self._url).scheme == "https" else {}
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._pool = urllib3.connection_from_url(self._url, maxsize=_CONNECTIONS, **self._tls)

    def close(self) -> None:
        self._pool.close()

    def ask(
        self,
        method: str,
        path: str,
        make: Callable[[], Sent],
        shape: type[Shape],
        *,
        repeatable: bool,
        also: tuple[int, ...] = (),
        timeout: float | None = None,
    ) -> Shape:
        """The reply, or `Refused`. `make` is called for each try, since a proof is good once.

        A request that may have arrived is sent again only if it is `repeatable`. `also` are the further statuses that
        may come with a reply of this shape.
        """
        about_to_block()
        patience = urllib3.Timeout(connect=min(_TO_CONNECT, self._timeout), read=timeout or self._timeout)
        for pause in _PAUSES:
            body, headers = make()
            try:
                reply = self._pool.urlopen(
                    method,
                    self._prefix + path,
                    body if body is None or isinstance(body, bytes) else to_json(body),
                    {"content-type": "application/json", **trace_headers(), **headers},
                    retries=False,
                    timeout=patience,
                )
            except SSLError as error:
                # A service that restarts breaks a TLS connection in this way too.
                untrusted = getattr(error.args[0], "verify_message", None)
                cause, again = f"TLS failed ({untrusted or 'no handshake, or cut off'})", repeatable and not untrusted
            except ConnectTimeoutError:
                cause, again = "it takes no connection", True
            except HTTPError as error:
                cause, again = f"its answer did not come ({type(error).__name__})", repeatable
            else:
                if (found := _read(reply.status, reply.data, shape, also)) is not None:
                    return found
                cause, again = (
                    f"HTTP {reply.status} came, and no answer of Kernos's",
                    repeatable and reply.status >= 500,
                )
            if not again or pause is None:
                break
            time.sleep(pause)
        raise self._unavailable(cause)

    def _unavailable(self, cause: str) -> Refused:
        return Refused("service_unavailable", f"the Kernos service at {shown(self._url)} cannot be asked: {cause}")


def _read(status: int, data: bytes, shape: type[Shape], also: tuple[int, ...]) -> Shape | None:
    if status in (200, 201, *also):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(data, type=shape)
    if status >= 400:
        with suppress(msgspec.DecodeError):
            refusal = msgspec.json.decode(data, type=_Refusal)
            raise Refused(refusal.reason, refusal.detail, refusal.field)
    return None


def _trusting(ca_file: str | os.PathLike[str] | None) -> Any:
    try:
        return ssl.create_default_context(cafile=ca_file and file_name(os.fspath(ca_file)))
    except (OSError, ValueError) as error:
        raise ConfigError(f"ca_file: no certificate can be read from it: {getattr(error, 'strerror', error)}") from None
