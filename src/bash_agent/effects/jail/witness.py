"""Notices what a rehearsed command tries and cannot do, even when it hides the error.

Seccomp holds each watched call until the witness has looked at it. Sockets are always refused here.
Writes are let through, for the read-only mounts and Landlock to refuse.
"""

import errno
import fcntl
import os
import stat
import struct

from bash_agent.effects.jail import overlay_repairs
from bash_agent.effects.jail.libc import AT_FDCWD
from bash_agent.effects.jail.seccomp import ALL_BITS, ALLOW, NOTIFY, NUMBERS, rules

KEYBOARD_FLAGS = os.O_RDONLY | os.O_APPEND
"""Tells the command's standard input from a /dev/null that it opens itself."""

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_AF_UNIX, _SOCK_STREAM, _AT_SYMLINK_NOFOLLOW = 1, 1, 0x100
_NAME_SERVICES = ("/var/run/nscd/", "/run/nscd/", "/run/systemd/userdb/", "/var/lib/sss/")
_OWN_DESCRIPTORS = ("/dev/std", "/dev/fd/", "/proc/self/fd/", "/proc/thread-self/fd/")

# Where a call keeps a path: the arguments that hold its folder's descriptor and its text.
Place = tuple[int | None, int | None]
_PLAIN, _AT, _DESCRIPTOR = (None, 0), (0, 1), (0, None)


def _table(*rows: tuple[str, Place]) -> dict[str, Place]:
    return {call: place for calls, place in rows for call in calls.split()}


_OPENS = _table(("open", _PLAIN), ("openat openat2", _AT))
_ALTERS = _table(
    ("creat truncate chmod chown lchown utime utimes setxattr lsetxattr removexattr lremovexattr", _PLAIN),
    ("fchmodat fchmodat2 fchownat futimesat utimensat setxattrat removexattrat", _AT),
    ("fchmod fchown fsetxattr fremovexattr", _DESCRIPTOR),
)
_MAKES = _table(
    ("mkdir mknod", _PLAIN),
    ("mkdirat mknodat", _AT),
    ("link symlink", (None, 1)),
    ("linkat", (2, 3)),
    ("symlinkat", (1, 2)),
)
_LINKS = {"link": _PLAIN, "linkat": _AT}
_REMOVES = _table(("unlink rmdir", _PLAIN), ("unlinkat", _AT))
_RENAMES = {"rename": (_PLAIN, (None, 1)), "renameat": (_AT, (2, 3)), "renameat2": (_AT, (2, 3))}
_FLAGS_ARGUMENT = {"utimensat": 3, "fchmodat2": 3, "fchownat": 4}
_NAMES = {number: name for name, number in NUMBERS.items()}

WATCHED = [
    *rules(ALLOW, "open", (1, os.O_DIRECTORY, os.O_DIRECTORY)),
    *rules(ALLOW, "openat", (2, os.O_DIRECTORY, os.O_DIRECTORY)),
    *rules(ALLOW, "read", (2, ALL_BITS, 1)),  # the shell reads a pipe byte by byte
    *rules(NOTIFY, "read", (0, ALL_BITS, 0)),
    # The C library opens such a socket to look up user names, so only its `connect` tells anything.
    *rules(ALLOW, "socket", (0, ALL_BITS, _AF_UNIX), (1, 0xF, _SOCK_STREAM)),
    *rules(NOTIFY, " ".join(["socket connect kill", *_OPENS, *_ALTERS, *_MAKES, *_REMOVES, *_RENAMES])),
]


def _status(path: str, *, follow: bool = True) -> os.stat_result | None:
    try:
        return os.stat(path, follow_symlinks=follow)
    except OSError:
        return None


def _resolve_folder(path: str) -> str:
    folder, name = os.path.split(path.rstrip("/") or "/")
    descriptor = os.open(folder, os.O_PATH)
    try:
        return os.path.join(os.readlink(f"/proc/self/fd/{descriptor}"), name)
    finally:
        os.close(descriptor)


class _Call:
    def __init__(self, process: int, name: str, arguments: list[int]) -> None:
        self.process, self.name, self.arguments = process, name, arguments

    def integer(self, index: int) -> int:
        return ((self.arguments[index] & ALL_BITS) ^ 0x80000000) - 0x80000000

    def memory(self, index: int, size: int) -> bytes:
        descriptor = os.open(f"/proc/{self.process}/mem", os.O_RDONLY)
        try:
            return os.pread(descriptor, size, self.arguments[index])
        finally:
            os.close(descriptor)

    def path(self, place: Place) -> str:
        """The path as the caller would resolve it."""
        folder, text = place
        path = ""
        if text is not None and self.arguments[text]:
            path = os.fsdecode(self.memory(text, 4096).partition(b"\0")[0])
        if path.startswith("/"):
            return path
        at = AT_FDCWD if folder is None else self.integer(folder)
        base = f"/proc/{self.process}/cwd" if at == AT_FDCWD else f"/proc/{self.process}/fd/{at}"
        return f"{base}/{path}" if path else os.readlink(base)


class Witness:
    def __init__(self, report: int, workspace: str) -> None:
        self._report = report
        self._links = overlay_repairs.HardLinks(workspace)
        self._noted: set[str] = set()
        with open("/proc/self/uid_map", "rb") as file:
            in_user_namespace = file.read().split()[2] != b"%d" % ALL_BITS
        self._stranger = 65534 if in_user_namespace and 65534 not in (os.getuid(), os.getgid()) else None

    def report(self, kind: str, first: str = "", second: str = "") -> None:
        os.write(self._report, os.fsencode(f"{kind}\0{first}\0{second}\0"))

    def _note(self, kind: str, path: str = "") -> None:
        if kind not in self._noted:
            self._noted.add(kind)
            self.report(kind, os.path.realpath(path) if path else "")

    def serve(self, listener: int) -> None:
        try:  # noqa: SIM105  # contextlib is slow to import
            fcntl.ioctl(listener, _SET_FLAGS, 1)  # switch on the same core: faster, from Linux 6.6
        except OSError:
            pass
        while True:
            request = bytearray(80)
            try:
                fcntl.ioctl(listener, _RECEIVE, request)
                ticket, process, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", request)
                error = self._answer(_Call(process, _NAMES[number], arguments))
                fcntl.ioctl(listener, _SEND, struct.pack("QqiI", ticket, 0, -error, not error))
            except OSError:  # the caller was killed meanwhile
                continue

    def _answer(self, call: _Call) -> int:
        """The error to return, or 0 to let the call go on."""
        refusal = errno.EACCES if call.name in ("socket", "connect") else 0
        if call.process == 1:  # the supervisor
            return refusal
        try:
            return self._inspect(call) or refusal
        except PermissionError as error:
            if str(error.filename).endswith("/mem"):
                self._note("hidden")
        except (OSError, OverflowError, ValueError):  # the call is about to fail in the same way
            pass
        return refusal

    def _inspect(self, call: _Call) -> int:
        name = call.name
        if name in _OPENS:
            return self._open(call)
        if name in _ALTERS:
            flags = call.arguments[_FLAGS_ARGUMENT[name]] if name in _FLAGS_ARGUMENT else 0
            follow = not (name.startswith("l") or flags & _AT_SYMLINK_NOFOLLOW)
            self._alter(call.path(_ALTERS[name]), follow=follow, creates=name == "creat")
        elif name in _MAKES:
            if (
                not _status(path := call.path(_MAKES[name]), follow=False)
                and self._enter(path)
                and name in _LINKS
            ):
                self._links.keep_together(source := call.path(_LINKS[name]), os.lstat(source))
        elif name in _REMOVES:
            self._links.learn(path := call.path(_REMOVES[name]), os.lstat(path))
            self._enter(path)
        elif name in _RENAMES:
            self._rename(*(_resolve_folder(call.path(place)) for place in _RENAMES[name]))
        elif name == "read":
            self._read(call.process)
        elif name == "kill":
            if call.integer(0) in (-1, 1) or not os.path.exists(f"/proc/{abs(call.integer(0)) or 1}"):
                self._note("signal")
        elif name == "socket":
            self._note("socket" if call.integer(0) == _AF_UNIX else "network")
        else:
            address = os.fsdecode(call.memory(1, min(call.integer(2), 110))[2:].partition(b"\0")[0])
            if not address.startswith(_NAME_SERVICES):
                self._note("socket")
        return 0

    def _open(self, call: _Call) -> int:
        path = call.path(_OPENS[call.name])
        if call.name == "openat2":
            flags = int.from_bytes(call.memory(2, 8), "little")
        else:
            flags = call.arguments[1 if call.name == "open" else 2]
        if flags & os.O_PATH or path.startswith(_OWN_DESCRIPTORS):
            return 0
        status = _status(path)
        if status and stat.S_ISFIFO(status.st_mode) and os.statvfs(path).f_flag & os.ST_RDONLY:
            # Even opening it to read would wake a real writer, and take its data.
            self._note("socket")
            return errno.EACCES
        if path == "/dev/tty" and not flags & os.O_NONBLOCK:  # bash itself tries it without blocking
            self._note("keyboard")
        elif flags & (os.O_ACCMODE | os.O_TRUNC) or (flags & os.O_CREAT and not status):
            self._alter(path, creates=bool(flags & os.O_CREAT), copies=not flags & os.O_TRUNC)
        return 0

    def _read(self, process: int) -> None:
        if "keyboard" not in self._noted and os.readlink(f"/proc/{process}/fd/0") == "/dev/null":
            with open(f"/proc/{process}/fdinfo/0", "rb") as file:
                if int(file.read().split()[3], 8) & KEYBOARD_FLAGS:
                    self._note("keyboard")

    def _alter(self, path: str, *, follow: bool = True, creates: bool = False, copies: bool = True) -> None:
        status = _status(path, follow=follow)
        if status is None:
            if creates:
                self._enter(os.path.realpath(path) if os.path.islink(path) else path)
        elif stat.S_ISLNK(status.st_mode):
            self._enter(path)
        elif stat.S_ISCHR(status.st_mode) and not os.statvfs(path).f_flag & os.ST_NODEV:
            return
        elif self._check(
            path, path, status, status.st_size if copies else 0
        ) and not self._links.keep_together(path, status):
            self._note("links", path)

    def _enter(self, path: str) -> bool:
        """Check a change to the folder that holds `path`."""
        folder = os.path.dirname(path.rstrip("/"))
        if folder == "/dev":
            self._note("outside", path)
        return self._check(path, folder, os.stat(folder), 0)

    def _check(self, path: str, changed: str, status: os.stat_result, size: int) -> bool:
        """Whether the overlay can take a change to `changed`, which it must first copy."""
        volume = os.statvfs(changed)
        if volume.f_flag & os.ST_RDONLY or not volume.f_blocks:
            self._note("outside", path)
        elif self._stranger in (status.st_uid, status.st_gid):
            self._note("owner", changed)
        elif volume.f_bavail * volume.f_frsize <= size:
            self._note("disk")
        else:
            return True
        return False

    def _rename(self, source: str, target: str) -> None:
        status = os.lstat(source)
        if not (self._enter(source) and self._enter(target)):
            return
        if stat.S_ISDIR(status.st_mode):
            try:
                overlay_repairs.make_movable(source, self._links)
            except OSError as error:
                self._note("disk" if error.errno == errno.ENOSPC else "unmovable", source)
        elif stat.S_ISREG(status.st_mode) and self._check(source, source, status, status.st_size):
            self._links.keep_together(source, status)
        if replaced := _status(target, follow=False):
            self._links.learn(target, replaced)
        self.report("rename", source, target)
