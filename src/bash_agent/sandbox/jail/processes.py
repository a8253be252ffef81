"""Processes: reading about them in /proc, passing descriptors between them, and preparing one for exec."""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow
import _socket
import os
import struct


def numbers() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def name_and_status(process: int | str) -> tuple[bytes, list[bytes]]:
    """The fields begin with its state, parent, group and session."""
    with open(f"/proc/{process}/stat", "rb", buffering=0) as file:
        name, _, fields = file.read().partition(b"(")[2].rpartition(b")")
    return name, fields.split()


def mount_number(descriptor: int) -> int:
    with open(f"/proc/self/fdinfo/{descriptor}", "rb") as file:
        return int(file.read().partition(b"mnt_id:")[2].split()[0])


def is_inside(process: int | str, sandbox: str) -> bool:
    """A sandbox is known by its IPC namespace, which even a command that has the network shares."""
    try:
        return os.readlink(f"/proc/{process}/ns/ipc") == sandbox
    except OSError:
        return False


def members(sandbox: str) -> list[int]:
    return [process for process in numbers() if is_inside(process, sandbox)]


def kill_members(sandbox: str, *, but: int) -> None:
    while others := set(members(sandbox)) - {but}:
        for process in others:
            try:
                os.kill(process, _signal.SIGKILL)
            except ProcessLookupError:
                continue


def send_descriptor(channel: _socket.socket, descriptor: int) -> None:
    channel.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", descriptor))])


def receive_descriptor(channel: _socket.socket) -> int:
    _, extras, _, _ = channel.recvmsg(1, _socket.CMSG_LEN(4), _socket.MSG_CMSG_CLOEXEC)
    if not extras:
        raise ConnectionError("the other side has ended")
    return int(struct.unpack("i", extras[0][2])[0])


def own_environment() -> dict[bytes, bytes]:
    """Python adds LC_CTYPE to its own when it starts in the C locale."""
    with open("/proc/self/environ", "rb") as file:
        return dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0") if entry)


def close_all_but(keep: set[int]) -> None:
    for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - keep:
        os.closerange(descriptor, descriptor + 1)


def restore_signals() -> None:
    """Python ignores these two, and what is ignored stays so across exec."""
    _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
    _signal.signal(_signal.SIGXFSZ, _signal.SIG_DFL)
