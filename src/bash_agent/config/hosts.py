"""Hosts as `--network` names them, and as a confined command asks for them."""

import ipaddress
import re
from typing import NamedTuple

LOCALHOST = "localhost"
_WEB_PORTS = (80, 443)
_NAME = r"(?=.{,253}$)([a-z0-9_-]{1,63}\.)*(?!(\d+|0x[0-9a-f]*)$)[a-z0-9_-]{1,63}"
"""A last label that is a number would make it an address in disguise."""
_NAT64 = "64:ff9b::/96"
_FORMS = "give a name such as example.com, *.example.com, name:port, an address with a port, or *"


def address_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def normal_host(host: str) -> str:
    """One spelling for each. Raises `ValueError` unless it is a name or an address."""
    if address := address_of(host):
        return LOCALHOST if address.is_unspecified or str(address) in ("127.0.0.1", "::1") else str(address)
    name = host.removesuffix(".").encode("idna").decode().lower()
    if not re.fullmatch(_NAME, name):
        raise ValueError(_FORMS)
    return LOCALHOST if name.endswith(f".{LOCALHOST}") else name


class Destination(NamedTuple):
    host: str
    """From `normal_host`."""
    port: int

    @property
    def is_name(self) -> bool:
        return self.host != LOCALHOST and not address_of(self.host)

    @property
    def is_private(self) -> bool:
        """A name is not, although it may lead to an address that is."""
        if not (address := address_of(self.host)):
            return self.host == LOCALHOST
        if address in ipaddress.ip_network(_NAT64):
            address = ipaddress.IPv4Address(address.packed[-4:])
        address = getattr(address, "sixtofour", None) or address
        return address.is_multicast or not address.is_global

    @property
    def is_web(self) -> bool:
        return self.port in _WEB_PORTS

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        """As it is asked about and granted. A site is one, with or without TLS."""
        return self.host if self.is_name and self.is_web else self.authority

    def is_among(self, entries: list[str]) -> bool:
        """`entries` are from `checked_host`."""
        return any(self._matches(*_split(entry)) for entry in entries)

    def _matches(self, host: str, port: str) -> bool:
        if port not in ("", str(self.port)):
            return False
        if host == "*":
            return not self.is_private
        return self.is_name and self.host.endswith(host[1:]) if host.startswith("*.") else host == self.host


def _split(entry: str) -> tuple[str, str]:
    found = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::([0-9]{1,5}))?", entry)
    return (found[1] or found[2], found[3] or "") if found else (entry, "")


def checked_host(entry: str) -> str:
    host, port = _split(entry)
    if port and not 0 < int(port) < 2**16:
        raise ValueError("a port is from 1 to 65535")
    if host == "*":
        return f"*:{int(port)}" if port else "*"
    try:
        place = Destination(normal_host(host.removeprefix("*.")), int(port or 0))
    except ValueError:
        raise ValueError(_FORMS) from None
    star = "*." if host.startswith("*.") else ""
    if not port and host.lower().endswith(f".{LOCALHOST}"):
        return host.lower()  # like any name that leads there, it allows nothing without the port
    if star and not place.is_name:
        raise ValueError(_FORMS)
    if not (port or place.is_name):
        raise ValueError(f"an address needs its port, as in {place._replace(port=8080)}")
    return star + (place.authority if port else place.host)
