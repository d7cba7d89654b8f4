"""Builtins on times and addresses."""

import re
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any

from kernos.policy.wasm.hosted.arithmetic import exact
from kernos.policy.wasm.hosted.operands import Fault, expect
from kernos.policy.wasm.runtime import layout as at

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_ZONE = re.compile(r"[A-Z][\w+-]*(/[\w+-]+)*", re.ASCII)
_RFC3339 = re.compile(r"(\d{4}-\d\d-\d\dT[012]\d:\d\d:\d\d)(?:\.(\d+))?(Z|[-+]\d\d:[0-5]\d)", re.ASCII)
_ADDRESS = re.compile(r"[0-9A-Fa-f:.]+(/[0-9]{1,3})?")


def _moment(operand: Any) -> datetime:
    """Nanoseconds, or nanoseconds and a zone."""
    number, zone, *_ = [*operand, "", ""] if isinstance(operand, list) else (operand, "")
    nanoseconds = exact(number)
    if nanoseconds != int(nanoseconds) or abs(nanoseconds) >= 2**63:
        raise Fault(at.BAD_OPERAND)
    if isinstance(operand, list) and operand[2:]:
        expect(operand[2], str)
    moment = _EPOCH + timedelta(seconds=int(nanoseconds) // 10**9)
    if expect(zone, str) in ("", "UTC"):
        return moment
    if zone == "Local" or not _ZONE.fullmatch(zone):
        raise Fault(at.IN_DOUBT)
    from zoneinfo import ZoneInfo

    try:
        return moment.astimezone(ZoneInfo(zone))
    except (KeyError, ValueError, OSError):
        raise Fault(at.BAD_OPERAND) from None


def clock(operand: Any) -> list[int]:
    return list(_moment(operand).timetuple()[3:6])


def date(operand: Any) -> list[int]:
    return list(_moment(operand).timetuple()[:3])


def weekday(operand: Any) -> str:
    return _DAYS[_moment(operand).weekday()]


def parse_rfc3339(text: Any) -> int:
    match = _RFC3339.fullmatch(expect(text, str))
    if not match or text[11:13] > "23":
        raise Fault(at.BAD_OPERAND)
    try:
        seconds = (datetime.fromisoformat(match[1] + match[3]) - _EPOCH) // timedelta(seconds=1)
    except ValueError:
        raise Fault(at.BAD_OPERAND) from None
    nanoseconds = seconds * 10**9 + int((match[2] or "")[:9].ljust(9, "0"))
    if abs(nanoseconds) >= 2**63:
        raise Fault(at.BAD_OPERAND)
    return nanoseconds


def _network(text: Any) -> IPv4Network | IPv6Network:
    if not _ADDRESS.fullmatch(expect(text, str)):
        raise Fault(at.BAD_OPERAND)
    try:
        network = ip_network(text, strict=False)
    except ValueError:
        raise Fault(at.BAD_OPERAND) from None
    # Go takes an IPv4 address that is written as IPv6 for the IPv4 one.
    if isinstance(network, IPv6Network) and (mapped := network.network_address.ipv4_mapped):
        return IPv4Network((mapped, network.prefixlen - 96))
    return network


def cidr_contains(outer: Any, inner: Any) -> bool:
    network, part = _network(outer), _network(inner)
    if "/" not in outer:
        raise Fault(at.BAD_OPERAND)
    last = part.broadcast_address
    if last.version == 6 and last.ipv4_mapped:
        raise Fault(at.IN_DOUBT)
    return part.network_address in network and last in network
