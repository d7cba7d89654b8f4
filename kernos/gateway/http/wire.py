"""Reading bodies within a limit, and writing JSON and refusals."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive

from kernos.documents import to_json
from kernos.errors import ConfigError, Refused
from kernos.masking import mask_text
from kernos.request import LARGE, MAX_REQUEST

FAULTS = ("policy_unavailable", "policy_error", "policy_stale", "store_unavailable")
"""Reasons that say something about the service, not about the request."""
MAX_HELD = 16 * MAX_REQUEST
PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff"}

_STATUS = {
    "request_invalid": 400,
    "credential_missing": 401,
    "credential_invalid": 401,
    "not_found": 404,
    "approval_not_found": 404,
    "method_not_allowed": 405,
    "already_decided": 409,
    "approval_expired": 409,
    "request_too_large": 413,
    "host_unknown": 421,
    "internal_error": 500,
    **dict.fromkeys((*FAULTS, "gateway_busy", "deadline_exceeded", "issuer_unavailable", "identity_unavailable"), 503),
}

log = logging.getLogger("kernos")


class Refusal(msgspec.Struct, omit_defaults=True):
    """Why a request was not carried out."""

    reason: str
    detail: str
    field: str | None = None


class Bodies:
    """Bounds the bytes of large bodies that a worker holds. Small ones are never turned away."""

    def __init__(self) -> None:
        self._held = 0

    @contextmanager
    def counting(self, receive: Receive) -> Iterator[Receive]:
        own = 0

        async def counted() -> Message:
            nonlocal own
            message = await receive()
            size = len(message.get("body", b""))
            own, self._held = own + size, self._held + size
            if size and own > LARGE and self._held > MAX_HELD:
                raise Refused("gateway_busy", "too many large requests are in progress; try again in a moment")
            return message

        try:
            yield counted
        finally:
            self._held -= own


async def read_body(receive: Receive, limit: int = MAX_REQUEST) -> bytes:
    """Reading stops just past the limit, so whoever parses the body refuses it and no more of it is held."""
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise ClientDisconnect
        chunk: bytes = message.get("body", b"")
        if not (body or message.get("more_body")):
            return chunk
        body += chunk
        if len(body) > limit or not message.get("more_body"):
            return bytes(body)


async def has_left(request: Request, arrived: float) -> bool:
    """Asking takes a turn of the loop, so it is spared where the answer came at once."""
    return monotonic() - arrived > 0.02 and await request.is_disconnected()


def json_response(value: object, status: int = 200) -> Response:
    return Response(to_json(value), status, PRIVATE, "application/json")


def status_of(reason: str) -> int:
    return _STATUS.get(reason, 403)


def refusal_response(refusal: Refused) -> Response:
    response = json_response(
        Refusal(refusal.reason, mask_text(refusal.detail), refusal.field), status_of(refusal.reason)
    )
    if response.status_code == 401:
        response.headers["www-authenticate"] = 'Bearer realm="kernos"'
    return response


def as_refusal(error: Exception) -> Refused:
    """The text of an unexpected error may quote a request, so only its type and place are logged."""
    if isinstance(error, Refused):
        return error
    if isinstance(error, ConfigError):
        log.error("%s", error)
    else:
        frames = traceback.extract_tb(error.__traceback__)[-6:]
        log.error("%s at %s", type(error).__name__, ", ".join(f"{Path(f.filename).name}:{f.lineno}" for f in frames))
    return Refused("internal_error", "the service failed; its log says where")
