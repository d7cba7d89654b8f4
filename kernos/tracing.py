"""Where an event comes from: this gateway, and the caller's place in a W3C trace."""

import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from kernos.documents import to_json

_FORM = re.compile(r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")
_stated: ContextVar[str] = ContextVar("kernos_traceparent", default="")


def readable(traceparent: object) -> str:
    """In version 00, or empty. As the standard says, a faulty one is ignored, and a later version cut short."""
    match = _FORM.fullmatch(traceparent.strip(" \t")) if isinstance(traceparent, str) else None
    return "-".join(["00", *match.group(2, 3, 4)]) if match and not (match[1] == "00" and match[5]) else ""


@contextmanager
def traced(traceparent: str | None) -> Iterator[None]:
    """Events that are written in this block carry this `traceparent`."""
    before = _stated.set(readable(traceparent) or _stated.get())
    try:
        yield
    finally:
        _stated.reset(before)


def traceparent() -> str:
    """The one that the caller stated, else that of the program's own OpenTelemetry span."""
    if stated := _stated.get():
        return stated
    # A program that has not loaded it is in no span. Another thread may be half way through loading it.
    current = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current and (span := current().get_span_context()).is_valid:
        return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
    return ""


def trace_headers() -> dict[str, str]:
    """For a request to another gateway."""
    return {"traceparent": parent} if (parent := traceparent()) else {}


def gateway() -> str:
    return _gateway()[0]


@cache
def _gateway() -> tuple[str, bytes]:
    stated = os.environ.get("KERNOS_GATEWAY", "").strip()
    name = os.fsencode(stated or f"{socket.gethostname()}:{os.getpid()}").decode(errors="replace")[:256]
    return name, b'"gateway":' + to_json(name)


os.register_at_fork(after_in_child=_gateway.cache_clear)


def with_origin(body: bytes) -> bytes:
    """The JSON object with `gateway`, and any `traceparent`, as its last keys."""
    origin = _gateway()[1]
    if parent := traceparent():
        origin += b',"traceparent":"%b"' % parent.encode()
    return b"%b%b%b}" % (body[:-1], b"" if body == b"{}" else b",", origin)
