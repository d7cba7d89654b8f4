"""What `kernos serve` and `kernos mcp --listen` share: the socket, TLS and the bearer token."""

import socket
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any

from starlette.datastructures import Headers

from kernos.config.service import Address
from kernos.errors import ConfigError


def bind(listen: Address) -> tuple[socket.socket, Address]:
    """Without SO_REUSEPORT, so that no other process can take a share of the requests and their credentials."""
    try:
        family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
        listener = socket.create_server(listen, family=family, backlog=2048)
    except OSError as error:
        why = str(error.strerror).partition(" (")[0]
        raise ConfigError(f"cannot listen on {listen}: {why}; choose another address with --listen") from None
    return listener, Address(listen.host, listener.getsockname()[1])


def check_certificate(setting: str, cert: Path, key: Path) -> None:
    """Left to the server, an encrypted key would make it ask for a password."""
    try:
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH).load_cert_chain(cert, key, lambda: b"")
    except OSError as error:
        why = "expected a certificate and its unencrypted key, in PEM form" if isinstance(error, ssl.SSLError) else None
        raise ConfigError(f"{setting}: {cert} and {key}: {why or error.strerror}") from None


def release_if_idle(connection: Any) -> None:
    """For a server that stops. Closing TLS waits for the client's reply, and an idle one in a pool sends none."""
    transport, cycle = connection.transport, connection.cycle
    if connection.scheme != "https" or transport.is_closing() or (cycle and not cycle.response_complete):
        return
    # Unlike aborting, this lets the end of the last response go out.
    if not transport.get_write_buffer_size() and (line := transport.get_extra_info("socket")):
        with suppress(OSError), line.dup() as same:
            same.shutdown(socket.SHUT_RD)


def bearer(headers: Headers) -> str:
    """Empty unless there is exactly one: of two, a proxy in front may have checked the other."""
    given = headers.getlist("authorization")
    scheme, _, token = (given[0] if len(given) == 1 else "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""
