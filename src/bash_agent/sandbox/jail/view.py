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
    sources = {path: _source(path, spec) for path in spec.writable} | dict(spec.layers)
    writable = {path: libc.copy_mount(source, limits) for path, source in sources.items()}
    copies = _files_with(dict(spec.copies))
    tmp, real_tmp = libc.copy_mount(spec.tmp, limits), os.open("/tmp", os.O_PATH)
    seal()
    blanks = os.open(control, os.O_PATH)

    libc.attach(tmp, "/tmp")
    show(spec.shown_in_tmp, real_tmp, "/tmp")
    read_only = set(spec.read_only)
    # Outer ones first, since a writable folder may lie in a read-only one as well as the reverse.
    for path in sorted({*writable, *read_only, *spec.pinned}):
        if path in writable:
            libc.attach(writable[path], path)
        if path in read_only or path not in writable:  # a mount point cannot be renamed or removed
            _cover(path, path, READ_ONLY if path in read_only else 0)
    for path, copy in copies.items():
        libc.attach(copy, path)
    for path in (*spec.hidden, control):
        _cover(path, BLANK_FOLDER if os.path.isdir(path) else BLANK_FILE, READ_ONLY, blanks)


def _source(folder: str, spec: "SandboxSpec") -> str:
    """In a draft, all that is writable comes from its overlays."""
    if not spec.draft:
        return folder
    top, point = max(each for each in spec.draft_layers if f"{folder}/".startswith(f"{each[0]}/"))
    return point + folder.removeprefix(top)


def _files_with(contents: dict[str, str]) -> dict[str, int]:
    """For each path, a detached read-only file that no other command can reach."""
    if not contents:
        return {}
    libc.attach(libc.new_mount("tmpfs"), "/dev/pts")  # only what is attached can be copied
    files = {}
    for number, (path, content) in enumerate(contents.items()):
        with open(os.open(name := f"/dev/pts/{number}", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(os.fsencode(content))
        files[path] = libc.copy_mount(name, READ_ONLY)
    libc.detach("/dev/pts")
    return files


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
