"""The process that keeps a conversation's namespaces alive. Its stdin is a socket to the agent."""

import _socket
import fcntl
import marshal
import os
import struct

from bash_agent.sandbox.jail import libc, namespaces, overlays, processes

_SET_ADDRESS, _SET_MASK = 0x8916, 0x891C
_LOOPBACK_INDEX, _DNS_PORT = 1, 53
_REMOUNT_INERT = 0b100110  # the flags of mount(2): anew, with no setuid or devices
_MESSAGE_BYTES = 1 << 16


def _socket_of(family: int) -> int:
    return _socket.socket(family).detach()


def name_server(address: str, number: int) -> int:
    """The address is made the private network's own, so that resolv.conf can stay as it is."""
    server = _socket.socket(
        family := _socket.AF_INET6 if ":" in address else _socket.AF_INET, _socket.SOCK_DGRAM
    )
    packed = _socket.inet_pton(family, address)
    if family == _socket.AF_INET and address != "127.0.0.1":
        for request, value in ((_SET_ADDRESS, packed), (_SET_MASK, b"\xff" * 4)):
            fcntl.ioctl(server, request, struct.pack("16sH2x4s16x", b"lo:%d" % number, family, value))
    elif family == _socket.AF_INET6 and address != "::1":
        fcntl.ioctl(server, _SET_ADDRESS, struct.pack("16sIi", packed, 128, _LOOPBACK_INDEX))
    server.bind((address, _DNS_PORT))
    return server.detach()


def _layer(folder: str, point: str, upper: str, work: str) -> int:
    """Mount an overlay of `folder` at `point`. Gives its upper layer."""
    is_new = not os.path.exists(upper)
    for each in (point, upper, work):
        os.makedirs(each, exist_ok=True)
    if is_new:
        os.chmod(upper, overlays.top_mode(folder))
    libc.attach(overlays.new_overlay(folder, upper, work), point)
    return os.open(upper, os.O_DIRECTORY)


def _refresh(point: str) -> int:
    """A remount makes an overlay forget the real files that it has seen, unless they are in use."""
    libc.call("mount", None, os.fsencode(point), None, _REMOUNT_INERT, None)
    return os.open(point, os.O_PATH)


def _empty(point: str) -> int:
    os.makedirs(point, exist_ok=True)
    return os.open(point, os.O_DIRECTORY)


def main(bwrap: str, memory: str) -> None:
    """Serves the agent's requests, each with a descriptor. When the agent is gone, it ends all inside.

    The folder `memory` gets a tmpfs. It keeps its capabilities, which puts it out of a command's reach.
    """
    namespaces.enter(int(bwrap), follow=True)
    libc.attach(libc.new_mount("tmpfs", "mode=700"), memory)
    requests = {
        "socket": _socket_of,
        "name server": name_server,
        "layer": _layer,
        "refresh": _refresh,
        "empty": _empty,
    }
    agent, sandbox = _socket.socket(fileno=0), os.readlink("/proc/self/ns/ipc")
    try:
        agent.send(b".")
        while request := agent.recv(_MESSAGE_BYTES):
            name, *arguments = marshal.loads(request)
            try:
                made = requests[name](*arguments)  # type: ignore[operator]
            except OSError:
                agent.send(b"!")
                continue
            processes.send_descriptor(agent, made)
            os.close(made)
    finally:
        processes.kill_members(sandbox, but=os.getpid())
