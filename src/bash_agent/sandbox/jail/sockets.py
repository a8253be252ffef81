"""Sockets in a private network: a command may talk to its own servers, and to no others.

The network namespace sees to that for all but sockets that are files, which the monitor checks.
"""

import _socket
import _thread
import errno
import os
import struct

from bash_agent.sandbox.jail import libc, processes
from bash_agent.sandbox.jail.calls import Call, Note, resolved
from bash_agent.sandbox.jail.seccomp import ALL_BITS, ALLOW, NOTIFY, rules

_UNIX, _INET, _INET6, _NETLINK, _PACKET, _VSOCK = 1, 2, 10, 16, 17, 40
_STREAM_OR_PACKETS = (1, 0b1011, 1)
_NAME_SERVICES = ("/var/run/nscd/", "/run/nscd/", "/run/systemd/", "/var/lib/sss/")
_DNS_PORT = 53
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
                found[int(port, 16)] = _socket.inet_ntop(family, address) if any(address) else local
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


class Sockets:
    def __init__(self, note: Note, *, has_network: bool = False) -> None:
        """With `has_network` the command is in the machine's network, and the monitor is not."""
        self._note, self._has_network = note, has_network
        self._ports: set[int] = set()

    def answer(self, call: Call) -> int | None:
        try:
            if call.name.startswith("socket"):
                if call.integer(0) in (_INET, _INET6, _NETLINK):  # a rehearsal's filter holds some of these
                    return 0
                if kind := {_UNIX: "socket", _PACKET: "network", _VSOCK: "network"}.get(call.integer(0)):
                    self._note(call, kind, "")
                return errno.EACCES
            if call.name == "sendto":
                self._notice(call, call.memory(4, min(call.integer(5), 128)))
                return 0
            self._connect(call, call.memory(1, min(call.integer(2), 128)))
        except (OSError, OverflowError, struct.error) as error:
            return getattr(error, "errno", None) or errno.EINVAL
        return None

    def _notice(self, call: Call, address: bytes) -> None:
        family, port = struct.unpack_from("H", address)[0], int.from_bytes(address[2:4], "big")
        if self._has_network or family not in (_INET, _INET6) or not port:  # port 0 only asks for a route
            return
        host = _socket.inet_ntop(family, address[4:8] if family == _INET else address[8:24])
        is_local = host in ("::", "::1", "0.0.0.0") or host.removeprefix("::ffff:").startswith("127.")
        if port == _DNS_PORT or not is_local:
            self._note(call, "network", "" if port == _DNS_PORT else host)
        elif port not in self._ports:
            self._ports.add(port)
            if port not in listeners("self") | listeners("self", "udp"):
                self._note(call, "port", str(port))

    def _connect(self, call: Call, address: bytes) -> None:
        """The monitor connects for the caller, who could otherwise swap the address after the check."""
        self._notice(call, address)
        held = []
        if struct.unpack_from("H", address)[0] == _UNIX:
            if name := os.fsdecode(address[2:].partition(b"\0")[0]):
                held.append(self._own_socket_file(call, name))
                address = address[:2] + b"/proc/self/fd/%d\0" % held[0]
            elif self._has_network:
                self._note(call, "socket", "")
                raise PermissionError(errno.EACCES, "an abstract socket of the machine")
        held.append(socket := libc.descriptor_of(call.process, call.integer(0)))

        def connect() -> None:
            error = 0
            try:
                libc.call("connect", socket, address, len(address))
            except OSError as failure:
                error = failure.errno or errno.EINVAL
            for descriptor in held:
                os.close(descriptor)
            call.finish(error)

        if os.get_blocking(socket):
            _thread.start_new_thread(connect, ())
        else:
            connect()

    def _own_socket_file(self, call: Call, name: str) -> int:
        if name.startswith(_NAME_SERVICES) and not name.endswith("/private"):  # the C library has a fallback
            raise PermissionError(errno.EACCES, name)
        file = os.open(call.locate(name), os.O_PATH)
        if not _is_bound_here(file):
            self._note(call, "socket", resolved(f"/proc/self/fd/{file}"))
            os.close(file)
            raise PermissionError(errno.EACCES, name)
        return file
