"""What a command is started with, in a rehearsal and in the sandbox alike."""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow

DEVICES = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"]
WRITABLE_DEVICES = ["/dev/null", "/dev/zero", "/dev/full", "/dev/pts", "/dev/ptmx"]


def restore_signals() -> None:
    """Python ignores these two, and what is ignored stays so across exec."""
    _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
    _signal.signal(_signal.SIGXFSZ, _signal.SIG_DFL)
