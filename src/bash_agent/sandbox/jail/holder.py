"""The process that keeps a conversation's namespaces alive. Its stdin is a socket to the agent."""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow
import _socket
import os

from bash_agent.sandbox.jail import libc, namespaces, overlays, processes


def _make_private(folders: tuple[str, ...], on_disk: str) -> None:
    """Each starts with its real content if it takes an overlay, or else empty."""
    _, made = overlays.make({folder: overlays.top_mode(folder) for folder in folders}, on_disk, "50%")
    for folder in folders:
        if os.path.isdir(folder):  # not if it was inside one that is now empty
            libc.attach(made.get(folder) or libc.new_mount("tmpfs"), folder)


def main(bwrap: str, on_disk: str, *private: str) -> None:
    """Hands out sockets of its network, one for each byte. When the agent is gone, it ends all inside.

    It keeps its capabilities, which puts it out of a command's reach.
    """
    namespaces.enter(int(bwrap), follow=True)
    _make_private(private, on_disk)
    agent, sandbox = _socket.socket(fileno=0), os.readlink("/proc/self/ns/ipc")
    try:
        agent.send(b".")
        while family := agent.recv(1):
            processes.send_descriptor(agent, (made := _socket.socket(family[0])).fileno())
            made.close()
    finally:
        while others := set(processes.members(sandbox)) - {os.getpid()}:
            for process in others:
                try:
                    os.kill(process, _signal.SIGKILL)
                except ProcessLookupError:
                    continue
