"""Kept-alive connections to a Kernos service, and when a request may be sent again."""

import os
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import msgspec

from kernos.connections import TcpPool
from kernos.deadline import about_to_block
from kernos.documents import to_json
from kernos.errors import ConfigError, Refused
from kernos.masking import file_name
from kernos.network import check_url, protected_url, shown
from kernos.tracing import trace_headers

Shape = TypeVar("Shape")

_PAUSES = (0.05, 0.25, None)
_TO_CONNECT, _LARGEST_REPLY = 3.0, 256 * 2**20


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
        parts, self._timeout, self._pool = urlsplit(self._url), timeout, TcpPool(self._url)
        self._prefix, self._host = parts.path, parts.netloc
        self._pool.tls = _trusting(ca_file) if parts.scheme == "https" else None
        self._pool.largest_reply = _LARGEST_REPLY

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
        for pause in _PAUSES:
            request, again = self._request(method, path, make()), True
            try:
                connection = self._pool.sound() or self._pool.open(time.monotonic() + min(_TO_CONNECT, self._timeout))
                again = repeatable
                status, data = self._pool.exchange_on(
                    connection, request, time.monotonic() + (timeout or self._timeout)
                )
            except ssl.SSLCertVerificationError as error:
                cause, again = f"TLS failed ({error.verify_message})", False
            except OSError as error:
                cause = error.strerror or str(error) or "it did not answer in time"
            else:
                if (found := _read(status, data, shape, also)) is not None:
                    return found
                cause, again = f"HTTP {status} came, and no answer of Kernos's", repeatable and status >= 500
            if not again or pause is None:
                break
            time.sleep(pause)
        raise self._unavailable(cause)

    def _request(self, method: str, path: str, sent: Sent) -> bytes:
        """Whoever makes `sent` has checked that each header is one line of ASCII."""
        body = b"" if sent.body is None else sent.body if isinstance(sent.body, bytes) else to_json(sent.body)
        headers = {"host": self._host, "content-type": "application/json", "content-length": len(body)}
        lines = "".join(
            f"{name}: {value}\r\n" for name, value in {**headers, **trace_headers(), **sent.headers}.items()
        )
        return f"{method} {self._prefix}{path} HTTP/1.1\r\n{lines}\r\n".encode() + body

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
