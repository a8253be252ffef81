"""Sockets in a private network: a command may talk to its own servers, and to others only by the broker.

The network namespace sees to that for all but sockets that are files, which the monitor checks.
"""

import _socket
import _thread
import errno
import os
import select
import struct
from _functools import partial  # type: ignore[import-not-found]  # `functools` is slow to import

from bash_agent.sandbox.jail import libc, processes
from bash_agent.sandbox.jail.calls import Call, Note, resolved
from bash_agent.sandbox.jail.seccomp import ALL_BITS, ALLOW, NOTIFY, rules

TYPE_CHECKING = False
if TYPE_CHECKING:
    from bash_agent.sandbox.jail.broker_client import BrokerClient

_UNIX, _INET, _INET6, _NETLINK, _PACKET, _VSOCK = 1, 2, 10, 16, 17, 40
_STREAM_OR_PACKETS = (1, 0b1011, 1)
_NAME_SERVICES = ("/var/run/nscd/", "/run/nscd/", "/run/systemd/", "/var/lib/sss/")
_DNS_PORT = 53
_JOINT, _JOIN_SECONDS = "127.255.0.1", 5
"""Where a connection to outside really ends. What listens there for a moment is no server."""
_LISTENING, _UNCONNECTED = b"0A", b"07"

CALLS = ("socket", "socketpair", "connect", "sendto")
WATCHED = [
    *(rule for family in (_INET, _INET6, _NETLINK) for rule in rules(ALLOW, "socket", (0, ALL_BITS, family))),
    # A datagram can be aimed at any socket file with no `connect`.
    *rules(ALLOW, "socket socketpair", (0, ALL_BITS, _UNIX), _STREAM_OR_PACKETS),
    *rules(ALLOW, "sendto", (5, ALL_BITS, 0)),
    *rules(NOTIFY, " ".join(CALLS)),
]


def listeners(process: int | str, protocol: str = "tcp") -> dict[int, str]:
    """The ports that are served in the network of `process`, each with an address that reaches it."""
    found = {}
    for version, family, local in (("6", _INET6, "::1"), ("", _INET, "127.0.0.1")):
        try:
            with open(f"/proc/{process}/net/{protocol}{version}", "rb") as table:
                rows = [line.split() for line in table][1:]
        except FileNotFoundError:  # no IPv6
            continue
        for row in rows:
            if row[3] == (_LISTENING if protocol == "tcp" else _UNCONNECTED):
                words, _, port = row[1].decode().partition(":")
                address = b"".join(
                    struct.pack("I", int(words[at : at + 8], 16)) for at in range(0, len(words), 8)
                )
                if (host := _socket.inet_ntop(family, address) if any(address) else local) != _JOINT:
                    found[int(port, 16)] = host
    return found


def _device_of(file: int) -> int:
    """As the kernel numbers it. On btrfs and overlays, `stat` gives another."""
    mount = b"%d" % processes.mount_number(file)
    with open("/proc/self/mountinfo", "rb") as table:
        major, minor = {row[0]: row[2] for row in map(bytes.split, table)}.get(mount, b"0:0").split(b":")
    return int(major) << 20 | int(minor)


def _is_bound_here(file: int) -> bool:
    """Whether the socket file belongs to a socket of this network, by sock_diag(7)."""
    wanted = struct.pack("HHII", 12, 1, os.fstat(file).st_ino & ALL_BITS, _device_of(file))
    kernel = _socket.socket(_NETLINK, _socket.SOCK_RAW, 4)
    try:
        kernel.send(struct.pack("IHHIIBBHIIIQ", 40, 20, 0x301, 0, 0, _UNIX, 0, 0, 1 << 10, 0, 2, 0))
        while (data := kernel.recv(1 << 16))[4] == 20:
            at = 0
            while at < len(data) and data[at + 4] == 20:
                if data[at + 32 : at + 44] == wanted:
                    return True
                at += struct.unpack_from("I", data, at)[0]
            if at < len(data):
                break
        return False
    finally:
        kernel.close()


def _host_and_port(address: bytes) -> tuple[str, int]:
    """Port 0 if it is no internet address, or only asks for a route."""
    if (family := struct.unpack_from("H", address)[0]) not in (_INET, _INET6):
        return "", 0
    host = _socket.inet_ntop(family, address[4:8] if family == _INET else address[8:24])
    return host.removeprefix("::ffff:") if "." in host else host, int.from_bytes(address[2:4], "big")


def _is_local(host: str) -> bool:
    return host in ("::", "::1", "0.0.0.0") or host.startswith("127.")


def _is_unconnected_tcp(socket: _socket.socket) -> bool:
    try:
        socket.getpeername()
    except OSError:
        return socket.getsockopt(_socket.SOL_SOCKET, _socket.SO_PROTOCOL) == _socket.IPPROTO_TCP
    return False


def _connect(socket: int, address: bytes) -> int:
    try:
        return libc.call("connect", socket, address, len(address))
    except OSError as error:
        return error.errno or errno.EINVAL


def _join(socket: _socket.socket, broker: _socket.socket) -> int:
    """Connect the caller's socket to a new one, and give that to the broker. Returns what `connect` gave."""
    listener = _socket.socket(_INET)
    try:
        listener.bind((_JOINT, 0))
        listener.listen()
        port, host = struct.pack("!H", listener.getsockname()[1]), _socket.inet_aton(_JOINT)
        if socket.family == _INET6:
            if not socket.getsockname()[1]:
                socket.setsockopt(_socket.IPPROTO_IPV6, _socket.IPV6_V6ONLY, 0)
            host = bytes(14) + b"\xff\xff" + host
        error = _connect(socket.fileno(), (struct.pack("H", socket.family) + port + host).ljust(28, b"\0"))
        if error not in (0, errno.EINPROGRESS):
            return error
        if not select.select([listener], [], [], _JOIN_SECONDS)[0]:
            return errno.ETIMEDOUT
        accepted, peer = listener._accept()  # type: ignore[attr-defined]
        try:
            if peer[1] != socket.getsockname()[1]:  # another command was quicker
                return errno.ECONNRESET
            processes.send_descriptor(broker, accepted)
        finally:
            os.close(accepted)
        return error
    finally:
        listener.close()


class Sockets:
    def __init__(
        self,
        note: Note,
        broker: "BrokerClient | None",
        name_servers: tuple[str, ...],
        *,
        has_network: bool = False,
    ) -> None:
        """With `has_network` the command is in the machine's network, and the monitor is not."""
        self._note, self._broker, self._has_network = note, broker, has_network
        self._name_servers = name_servers
        self._served: set[int] = set()
        self._noted: set[int] = set()
        """Ports of localhost, so that a stream of datagrams is not looked into each time."""

    def answer(self, call: Call) -> int | None:
        try:
            if call.name.startswith("socket"):
                if call.integer(0) in (_INET, _INET6, _NETLINK):  # a rehearsal's filter holds some of these
                    return 0
                if kind := {_UNIX: "socket", _PACKET: "network", _VSOCK: "network"}.get(call.integer(0)):
                    self._note(call, kind, "")
                return errno.EACCES
            if call.name == "sendto":
                self._notice(call, *_host_and_port(call.memory(4, min(call.integer(5), 128))))
                return 0
            self._connect(call, call.memory(1, min(call.integer(2), 128)))
        except (OSError, OverflowError, ValueError, struct.error) as error:
            return getattr(error, "errno", None) or errno.EINVAL
        return None

    def _leaves(self, host: str, port: int) -> bool:
        """Whether only a server outside the private network could answer."""
        if self._has_network or not port or (port == _DNS_PORT and host in self._name_servers):
            return False
        if port == _DNS_PORT or not _is_local(host):
            return True
        if port not in self._served and port in listeners("self") | listeners("self", "udp"):
            self._served.add(port)
        return port not in self._served

    def _notice(self, call: Call, host: str, port: int) -> None:
        if (port in self._noted and _is_local(host)) or not self._leaves(host, port):
            return
        if port == _DNS_PORT or not _is_local(host):
            self._note(call, "network", "" if port == _DNS_PORT else host)
        else:
            self._noted.add(port)
            self._note(call, "port", str(port))

    def _connect(self, call: Call, address: bytes) -> None:
        """The monitor connects for the caller, who could otherwise swap the address after the check."""
        socket = _socket.socket(fileno=libc.descriptor_of(call.process, call.integer(0)))
        (host, port), broker = _host_and_port(address), self._broker
        if struct.unpack_from("H", address)[0] == _UNIX:
            work = partial(self._connect_unix, call, socket, address)
        elif broker and _is_unconnected_tcp(socket) and self._leaves(host, port):
            work = partial(self._connect_outside, call, socket, host, port)
        else:
            if not broker or socket.type != _socket.SOCK_STREAM:
                self._notice(call, host, port)
            work = partial(_connect, socket.fileno(), address)

        def finish() -> None:
            try:
                error = work()
            except OSError as failure:
                error = failure.errno or errno.EINVAL
            socket.close()
            call.finish(error)

        _thread.start_new_thread(finish, ())  # it may wait for a server, or for the user

    def _connect_outside(self, call: Call, socket: _socket.socket, host: str, port: int) -> int:
        assert self._broker
        if (error := self._broker.connect(call, host, port, partial(_join, socket))) == errno.EACCES:
            self._note(call, "host", "")  # so that it is known whether the process then fails
        return error

    def _connect_unix(self, call: Call, socket: _socket.socket, address: bytes) -> int:
        if not (name := os.fsdecode(address[2:].partition(b"\0")[0])):
            if self._has_network:  # an abstract socket of the machine
                self._note(call, "socket", "")
                return errno.EACCES
            return _connect(socket.fileno(), address)
        if name.startswith(_NAME_SERVICES) and not name.endswith("/private"):  # the C library has a fallback
            return errno.EACCES
        file = self._socket_file(call, name)
        try:
            return _connect(socket.fileno(), address[:2] + b"/proc/self/fd/%d\0" % file)
        finally:
            os.close(file)

    def _socket_file(self, call: Call, name: str) -> int:
        """One of the private network, or else an agent's that the broker gives."""
        if os.path.lexists(path := call.locate(name)):
            if _is_bound_here(file := os.open(path, os.O_PATH)):
                return file
            os.close(file)
        if self._broker and (agent := self._broker.agent(call, name)) is not None:
            return agent
        self._note(call, "socket", resolved(path))
        raise PermissionError(errno.EACCES, name)
