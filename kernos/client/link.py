"""Kept-alive connections to a Kernos service, and when a request may be sent again."""

import os
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple, TypeVar
from urllib.parse import quote, urlsplit

import msgspec

from kernos.connections import TcpPool
from kernos.deadline import about_to_block
from kernos.documents import to_json
from kernos.errors import ConfigError, Refused
from kernos.masking import file_name
from kernos.network import base_url, protected_url, shown
from kernos.settings import seconds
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
            self._url = protected_url(base_url(str(url).strip()))
        except ValueError as error:
            raise ConfigError(f"the service's URL: {error}") from None
        try:
            self._timeout = seconds(timeout)
        except ValueError as error:
            raise ConfigError(f"timeout: {error}") from None
        parts, self._pool = urlsplit(self._url), TcpPool(self._url)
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
        """Whoever makes `sent` has put each header through `header_text`."""
        try:
            body = b"" if sent.body is None else sent.body if isinstance(sent.body, bytes) else to_json(sent.body)
        except (TypeError, ValueError):
            raise Refused("request_invalid", "the request holds a value that is not JSON or not Unicode") from None
        headers = {"host": self._host, "content-type": "application/json", "content-length": len(body)}
        lines = "".join(
            f"{name}: {value}\r\n" for name, value in {**headers, **trace_headers(), **sent.headers}.items()
        )
        return f"{method} {self._prefix}{path} HTTP/1.1\r\n{lines}\r\n".encode() + body

    def _unavailable(self, cause: str) -> Refused:
        return Refused("service_unavailable", f"the Kernos service at {shown(self._url)} cannot be asked: {cause}")


def header_text(text: object, what: str) -> str:
    if not (isinstance(text, str) and (text := text.strip()).isascii() and text.isprintable()):
        raise Refused("request_invalid", f"{what} must be one line of ASCII text")
    return text


def segment(name: object) -> str:
    """As one name of a URL's path."""
    return quote(str(name), safe="", errors="replace")


def _read(status: int, data: bytes, shape: type[Shape], also: tuple[int, ...]) -> Shape | None:
    if status in (200, 201, *also):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(data, type=shape)
    if status >= 400:
        with suppress(msgspec.DecodeError):
            refusal = msgspec.json.decode(data, type=_Refusal)
            raise Refused(refusal.reason, refusal.detail, refusal.field)
    return None


def _trusting(ca_file: str | os.PathLike[str] | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file and file_name(os.fspath(ca_file)))
    except (OSError, ValueError) as error:
        raise ConfigError(f"ca_file: no certificate can be read from it: {getattr(error, 'strerror', error)}") from None
