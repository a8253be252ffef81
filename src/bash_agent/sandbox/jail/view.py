"""The file system as a confined or rehearsed command sees it, built from its `SandboxSpec`."""

import marshal
import os
import stat
from types import SimpleNamespace

from bash_agent.sandbox.jail import libc
from bash_agent.sandbox.jail.calls import status_of
from bash_agent.sandbox.jail.libc import NO_DEVICES, NO_SETUID, READ_ONLY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from bash_agent.core import SandboxSpec

_DEVICES = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"]
WRITABLE_DEVICES = ["/dev/null", "/dev/zero", "/dev/full", "/dev/pts", "/dev/ptmx"]
BLANK_FILE, BLANK_FOLDER = "blank.txt", "blank"
"""What a confined command sees in place of a hidden path."""


def load_spec(content: bytes) -> "SandboxSpec":
    """From `spec.dump_spec`. The result has the same fields, and spares the import of `dataclasses`."""
    return SimpleNamespace(**marshal.loads(content))  # type: ignore[return-value]


def seal() -> None:
    """Make all that is mounted read-only, with only harmless devices and terminals of its own."""
    devices = {path: libc.copy_mount(path, READ_ONLY) for path in _DEVICES}
    libc.limit_mount("/", READ_ONLY | NO_SETUID | NO_DEVICES)
    for path, copy in devices.items():
        libc.attach(copy, path)
    libc.call("mount", b"devpts", b"/dev/pts", b"devpts", 0, b"newinstance,ptmxmode=0666,mode=620")
    if not os.path.islink("/dev/ptmx"):
        libc.attach(libc.copy_mount("/dev/pts/ptmx", 0), "/dev/ptmx")


def build(spec: "SandboxSpec", control: str) -> None:
    """For a confined command. The folder `control` holds `BLANK_FILE` and `BLANK_FOLDER`."""
    # These are copied while they are still writable.
    limits = NO_SETUID | NO_DEVICES
    writable = {path: libc.copy_mount(path, limits) for path in (*spec.writable, *spec.private)}
    tmp, real_tmp = libc.copy_mount(spec.tmp, limits), os.open("/tmp", os.O_PATH)
    seal()
    blanks = os.open(control, os.O_PATH)

    libc.attach(tmp, "/tmp")
    show(spec.shown_in_tmp, real_tmp, "/tmp")
    for path in sorted(writable):
        libc.attach(writable[path], path)
    for path in spec.pinned:  # a mount point cannot be renamed or removed
        _cover(path, path, 0)
    for path in spec.read_only:
        _cover(path, path, READ_ONLY)
    for path in spec.hidden:
        _cover(path, BLANK_FOLDER if os.path.isdir(path) else BLANK_FILE, READ_ONLY, blanks)


def show(names: "Iterable[str]", real: int, folder: str) -> None:
    """Mount entries of the `real` folder read-only on their mount points in `folder`."""
    for name in names:
        try:
            libc.attach(libc.copy_mount(name, READ_ONLY, real), f"{folder}/{name}")
        except OSError:  # it has vanished since it was listed
            continue


def hide(paths: "Iterable[str]") -> None:
    """Cover each path with an empty folder, or a file of zeros that passes the same tests as it does."""
    blanks = libc.new_mount("tmpfs")
    libc.attach(os.dup(blanks), "/dev/pts")  # only what is attached can be copied
    for number, path in enumerate(paths):
        if not (status := status_of(path)):
            continue
        if stat.S_ISDIR(status.st_mode):
            os.mkdir(blank := f"/dev/pts/{number}")
        else:
            os.mknod(blank := f"/dev/pts/{number}")
            os.truncate(blank, status.st_size)
        os.chmod(blank, stat.S_IMODE(status.st_mode))
        os.utime(blank, ns=(status.st_atime_ns, status.st_mtime_ns))
        _cover(path, str(number), READ_ONLY, blanks)
    libc.detach("/dev/pts")
    os.close(blanks)


def _cover(path: str, source: str, limits: int, folder: int = libc.AT_FDCWD) -> None:
    try:
        libc.attach(libc.copy_mount(source, limits, folder), path)
    except OSError:
        # What has vanished since it was listed needs no cover, and nor does what is already out of reach.
        if os.path.lexists(path):
            raise
