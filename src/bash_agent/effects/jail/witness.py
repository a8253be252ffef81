"""Notices what a rehearsed command tries and cannot do, even when it hides the error.

Writes are let through, for the read-only mounts and Landlock to refuse.
"""

import errno
import os
import stat

from bash_agent.effects.jail import overlay_repairs, overlays, sockets
from bash_agent.effects.jail.calls import (
    ALTERS,
    CHANGING,
    LINKS,
    MAKES,
    OPENS,
    OWN_DESCRIPTORS,
    REMOVES,
    RENAMES,
    Call,
    in_resolved_folder,
    status_of,
)
from bash_agent.effects.jail.seccomp import ALL_BITS, ALLOW, NOTIFY, rules

KEYBOARD_FLAGS = os.O_RDONLY | os.O_APPEND
"""Tells the command's standard input from a /dev/null that it opens itself."""

WATCHED = [
    *rules(ALLOW, "open", (1, os.O_DIRECTORY, os.O_DIRECTORY)),
    *rules(ALLOW, "openat", (2, os.O_DIRECTORY, os.O_DIRECTORY)),
    *rules(ALLOW, "read", (2, ALL_BITS, 1)),  # the shell reads a pipe byte by byte
    *rules(NOTIFY, "read", (0, ALL_BITS, 0)),
    *rules(NOTIFY, " ".join(["kill execve fallocate", *OPENS, CHANGING])),
    *sockets.WATCHED,
]
_MOST_NOTES = 200
_FREES_SPACE = 0x2 | 0x8  # FALLOC_FL_PUNCH_HOLE and FALLOC_FL_COLLAPSE_RANGE


def _signals_outside(target: int, number: int) -> bool:
    if target in (-1, 1):
        return True
    if os.path.exists(f"/proc/{abs(target) or 1}"):
        return False
    # zsh asks after children that have ended. This file ends with the last pid given out in here.
    with open("/proc/loadavg", "rb") as file:
        return number != 0 or abs(target) > int(file.read().split()[-1])


def _is_shell_starting(thread: int, flags: int) -> bool:
    """Each looks for a terminal, and needs none: bash without blocking, and zsh to read and write."""
    with open(f"/proc/{thread}/comm", "rb") as file:
        return bool(flags & os.O_NONBLOCK or (flags & os.O_RDWR and file.read() == b"zsh\n"))


class Witness:
    def __init__(self, report: int, workspace: str, room: overlays.Room, fixed: set[str]) -> None:
        """`fixed` are mount points here alone, so that only here they cannot be removed or replaced."""
        self._report, self._room, self._fixed = report, room, fixed
        self._links = overlay_repairs.HardLinks(workspace)
        self._noted: set[tuple[str, str]] = set()
        self._sockets = sockets.Sockets(lambda _call, kind, subject: self._note(kind, subject))
        with open("/proc/self/uid_map", "rb") as file:
            in_user_namespace = file.read().split()[2] != b"%d" % ALL_BITS
        self._stranger = 65534 if in_user_namespace and 65534 not in (os.getuid(), os.getgid()) else None

    def report(self, kind: str, first: str = "", second: str = "") -> None:
        os.write(self._report, os.fsencode(f"{kind}\0{first}\0{second}\0"))

    def _note(self, kind: str, subject: str = "") -> None:
        subject = os.path.realpath(subject) if subject.startswith("/") else subject
        if "/__pycache__" in subject:  # Python does without
            return
        # Past the limit, only the first of each kind is told.
        key = kind, subject if len(self._noted) < _MOST_NOTES else ""
        if key not in self._noted:
            self._noted.add(key)
            self.report(kind, subject)

    def answer(self, call: Call) -> int | None:
        if call.name in sockets.CALLS:
            return self._sockets.answer(call)
        try:
            return self._inspect(call)
        except PermissionError as error:
            if str(error.filename).endswith("/mem"):
                self._note("hidden")
        except (OSError, OverflowError, ValueError):  # the call is about to fail in the same way
            pass
        return 0

    def _inspect(self, call: Call) -> int:
        name = call.name
        if name in OPENS:
            return self._open(call)
        if name in ALTERS:
            self._alter(call.path(ALTERS[name]), follow=call.follows_links, creates=name == "creat")
        elif name in MAKES:
            is_new = not status_of(path := call.path(MAKES[name]), follow=False)
            if is_new and self._enter(path) and name in LINKS:
                return self._link(call.path(LINKS[name]))
        elif name in REMOVES:
            self._links.learn(path := call.path(REMOVES[name]), os.lstat(path))
            self._enter(path)
        elif name in RENAMES:
            self._rename(*(in_resolved_folder(call.path(place)) for place in RENAMES[name]))
        elif name == "execve":
            if program := call.privileged_program():
                self._note("program", program)
        elif name == "read":
            self._read(call.thread)
        elif name == "fallocate":  # it would pass the cap at one stroke
            if not call.arguments[1] & _FREES_SPACE and call.arguments[3] >= self._room.left():
                self._note("disk")
                return errno.ENOSPC
        elif _signals_outside(call.integer(0), call.integer(1)):
            self._note("signal")
        return 0

    def _link(self, source: str) -> int:
        # A link in an overlay gets a new inode, which `git clone` takes for tampering. Refused, it copies.
        if "/objects/" in source and os.path.exists(source.rpartition("/objects/")[0] + "/HEAD"):
            return errno.EXDEV
        self._links.keep_together(source, os.lstat(source))
        return 0

    def _open(self, call: Call) -> int:
        path, flags = call.path(OPENS[call.name]), call.open_flags
        if flags & os.O_PATH or path.startswith((*OWN_DESCRIPTORS, f"/proc/{call.thread}/fd/")):
            return 0
        status = status_of(path)
        if status and stat.S_ISFIFO(status.st_mode) and os.statvfs(path).f_flag & os.ST_RDONLY:
            # Even opening it to read would wake a real writer, and take its data.
            self._note("socket")
            return errno.EACCES
        if path == "/dev/tty" and _is_shell_starting(call.thread, flags):
            return 0
        if path == "/dev/tty":
            self._note("keyboard")
        elif flags & (os.O_ACCMODE | os.O_TRUNC) or (flags & os.O_CREAT and not status):
            self._alter(path, creates=bool(flags & os.O_CREAT), copies=not flags & os.O_TRUNC)
        return 0

    def _read(self, process: int) -> None:
        if ("keyboard", "") not in self._noted and os.readlink(f"/proc/{process}/fd/0") == "/dev/null":
            with open(f"/proc/{process}/fdinfo/0", "rb") as file:
                if int(file.read().split()[3], 8) & KEYBOARD_FLAGS:
                    self._note("keyboard")

    def _alter(self, path: str, *, follow: bool = True, creates: bool = False, copies: bool = True) -> None:
        status = status_of(path, follow=follow)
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
        if self._fixed and (entry := in_resolved_folder(path)) in self._fixed:
            self.report("outside", entry)
            return False
        return self._check(path, folder, os.stat(folder), 0)

    def _check(self, path: str, changed: str, status: os.stat_result, size: int) -> bool:
        """Whether the overlay can take a change to `changed`, which it must first copy."""
        volume = os.statvfs(changed)
        if volume.f_flag & os.ST_RDONLY or not volume.f_blocks:
            self._note("outside", path)
        elif self._stranger in (status.st_uid, status.st_gid):
            self._note("owner", changed)
        elif self._room.left() <= size:
            self._note("disk")
        else:
            return True
        return False

    def _rename(self, source: str, target: str) -> None:
        status = os.lstat(source)
        if not (self._enter(source) & self._enter(target)):
            return
        if stat.S_ISDIR(status.st_mode):
            try:
                overlay_repairs.make_movable(source, self._links)
            except OSError as error:
                self._note("disk" if error.errno == errno.ENOSPC else "unmovable", source)
        elif stat.S_ISREG(status.st_mode) and self._check(source, source, status, status.st_size):
            self._links.keep_together(source, status)
        if replaced := status_of(target, follow=False):
            self._links.learn(target, replaced)
        self.report("rename", source, target)
