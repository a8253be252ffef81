"""Inside the sandbox: close what a read-only mount leaves open, then become the command."""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow
import fcntl
import os
import stat

from bash_agent.effects.jail import landlock, libc, seccomp

DEVICES = ["/dev/null", "/dev/zero", "/dev/full", "/dev/pts"]


def _output_files() -> list[str]:
    """What `> /dev/stdout` and `> /dev/stderr` open, if it is something that Landlock guards."""
    return [
        f"/proc/self/fd/{descriptor}"
        for descriptor in (1, 2)
        if stat.S_IFMT(os.fstat(descriptor).st_mode) in (stat.S_IFREG, stat.S_IFCHR)
        and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    ]


def restore_signals() -> None:
    """Python ignores these two, and what is ignored stays so across exec."""
    _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
    _signal.signal(_signal.SIGXFSZ, _signal.SIG_DFL)


def main(workspace: str, *command: str) -> None:
    # Python adds LC_CTYPE to its own environment when it starts in the C locale.
    with open("/proc/self/environ", "rb") as file:
        environment = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0") if entry)
    libc.demote_root()
    writable = [workspace, "/tmp", "/dev/shm", "/dev/tty", *DEVICES, *_output_files()]
    landlock.restrict(writable, scoped=True)
    seccomp.install(seccomp.EVERY_WALL + seccomp.NO_SOCKETS_OR_KEYS + seccomp.OWN_LIMITS_ONLY)
    restore_signals()
    os.execvpe(command[0], command, environment)
