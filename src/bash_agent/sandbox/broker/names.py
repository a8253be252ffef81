"""The sandbox's name server. It gives each name a stand-in address, and asks no real server.

So a lookup carries nothing out, and a later connection to that address tells which name was meant.
"""

import ipaddress
import socket
import threading

from bash_agent.config.hosts import LOCALHOST, address_of, normal_host
from bash_agent.sandbox import resolver_files

_STAND_INS = ipaddress.IPv4Network("198.18.0.0/16")
"""Set aside for tests of networks, so no real host has one."""
_SECONDS, _MOST_BYTES = 60, 65535


class Names:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._addresses: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._unused: set[str] = set()

    def take_unused(self) -> list[str]:
        """Those that were looked up and not connected to, whose stand-in may have been taken for real."""
        with self._lock:
            taken, self._unused = sorted(self._unused), set()
        return taken

    def name_at(self, address: str) -> str | None:
        with self._lock:
            self._unused.discard(name := self._names.get(address, ""))
        return name or None

    def reply(self, packet: bytes) -> bytes | None:
        import dns.exception  # noqa: PLC0415 - dnspython takes 60 ms, and most commands look nothing up
        import dns.message  # noqa: PLC0415
        import dns.rcode  # noqa: PLC0415
        import dns.rrset  # noqa: PLC0415

        try:
            query = dns.message.from_wire(packet)
            reply = dns.message.make_response(query, recursion_available=True, pad=0)
            (question,) = query.question
        except (dns.exception.DNSException, ValueError):
            return None
        if (kind := question.rdtype.name) not in ("A", "AAAA"):
            reply.set_rcode(dns.rcode.REFUSED)
        elif not (addresses := self._addresses_of(question.name.to_text(), is_given=kind == "A")):
            reply.set_rcode(dns.rcode.NXDOMAIN)
        elif fitting := [each for each in addresses if (":" in each) == (kind == "AAAA")]:
            reply.answer.append(dns.rrset.from_text_list(question.name, _SECONDS, "IN", kind, fitting))
        return reply.to_wire(max_size=_MOST_BYTES)

    def _addresses_of(self, written: str, *, is_given: bool) -> list[str]:
        """Stand-ins are IPv4, so a question for another kind is not given one."""
        try:
            name = normal_host(written)
        except ValueError:
            return []
        if own := [str(each) for each in resolver_files.hosts().get(name, ()) if each.is_loopback]:
            return own
        if name in (LOCALHOST, socket.gethostname().lower()):
            return ["127.0.0.1"]
        if "invalid" in name.split(".")[1:] or address_of(name):  # also with a search domain behind it
            return []
        with self._lock:
            if name not in self._addresses:
                if len(self._names) + 2 >= _STAND_INS.num_addresses:
                    return []
                self._addresses[name] = address = str(_STAND_INS[len(self._names) + 1])
                self._names[address] = name
            if is_given:
                self._unused.add(name)
            return [self._addresses[name]]
