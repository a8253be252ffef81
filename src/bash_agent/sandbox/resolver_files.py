"""How this machine looks names up, and what makes a confined command ask the sandbox's name server."""

import functools
import ipaddress
import os
import re
import socket

from bash_agent.config.hosts import address_of
from bash_agent.sandbox.guards import text_of

HOSTS, RESOLVER, SWITCH = "/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf"
VARIABLES = {"RES_OPTIONS": "ndots:0"}
"""Every name exists in the sandbox, so a search domain must not be tried first."""
_MOST_SERVERS = 3
_Hosts = dict[str, list[ipaddress.IPv4Address | ipaddress.IPv6Address]]


def _read(file: str) -> str:
    """Each may be a symlink, as systemd-resolved, WSL2 and authselect make them."""
    return text_of(os.path.realpath(file))


def name_servers() -> list[str]:
    named = map(address_of, re.findall(r"(?m)^nameserver[ \t]+([^\s%]+)", _read(RESOLVER)))
    return [str(address) for address in named if address][:_MOST_SERVERS] or ["127.0.0.1"]


def hosts() -> _Hosts:
    return _parsed(_read(HOSTS))


@functools.lru_cache(maxsize=1)  # a list that blocks advertising is long
def _parsed(text: str) -> _Hosts:
    found: _Hosts = {}
    for line in text.lower().splitlines():
        first, *names = line.partition("#")[0].split() or [""]
        if address := address_of(first):
            for name in names:
                found.setdefault(name, []).append(address)
    return found


def copies() -> dict[str, str]:
    """Where /etc/hosts names other machines, a connection to one would not tell its name."""
    own_name = socket.gethostname().lower()
    others = (
        address
        for name, addresses in hosts().items()
        for address in addresses
        if name != own_name and not name.startswith("ip6-")
    )
    if all(each.is_loopback or each.is_unspecified for each in others) or not os.path.isfile(SWITCH):
        return {}
    return {os.path.realpath(SWITCH): re.sub(r"(?m)^hosts:\s*", "hosts: dns ", _read(SWITCH))}
