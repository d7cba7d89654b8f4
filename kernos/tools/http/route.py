"""Where a request's connection goes: to addresses that have been checked, directly or through the proxy."""

from collections.abc import Iterable
from typing import NamedTuple

from kernos.api import EffectFailed
from kernos.network import Proxy
from kernos.tools.http.addresses import Address, Network, literal, pinned, resolve


class Hop(NamedTuple):
    address: Address
    port: int
    tunnel: str | None = None
    """The `host:port` that the proxy at this address is asked to connect to."""


class Route(NamedTuple):
    hops: list[Hop]
    """Tried in turn."""
    login: dict[str, str]
    """The headers for the proxy."""
    forwarded: bool = False
    """The proxy is given the request itself, as is usual for plain http."""


def route(
    name: str, port: int, secure: bool, named: bool, private: Iterable[Network], proxy: Proxy | None, patience: float
) -> Route:
    """A proxy that is given a name looks it up again, and may get another answer. So it is given the address."""
    proxy = proxy if proxy and proxy.serves(name) else None
    try:
        addresses = pinned(name, port, named, private, patience)
    except EffectFailed:
        if not (proxy and proxy.resolves):
            raise
        addresses = []
    if proxy is None or not all(proxy.serves(str(address)) for address in addresses):
        return Route([Hop(address, port) for address in addresses], {})

    hosts = [name] if proxy.resolves else list(map(str, addresses))
    forwarded = not secure and (proxy.resolves or literal(name) is not None)
    tunnels = [None if forwarded else f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host in hosts]
    proxies = resolve(*proxy.address, patience)
    return Route([Hop(at, proxy.address[1], to) for to in tunnels for at in proxies], proxy.headers(), forwarded)
