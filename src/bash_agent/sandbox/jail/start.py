"""What a command is started with, whether it is rehearsed, confined or only recorded."""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow
import os

DEVICES = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"]
WRITABLE_DEVICES = ["/dev/null", "/dev/zero", "/dev/full", "/dev/pts", "/dev/ptmx"]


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
