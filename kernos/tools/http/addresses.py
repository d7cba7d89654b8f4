"""Which addresses a decided host may be reached at.

A name is resolved once. Every address must be public or in the tool's `allow_private`, or none is used. Only an address
that the remit itself spells out needs neither.
"""

import socket
from collections.abc import Iterable
from functools import partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from kernos.api import EffectFailed
from kernos.deadline import in_thread
from kernos.errors import Refused

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

# Listed here because `is_global` differs between versions of Python, and passes NAT64 and 6to4, which lead to any
# IPv4 address. 168.63.129.16 is where Azure's hosts answer their guests. All IPv6 outside 2000::/3 is in the list.
_NOT_PUBLIC = [
    ip_network(network)
    for network in """
        0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24
        192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3
        ::/3 2001::/23 2001:db8::/32 2002::/16 3fff::/20 4000::/2 8000::/1
    """.split()  # noqa: SIM905
]


def is_public(address: Address) -> bool:
    return not any(address in network for network in _NOT_PUBLIC)


def literal(name: str) -> Address | None:
    try:
        return ip_address(name.strip("[]"))
    except ValueError:
        return None


def pinned(name: str, port: int, named: bool, private: Iterable[Network], patience: float) -> list[Address]:
    """Resolve once. `named` says that the remit spells this host out, which for an address is leave to reach it."""
    address, networks = literal(name), list(private)
    if address and named:
        return [address]
    found = [address] if address else resolve(name, port, patience)
    if not all(is_public(each) or any(each in network for network in networks) for each in found):
        raise Refused(
            "protected_target",
            f"{name} is at a private, loopback or link-local address; the tool's `allow_private` can permit that",
        )
    return found


def resolve(name: str, port: int, patience: float) -> list[Address]:
    # Whoever owns the name decides how slowly it resolves.
    answer = in_thread("kernos-resolve", partial(socket.getaddrinfo, name, port, type=socket.SOCK_STREAM))
    try:
        return list(dict.fromkeys(ip_address(entry[4][0]) for entry in answer.result(patience)))
    except (OSError, ValueError):
        raise EffectFailed(f"the name {name} could not be resolved") from None
