"""The file system as a confined command sees it. Each command builds its own, from the sandbox's."""

import os
import stat

from bash_agent.sandbox.jail import libc
from bash_agent.sandbox.jail.calls import status_of
from bash_agent.sandbox.jail.libc import NO_DEVICES, NO_SETUID, READ_ONLY
from bash_agent.sandbox.jail.start import DEVICES

Orders = dict[str, list[str]]
"""What `sandbox` wants for one command, where each key is explained."""


def seal() -> None:
    """Make all that is mounted read-only, with only harmless devices and terminals of its own."""
    devices = {path: libc.copy_mount(path, READ_ONLY) for path in DEVICES}
    libc.limit_mount("/", READ_ONLY | NO_SETUID | NO_DEVICES)
    for path, copy in devices.items():
        libc.attach(copy, path)
    libc.call("mount", b"devpts", b"/dev/pts", b"devpts", 0, b"newinstance,ptmxmode=0666,mode=620")
    if not os.path.islink("/dev/ptmx"):
        libc.attach(libc.copy_mount("/dev/pts/ptmx", 0), "/dev/ptmx")


def build(orders: Orders) -> None:
    # These are copied while they still have their rights.
    limits = NO_SETUID | NO_DEVICES
    writable = {path: libc.copy_mount(path, limits) for path in [*orders["writable"], *orders["private"]]}
    tmp, real_tmp = libc.copy_mount(orders["tmp"][0], limits), os.open("/tmp", os.O_PATH)
    seal()
    blank_file, blank_folder = orders["blank"]
    blanks = os.open(os.path.dirname(blank_file), os.O_PATH)

    libc.attach(tmp, "/tmp")
    show(orders["shown"], real_tmp, "/tmp")
    for path in sorted(writable):
        libc.attach(writable[path], path)
    for path in orders["pinned"]:  # a mount point cannot be renamed or removed
        _cover(path, path, 0)
    for path in orders["read_only"]:
        _cover(path, path, READ_ONLY)
    for path in orders["hidden"]:
        _cover(path, os.path.basename(blank_folder if os.path.isdir(path) else blank_file), READ_ONLY, blanks)


def show(names: list[str], real: int, folder: str) -> None:
    """Mount entries of the `real` folder read-only on their stand-ins in `folder`."""
    for name in names:
        try:
            libc.attach(libc.copy_mount(name, READ_ONLY, real), f"{folder}/{name}")
        except OSError:  # it has vanished since it was listed
            continue


def hide(paths: list[str]) -> None:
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
