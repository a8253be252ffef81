"""Connecting to a host for a confined command, once it may go there."""

import errno
import socket
from collections.abc import Callable, Collection

from bash_agent.config.hosts import LOCALHOST, Destination, address_of, normal_host
from bash_agent.sandbox.jail.sockets import listeners
from bash_agent.sandbox.permits import Asker, Permit, Waiters, Want

SECONDS = 20
_SECONDS_IF_MORE = 4


class Dialler:
    def __init__(
        self,
        waiters: Waiters,
        permit: Permit,
        asker: Asker,
        forwarded: Callable[[], Collection[int]],
        only_proxied: set[str],
    ) -> None:
        """`forwarded` gives the machine's ports that lead back into the sandbox."""
        self._only_proxied = only_proxied
        self._waiters, self._permit, self._asker, self._forwarded = waiters, permit, asker, forwarded

    def _allowed_addresses(self, wanted: Destination) -> list[Destination]:
        """Empty for a name that is not known here. Raises `OSError`.

        A name is looked up only once it is allowed, and only these addresses are used, so no second answer
        of its server can lead elsewhere.
        """
        self._require(wanted)
        if not wanted.is_name:
            return [wanted]
        try:
            found = socket.getaddrinfo(wanted.host, wanted.port, type=socket.SOCK_STREAM)
        except socket.gaierror:
            return []
        places = [*dict.fromkeys(Destination(normal_host(str(each[4][0])), wanted.port) for each in found)]
        if public := [place for place in places if not place.is_private]:
            return public
        allowed = [place for place in places if self._permit.standing(Want("host", str(place), place))]
        self._require(chosen := min(allowed or places), wanted.host)
        return allowed or [chosen]

    def check_for_proxy(self, wanted: Destination) -> None:
        """A name that is not known here is left to the proxy. That can be slow to learn, so it is kept."""
        if wanted.host in self._only_proxied:
            self._require(wanted)
        elif not self._allowed_addresses(wanted):
            self._only_proxied.add(wanted.host)

    def _require(self, wanted: Destination, by_name: str = "") -> None:
        address = address_of(wanted.host)
        is_local = wanted.host == LOCALHOST or (address and address.is_loopback)
        want = Want("host", str(wanted), wanted, by_name)
        is_in_doubt = is_local and not by_name and not self._permit.standing(want)
        if is_in_doubt and wanted.port not in listeners("self").keys() - self._forwarded():
            raise ConnectionRefusedError(errno.ECONNREFUSED, str(wanted))  # there is nothing to ask about
        self._waiters.require(self._permit, want, self._asker)

    def connect(self, wanted: Destination) -> socket.socket:
        if not (places := self._allowed_addresses(wanted)):
            self._permit.unknown[wanted.host] = None
            raise OSError(errno.EHOSTUNREACH, str(wanted))
        server = dial(places)
        self.note_reached(wanted)
        return server

    def note_reached(self, wanted: Destination) -> None:
        self._permit.reached[wanted] = True


def dial(places: list[Destination]) -> socket.socket:
    for place in places[:-1]:
        try:
            return _dial(place, _SECONDS_IF_MORE)
        except OSError:
            continue
    return _dial(places[-1], SECONDS)


def _dial(place: Destination, seconds: float) -> socket.socket:
    if place.host == LOCALHOST:  # the name may stand for only one of the two
        place = place._replace(host="::1" if listeners("self").get(place.port) == "::1" else "127.0.0.1")
    try:
        return socket.create_connection(place, seconds)
    except TimeoutError:
        raise OSError(errno.ETIMEDOUT, place.host) from None
    except socket.gaierror:
        raise OSError(errno.EHOSTUNREACH, place.host) from None
