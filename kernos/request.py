"""Reading a request, within limits, into one canonical form."""

import codecs
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from math import isfinite
from typing import Any

import msgspec

from kernos.api import RawRequest, Request
from kernos.deadline import about_to_block
from kernos.documents import digest, from_json, to_sorted_json, whole
from kernos.errors import Refused
from kernos.masking import looks_harmless
from kernos.remit.claims import ID_PATTERN, RESERVED

MAX_REQUEST = 8 * 1024 * 1024
MAX_NESTING = 64
LARGE = 32 * 1024
"""No work is spent on larger arguments before the token is verified and its remit is known to hold."""

# `dict` comes before `Mapping` because that test is the quick one.
_OBJECT, _ARRAY, _CONTAINER = (dict, Mapping), (list, tuple), (dict, list, tuple, Mapping)
_NO_RUN = (RESERVED, "krt1.", "kcap1.", "kusr1.", "kprf1.")
_is_id = re.compile(ID_PATTERN).fullmatch


class Arguments(msgspec.Struct):
    """A private copy, which the caller can no longer change."""

    value: dict[str, Any]
    digest: str
    size: int
    harmless: bool
    """Nothing in them needs masking."""


class _Envelope(Request):
    args: msgspec.Raw  # type: ignore[assignment]


class _Unread(Mapping[str, Any]):
    """The arguments of a large JSON request. They are parsed on first use, with the whole request, strictly."""

    def __init__(self, raw: bytes) -> None:
        self._raw = raw

    @cached_property
    def _args(self) -> dict[str, Any]:
        args = parse_json(self._raw)["args"]
        if not isinstance(args, dict):
            raise _invalid("args must be an object")
        return args

    def __getitem__(self, name: str) -> Any:
        return self._args[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._args)

    def __len__(self) -> int:
        return len(self._args)


def read_request(raw: RawRequest) -> Request:
    """The request with its ids checked. Its arguments are not looked at."""
    request = raw if isinstance(raw, Request) else _as_request(raw)
    if not isinstance(request.remit_token, str):
        raise _invalid("remit_token must be a text")
    check_id("tool", request.tool)
    if request.idempotency_key is not None:
        check_id("idempotency_key", request.idempotency_key)
    if request.run_id is not None:
        check_id("run_id", request.run_id)
        if request.run_id.startswith(_NO_RUN):
            raise _invalid(f"a run_id cannot start with {RESERVED}, or be a token or capability")
    return request


def _as_request(raw: object) -> Request:
    try:
        raw = raw.encode() if isinstance(raw, str) else raw
        if not isinstance(raw, bytes):
            return msgspec.convert(raw, Request)
        if not LARGE < len(raw) <= MAX_REQUEST:
            return msgspec.convert(parse_json(raw), Request)
        about_to_block()
        envelope = msgspec.json.decode(raw.removeprefix(codecs.BOM_UTF8), type=_Envelope)
        fields: dict[str, Any] = msgspec.structs.asdict(envelope) | {"args": _Unread(raw)}
        return Request(**fields)
    except RecursionError:
        raise _too_deep() from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise _invalid(f"the request is not {{remit_token, tool, args}} as JSON: {str(error)[:200]}") from None


def parse_json(raw: bytes) -> Any:
    if len(raw) > MAX_REQUEST:
        raise Refused("request_too_large", "the request is larger than the limit of 8 MiB")
    try:
        return from_json(raw.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        if "recursion limit" in str(error):
            raise _too_deep() from None
        raise _invalid(f"the request is not valid JSON in UTF-8: {str(error)[:200]}") from None


def read_if_small(args: object) -> Arguments | None:
    """None for arguments that are costly to read, of which no more than the start is looked at."""
    if isinstance(args, _Unread):
        return None
    try:
        return _read(args, LARGE)
    except _NoRoom:
        return None


def read_arguments(args: object) -> Arguments:
    """Key order and the spelling of numbers do not reach the digest."""
    if arguments := read_if_small(args):
        return arguments
    about_to_block()
    try:
        return _read(args, MAX_REQUEST)
    except _NoRoom:
        raise Refused("request_too_large", "args are larger than the limit of 8 MiB") from None


def read_value(value: object, room: int) -> Any:
    """A private copy of any JSON value, in the same canonical form."""
    try:
        read = _read({"": value}, room)
    except _NoRoom:
        read = None
    except Refused as refusal:
        raise Refused(
            refusal.reason, refusal.detail.replace("args hold", "it holds").replace("args are", "it is")
        ) from None
    if read is None or read.size > room:
        raise Refused("request_too_large", f"it is larger than the limit of {room:,} bytes")
    return read.value[""]


class _NoRoom(Exception):
    pass


def _read(args: object, room: int) -> Arguments:
    if not isinstance(args, _OBJECT):
        raise _invalid("args must be an object")
    value = _canonical(args, MAX_NESTING, [room])
    try:
        encoded = to_sorted_json(value)
    except (ValueError, OverflowError):
        raise _invalid("args hold a number that is too long, or text that is not Unicode") from None
    if len(encoded) > MAX_REQUEST:
        raise _NoRoom
    return Arguments(value, digest(encoded), len(encoded), looks_harmless(encoded))


def _canonical(container: Any, levels: int, room: list[int]) -> Any:
    """`room` counts down a lower bound of the size, since objects that share parts can be huge as JSON."""
    if levels == 0:
        raise _too_deep()
    room[0] -= 2 * len(container) + 1
    if room[0] < 0:
        raise _NoRoom
    if isinstance(container, _ARRAY):
        return [_member(item, levels, room) for item in container]
    copy = {}
    for key, item in container.items():
        if not isinstance(key, str):
            raise _invalid("every key in args must be a text")
        room[0] -= len(key)
        copy[str.__str__(key)] = _member(item, levels, room)
    return copy


def _member(value: Any, levels: int, room: list[int]) -> Any:
    if isinstance(value, str):
        room[0] -= len(value)
        if room[0] < 0:
            raise _NoRoom
        return str.__str__(value)
    if value is None or type(value) in (int, bool):
        return value
    if isinstance(value, _CONTAINER):
        return _canonical(value, levels - 1, room)
    if isinstance(value, float | int | Decimal):
        return _number(value)
    raise _invalid(f"args hold a {type(value).__name__}, which is not JSON")


def _number(value: float | int | Decimal) -> int | float | Decimal:
    if isinstance(value, int):
        return int(value)
    if (isinstance(value, Decimal) and not value.is_finite()) or not isfinite(number := float(value)):
        raise _invalid("args hold NaN or an infinite number")
    if isinstance(value, Decimal) and Decimal(repr(number)) != value:
        raise _invalid("args hold a Decimal with more digits than a JSON number keeps")
    return whole(number)


def check_id(name: str, value: object) -> None:
    if not isinstance(value, str) or not _is_id(value) or not (value.isascii() or value.isprintable()):
        raise _invalid(f"{name} must be a text of 1 to 256 printable characters")


def _invalid(detail: str) -> Refused:
    return Refused("request_invalid", detail)


def _too_deep() -> Refused:
    return Refused("request_too_large", f"args are nested deeper than the limit of {MAX_NESTING} levels")
