"""Which addresses a canvas may connect to. These are plain functions, with no I/O."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from urllib.parse import urlsplit

from flowc.errors import UsageError

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

_OWN = [
    *map(ip_network, ("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")),
    *map(ip_network, ("100.64.0.0/10", "::1/128", "fc00::/7")),
]
#: Clouds serve credentials here, outside the link-local range.
_METADATA = {*map(ip_address, ("168.63.129.16", "100.100.100.200", "fd00:ec2::254"))}
#: Some versions of Python call parts of this range global.
_PROTOCOL_USE = ip_network("192.0.0.0/24")
_NAT64, _GLOBAL_UNICAST = ip_network("64:ff9b::/96"), ip_network("2000::/3")


def host_rule(text: str) -> tuple[str | Network, int | None]:
    """An entry of `allowed_hosts` as a name or a network, with its port if it has one."""
    with suppress(ValueError):
        return ip_network(text, strict=False), None
    with suppress(ValueError):
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.netloc == text and not {"@", "*"} & set(text):
            port = parts.port
            with suppress(ValueError):
                return ip_network(parts.hostname), port
            return parts.hostname.rstrip("."), port
    raise UsageError(
        f"{text!r} cannot be an allowed host. Give a name, name:port, an address or a network, "
        "such as 'localhost:8080' or '10.0.0.0/8'."
    )


def may_connect(
    host: str, port: int, address: str, allowed: Iterable[str] = (), allow_private: bool = False
) -> bool:
    """Whether a canvas that names `host`, which resolved to `address`, may connect to it."""
    ip = _destination(ip_address(address))
    for place, only in map(host_rule, allowed):
        named = place == host.lower().rstrip(".") if isinstance(place, str) else ip in place
        if named and only in (None, port):
            return True
    if ip in _METADATA or ip in _PROTOCOL_USE:
        return False
    if allow_private and any(ip in network for network in _OWN):
        return True
    return ip.is_global and not ip.is_multicast and (ip.version == 4 or ip in _GLOBAL_UNICAST)


def _destination(ip: Address) -> Address:
    """The IPv4 address that an IPv6 one stands for, if any."""
    if isinstance(ip, IPv4Address):
        return ip
    if ip in _NAT64:
        return IPv4Address(ip.packed[-4:])
    return ip.ipv4_mapped or ip.sixtofour or ip
