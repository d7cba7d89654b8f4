"""Which addresses a decided host may be reached at."""

import socket
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from kernos.core.effect import EffectFailed
from kernos.errors import Refused

Address = IPv4Address | IPv6Address

_UNICAST = ip_network("2000::/3")
# What `is_global` takes for public, in some versions of Python at least: protocol assignments, the relays and tunnels
# that lead to any IPv4 address, and the address at which Azure's hosts answer their guests.
_NOT_PUBLIC = [
    ip_network(network)
    for network in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2001::/23", "2002::/16", "3fff::/20")
]


def is_public(address: Address) -> bool:
    """IPv4-mapped and NAT64 addresses lie outside 2000::/3, and carrier-grade NAT is not global."""
    if address.version == 6 and address not in _UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in net for net in _NOT_PUBLIC)


def literal(name: str) -> Address | None:
    try:
        return ip_address(name.strip("[]"))
    except ValueError:
        return None


def pinned(
    name: str, port: int, named: bool, private: Iterable[IPv4Network | IPv6Network], patience: float
) -> list[Address]:
    """Resolve once. `named` says that the remit spells this host out, which for an address is leave to reach it."""
    address, networks = literal(name), list(private)
    if address and named:
        return [address]
    found = [address] if address else _resolve(name, port, patience)
    if not all(is_public(each) or any(each in network for network in networks) for each in found):
        raise Refused(
            "protected_target",
            f"{name} is at a private, loopback or link-local address; the tool's `allow_private` can permit that",
        )
    return found


def _resolve(name: str, port: int, patience: float) -> list[Address]:
    answer: Future[list[Address]] = Future()

    def ask() -> None:
        try:
            found = socket.getaddrinfo(name, port, type=socket.SOCK_STREAM)
            answer.set_result(list(dict.fromkeys(ip_address(entry[4][0]) for entry in found)))
        except (OSError, ValueError) as error:
            answer.set_exception(error)

    # The resolver takes no timeout, and whoever owns the name decides how slowly it answers.
    threading.Thread(target=ask, name="kernos-resolve", daemon=True).start()
    try:
        return answer.result(patience)
    except (OSError, ValueError):
        raise EffectFailed(f"the name {name} could not be resolved") from None
