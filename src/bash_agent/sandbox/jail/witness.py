"""Notices what a rehearsed command tries and cannot do, even when it hides the error.

Writes are let through, for the read-only mounts and Landlock to refuse.
"""

import errno
import os
import stat
import struct

from bash_agent.sandbox.jail import neighbours, overlays, privileges, programs, sockets
from bash_agent.sandbox.jail.calls import (
    ALTERS,
    CHANGING,
    EXCHANGE,
    LINKS,
    MAKES,
    NO_REPLACE,
    OPENS,
    OWN_DESCRIPTORS,
    REMOVES,
    RENAMES,
    RUNS,
    Call,
    Place,
    in_resolved_folder,
    resolved,
    status_of,
)
from bash_agent.sandbox.jail.moves import Mover
from bash_agent.sandbox.jail.overlay_repairs import HardLinks
from bash_agent.sandbox.jail.seccomp import ALL_BITS, ALLOW, HIGH_HALF, NOTIFY, SyscallRule, rules
from bash_agent.sandbox.jail.secrets import SecretError, Secrets
from bash_agent.sandbox.jail.stand_ins import COPY_BYTES, StandIns, TooLargeError

KEYBOARD_FLAGS = os.O_RDONLY | os.O_APPEND
"""Tells the command's standard input from a /dev/null that it opens itself."""

_MOST_NOTES = 200
_MOST_INTERPRETERS = 5
_KEEP_SIZE = 0x1
_FREES_SPACE = 0x2 | 0x8  # FALLOC_FL_PUNCH_HOLE and FALLOC_FL_COLLAPSE_RANGE
_WRITABLE, _SHARED = 2, 1


def watched(*, with_secrets: bool) -> list[SyscallRule]:
    folders = NOTIFY if with_secrets else ALLOW
    return [
        *rules(ALLOW, "read", (2, ALL_BITS, 1)),  # the shell reads a pipe byte by byte
        *rules(NOTIFY, "read", (0, ALL_BITS, 0)),
        # From 4 GiB of private memory on, the supervisor's limit refuses even a mere reservation.
        *rules(ALLOW, "mmap", (1 + HIGH_HALF, ALL_BITS, 0)),
        *rules(NOTIFY, "mmap", (2, _WRITABLE, _WRITABLE), (3, _SHARED, 0)),
        *neighbours.WATCHED,
        *rules(folders, "openat", (2, os.O_DIRECTORY, os.O_DIRECTORY)),
        *rules(NOTIFY, " ".join(["kill fallocate ftruncate", *RUNS, *OPENS, CHANGING])),
        *privileges.WATCHED,
        *sockets.WATCHED,
    ]


def _is_shell_starting(call: Call, flags: int) -> bool:
    """Each looks for a terminal, and needs none: bash without blocking, and zsh to read and write."""
    return bool(flags & os.O_NONBLOCK or (flags & os.O_RDWR and call.program() == "zsh"))


class Witness:
    def __init__(
        self,
        report: int,
        workspace: str,
        shell: int,
        layers: overlays.Layers,
        room: overlays.Room,
        fixed: set[str],
        secrets: Secrets | None,
    ) -> None:
        """`fixed` are mount points here alone, so that only here they cannot be removed or replaced."""
        self._report, self._layers, self._room, self._fixed = report, layers, room, fixed
        self._secrets = secrets
        self._links = HardLinks(workspace)
        self._stand_ins = StandIns(layers, room, self.report)
        self._mover = Mover(self._links, self._stand_ins, secrets.check if secrets else lambda *_: None)
        self._neighbours = neighbours.Neighbours(shell)
        self._noted: set[tuple[str, str, str]] = set()
        self._sockets = sockets.Sockets(lambda _call, kind, subject: self._note(kind, subject))
        with open("/proc/self/uid_map", "rb") as file:
            self._in_user_namespace = file.read().split()[2] != b"%d" % ALL_BITS
        has_strangers = self._in_user_namespace and 65534 not in (os.getuid(), os.getgid())
        self._stranger = 65534 if has_strangers else None

    def report(self, kind: str, first: str = "", second: str = "") -> None:
        os.write(self._report, os.fsencode(f"{kind}\0{first}\0{second}\0"))

    def _note(self, kind: str, subject: str = "", detail: str = "", *, follow: bool = True) -> None:
        if subject.startswith("/"):
            subject = os.path.realpath(subject) if follow else in_resolved_folder(subject)
        if "/__pycache__" in subject and kind != "secret":  # Python does without
            return
        # Past the limit, one more is enough of the kinds that always make a preview incomplete.
        is_told = len(self._noted) < _MOST_NOTES or kind not in ("owner", "links", "large", "network")
        if (key := (kind, subject if is_told else "", detail)) not in self._noted:
            self._noted.add(key)
            self.report(kind, subject, detail)

    def answer(self, call: Call) -> int | None:
        error: int | None = 0
        try:
            if self._secrets:
                error = self._secrets.screen(call, self._note)
            error = error or self._inspect(call)
        except SecretError as refusal:
            self._note("secret", refusal.filename)
            error = errno.EACCES
        except TooLargeError as refusal:
            self._note("large", refusal.filename)
            error = errno.ENOSPC
        except PermissionError as failure:
            if str(failure.filename).endswith("/mem"):
                self._note("hidden")
        except (
            OSError,
            OverflowError,
            ValueError,
            struct.error,
        ):  # the call is about to fail in the same way
            pass
        if call.name in privileges.REFUSED:
            return errno.EPERM
        if call.name in sockets.CALLS:
            return self._sockets.answer(call)
        return error

    def _inspect(self, call: Call) -> int | None:
        name = call.name
        if name in OPENS:
            return self._open(call, call.path(OPENS[name]), call.open_flags)
        if name in neighbours.LOOKUPS:
            self._look_up(call, call.path(neighbours.LOOKUPS[name]), os.O_PATH)
            return 0
        if name == "read":
            self._read(call.thread)
            return 0
        if sight := self._neighbours.in_call(call):
            self._note(*sight)
        if need := privileges.need_of(call):
            self._note("rights", need[0], "" if need[1] is None else str(need[1]))
        if name == "creat":
            return self._open(call, call.path(ALTERS[name]), os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        if name in ALTERS:
            return self._set_metadata(call)
        if name in MAKES:
            is_new = not status_of(path := call.path(MAKES[name]), follow=False)
            if is_new and self._enter(path) and name in LINKS:
                source = (resolved if call.follows_source else in_resolved_folder)(call.path(LINKS[name]))
                return self._link(source, in_resolved_folder(path))
        elif name in REMOVES:
            self._links.learn(path := call.path(REMOVES[name]), os.lstat(path))
            self._enter(path)
        elif name in RENAMES:
            return self._rename(call, *(in_resolved_folder(call.path(place)) for place in RENAMES[name]))
        elif name in RUNS:
            return self._run(call, call.path(RUNS[name]))
        elif name == "foreign":
            self._note("foreign")
            return errno.ENOSYS
        elif name == "mmap":
            self._note("memory")
        elif name == "ftruncate":
            path = f"/proc/{call.thread}/fd/{call.integer(0)}"
            if os.lstat(path).st_mode & stat.S_IWUSR:  # the link's mode tells how the file was opened
                self._stand_ins.keep_start(path, os.stat(path), call.arguments[1])
        elif name == "fallocate":
            return self._allocate(f"/proc/{call.thread}/fd/{call.integer(0)}", *call.arguments[1:4])
        elif name == "kill" and self._neighbours.signals_outside(call.integer(0)):
            self._note("signal")
        return 0

    def _look_up(self, call: Call, path: str, flags: int) -> None:
        if sight := self._neighbours.in_path(call, path, flags):
            self._note(*sight)

    def _allocate(self, path: str, mode: int, offset: int, size: int) -> int:
        status = os.stat(path)
        if not mode & _FREES_SPACE and size >= self._room.left():  # it would pass the cap at one stroke
            self._note("disk")
            return errno.ENOSPC
        if mode & ALL_BITS & ~_KEEP_SIZE and self._stand_ins.reaches_hole(path, status, offset):
            self._stand_ins.fill(path, status)
        return 0

    def _run(self, call: Call, path: str) -> int:
        for _ in range(_MOST_INTERPRETERS):
            if not stat.S_ISREG((status := os.stat(path)).st_mode) or not status.st_mode & 0o111:
                break
            self._stand_ins.fill(path, status)
            if programs.is_foreign(start := programs.header(path)):
                self._note("foreign", path)
                return errno.ENOEXEC
            if not (interpreter := programs.interpreter(start)):
                if programs.gains_rights(path):
                    self._note("program", path, follow=False)
                break
            path = call.locate(interpreter)
        return 0

    def _link(self, source: str, target: str) -> int:
        # A link in an overlay gets a new inode, which `git clone` takes for tampering. Refused, it copies.
        if "/objects/" in source and os.path.exists(source.rpartition("/objects/")[0] + "/HEAD"):
            return errno.EXDEV
        status = os.lstat(source)
        if self._layers.top(source) != self._layers.top(target):
            # With an overlay on the source's folder it would fail all the same.
            self._note("unlinkable", source, target)
        else:
            self._copy_up(source, status)
        return 0

    def _open(self, call: Call, path: str, flags: int) -> int:
        self._look_up(call, path, flags)
        if flags & (os.O_PATH | os.O_DIRECTORY):
            return 0
        reads, writes = flags & os.O_ACCMODE != os.O_WRONLY, flags & (os.O_ACCMODE | os.O_TRUNC)
        is_reopened = path.startswith((*OWN_DESCRIPTORS, f"/proc/{call.thread}/fd/"))
        if is_reopened:
            path = _through_descriptor(call, path)
        if not (status := status_of(path)):
            if flags & os.O_CREAT and not is_reopened:
                self._enter(os.path.realpath(path) if os.path.islink(path) else path)
            return 0
        if not stat.S_ISREG(status.st_mode):
            return 0 if is_reopened else self._open_special(call, path, status, flags)
        if flags & os.O_EXCL and flags & os.O_CREAT:
            return 0
        # `touch` and `truncate` open without blocking, and then write nothing.
        wants_content = reads or not flags & (os.O_APPEND | os.O_NONBLOCK)
        if writes and not is_reopened:
            if not (self._check(path, path, status) and os.access(path, os.W_OK)):
                return 0
            if flags & os.O_TRUNC and status.st_nlink == 1:
                self._stand_ins.keep_start(path, status, 0)
                return 0
            self._change_file(path, status)
            status = os.stat(path)
        if flags & os.O_TRUNC:
            self._stand_ins.keep_start(path, status, 0)
        elif reads or (wants_content and status.st_size < self._room.left()):
            self._stand_ins.fill(path, status)
        else:
            self._stand_ins.keep_start(path, status, status.st_size)
        return 0

    def _open_special(self, call: Call, path: str, status: os.stat_result, flags: int) -> int:
        limits = os.statvfs(path).f_flag
        if stat.S_ISFIFO(status.st_mode) and limits & os.ST_RDONLY:
            # Even opening it to read would wake a real writer, and take its data.
            self._note("socket", path)
            return errno.EACCES
        is_device = stat.S_IFMT(status.st_mode) in (stat.S_IFCHR, stat.S_IFBLK)
        if path == "/dev/tty":
            if not _is_shell_starting(call, flags):
                self._note("keyboard")
        elif (
            is_device
            and limits & os.ST_NODEV
            and (not flags & os.O_ACCMODE or self._check(path, path, status))
        ):
            self._note("device", path)
        return 0

    def _read(self, process: int) -> None:
        if ("keyboard", "", "") not in self._noted and os.readlink(f"/proc/{process}/fd/0") == "/dev/null":
            with open(f"/proc/{process}/fdinfo/0", "rb") as file:
                if int(file.read().split()[3], 8) & KEYBOARD_FLAGS:
                    self._note("keyboard")

    def _set_metadata(self, call: Call) -> int:
        place = ALTERS[call.name]
        status = os.stat(path := call.path(place), follow_symlinks=call.follows_links)
        user, group = privileges.new_owner(call)
        if self._in_user_namespace and (user not in (-1, os.getuid()) or group not in (-1, os.getgid())):
            self._note("chown", str(user), str(group))
        if stat.S_ISLNK(status.st_mode):
            self._enter(path)
            return 0
        if stat.S_ISCHR(status.st_mode) and not os.statvfs(path).f_flag & os.ST_NODEV:
            return 0
        if not self._check(path, path, status):
            return 0
        if not _is_by_descriptor(call, place):
            self._change_file(path, status)
            if call.name == "truncate" and os.access(path, os.W_OK):
                self._stand_ins.keep_start(path, os.stat(path), call.arguments[1])
        # A descriptor would still lead to the real file, and not to a stand-in.
        elif status.st_size >= self._room.left() and self._layers.is_real(path):
            raise TooLargeError(path)
        elif not self._links.keep_together(path, status):
            self._note("links", path)
        return 0

    def _change_file(self, path: str, status: os.stat_result) -> None:
        if not self._copy_up(resolved(path), status):
            self._note("links", path)

    def _copy_up(self, path: str, status: os.stat_result) -> bool:
        """Prepare for the overlay's copy of a resolved path. False if that parts it from a hard link."""
        if self._stand_ins.is_wanted(path, status):
            try:
                self._stand_ins.put_in_place(path, status)
            except OSError:  # the overlay's own copy may still work
                if status.st_size >= self._room.left():
                    raise TooLargeError(path) from None
        return self._links.keep_together(path, status)

    def _enter(self, path: str) -> bool:
        """Check a change to the folder that holds `path`."""
        folder = os.path.dirname(path.rstrip("/"))
        if self._fixed and (entry := in_resolved_folder(path)) in self._fixed:
            self.report("outside", entry)
            return False
        return self._check(path, folder, os.stat(folder))

    def _check(self, path: str, changed: str, status: os.stat_result) -> bool:
        """Whether the overlay can take a change to `changed`, which is `path` or its folder."""
        volume = os.statvfs(changed)
        if volume.f_flag & os.ST_RDONLY or not volume.f_blocks:
            self._note("outside", path, follow=path == changed)
        elif self._stranger in (status.st_uid, status.st_gid):
            self._note("owner", changed)
        elif self._room.left() <= 0:
            self._note("disk")
        else:
            return True
        return False

    def _rename(self, call: Call, source: str, target: str) -> int | None:
        status, flags = os.lstat(source), call.rename_flags
        is_folder, replaced = stat.S_ISDIR(status.st_mode), status_of(target, follow=False)
        if replaced and flags & NO_REPLACE:
            return 0
        can_leave, can_arrive = self._enter(source), self._enter(target)
        if can_arrive and not can_leave and (is_folder or status.st_size > COPY_BYTES):
            # `mv` would spend all the time on a copy, before the next try gives the source an overlay.
            self._note("unmovable", source)
            return errno.EROFS
        if not (can_leave and can_arrive):
            return 0
        if stat.S_ISREG(status.st_mode) and not self._check(source, source, status):
            return 0
        if replaced:
            self._links.learn(target, replaced)
        is_across = self._layers.top(os.path.dirname(source)) != self._layers.top(os.path.dirname(target))
        # Between two real disks only `mv` is known to go on, with a copy and a removal.
        if is_across and not (self._layers.share_a_disk(source, target) or call.program() == "mv"):
            return 0
        try:
            if is_across:
                return self._move_across(call, source, target, flags)
            for path in (source, target) if flags & EXCHANGE and replaced else (source,):
                if stat.S_ISDIR((moved := os.lstat(path)).st_mode):
                    self._mover.make_movable(path)
                else:
                    self._copy_up(path, moved)
        except (SecretError, TooLargeError):
            raise
        except OSError as error:
            self._note("disk" if error.errno == errno.ENOSPC else "unmovable", source)
        self.report("rename", source, target)
        return 0

    def _move_across(self, call: Call, source: str, target: str, flags: int) -> int | None:
        if flags & ~NO_REPLACE or self._layers.top(source) == source:
            raise OSError(errno.EXDEV, source)
        if error := self._mover.move_across(source, target, flags):
            return error
        self.report("rename", source, target)
        call.finish(0)
        return None


def _is_by_descriptor(call: Call, place: Place) -> bool:
    if place[1] is None or not call.arguments[place[1]]:
        return True
    text = os.fsdecode(call.memory(place[1], 32).partition(b"\0")[0])
    return not text or text.startswith((*OWN_DESCRIPTORS, "/proc/self/fd/"))


def _through_descriptor(call: Call, path: str) -> str:
    """Such as /dev/stdin, as the watcher must name it."""
    for number, name in enumerate(("in", "out", "err")):
        path = path.replace(f"/dev/std{name}", f"/dev/fd/{number}")
    return f"/proc/{call.thread}/fd/{path.partition('/fd/')[2]}"
