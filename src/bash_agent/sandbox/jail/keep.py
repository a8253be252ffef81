"""The process that holds a conversation's sandbox open. Its stdin is a socket to the agent."""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow
import _socket
import os
import struct

from bash_agent.sandbox.jail import libc, namespaces, overlays


def is_inside(process: int | str, sandbox: str) -> bool:
    """A sandbox is known by its IPC namespace, which even a command that has the network shares."""
    try:
        return os.readlink(f"/proc/{process}/ns/ipc") == sandbox
    except OSError:
        return False


def members(sandbox: str) -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and is_inside(name, sandbox)]


def send_descriptor(channel: _socket.socket, descriptor: int) -> None:
    channel.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", descriptor))])


def receive_descriptor(channel: _socket.socket) -> int:
    _, extras, _, _ = channel.recvmsg(1, _socket.CMSG_LEN(4), _socket.MSG_CMSG_CLOEXEC)
    if not extras:
        raise ConnectionError("the other side has ended")
    return int(struct.unpack("i", extras[0][2])[0])


def _make_private(folders: tuple[str, ...], on_disk: str) -> None:
    """Each starts with its real content if it takes an overlay, or else empty."""
    _, made = overlays.make({folder: overlays.top_mode(folder) for folder in folders}, on_disk, "50%")
    for folder in folders:
        if os.path.isdir(folder):  # not if it was inside one that is now empty
            libc.attach(made.get(folder) or libc.new_mount("tmpfs"), folder)


def main(holder: str, on_disk: str, *private: str) -> None:
    """Hands out sockets of its network, one for each byte. When the agent is gone, it ends all inside.

    It keeps its capabilities, which puts it out of a command's reach.
    """
    namespaces.enter(int(holder), follow=True)
    _make_private(private, on_disk)
    agent, sandbox = _socket.socket(fileno=0), os.readlink("/proc/self/ns/ipc")
    try:
        agent.send(b".")
        while family := agent.recv(1):
            send_descriptor(agent, (made := _socket.socket(family[0])).fileno())
            made.close()
    finally:
        while others := set(members(sandbox)) - {os.getpid()}:
            for process in others:
                try:
                    os.kill(process, _signal.SIGKILL)
                except ProcessLookupError:
                    continue
