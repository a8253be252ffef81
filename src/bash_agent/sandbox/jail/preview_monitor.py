"""Notices what a rehearsed command tries and cannot do, even when it hides the error.

Writes are let through, for the read-only mounts and Landlock to refuse.
"""

import errno
import os
import stat
import struct

from bash_agent.sandbox.jail import host, overlays, privileges, programs, sockets
from bash_agent.sandbox.jail.calls import (
    CHANGING,
    EXCHANGE,
    NO_REPLACE,
    OWN_DESCRIPTORS,
    Call,
    created_by_opening,
    in_resolved_folder,
    is_git_object,
    resolved,
    status_of,
)
from bash_agent.sandbox.jail.monitor import Log, Record
from bash_agent.sandbox.jail.moves import Mover
from bash_agent.sandbox.jail.overlay_repairs import HardLinks, in_user_namespace, unmapped_id
from bash_agent.sandbox.jail.placeholders import COPY_BYTES, Placeholders, TooLargeError
from bash_agent.sandbox.jail.seccomp import ALL_BITS, ALLOW, HIGH_HALF, NOTIFY, SyscallRule, rules
from bash_agent.sandbox.jail.secrets import SecretError, Secrets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from bash_agent.sandbox.jail.broker_client import BrokerClient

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
        *host.WATCHED,
        *rules(folders, "openat", (2, os.O_DIRECTORY, os.O_DIRECTORY)),
        *rules(NOTIFY, f"kill fallocate ftruncate execve execveat open creat openat openat2 {CHANGING}"),
        *privileges.WATCHED,
        *sockets.WATCHED,
    ]


def _is_shell_starting(call: Call, flags: int) -> bool:
    """A starting shell opens /dev/tty but does not need it: bash without blocking, zsh to read and write."""
    return bool(flags & os.O_NONBLOCK or (flags & os.O_RDWR and call.program() == "zsh"))


class PreviewMonitor:
    def __init__(
        self,
        log: Log,
        workspace: str,
        shell: int,
        layers: overlays.Layers,
        quota: overlays.Quota,
        fixed: set[str],
        secrets: Secrets | None,
        stage: "tuple[BrokerClient | None, tuple[str, ...]]",
    ) -> None:
        """`fixed` are mount points only in the rehearsal, so the real run could remove or replace them.

        `stage` leads to the stand-ins for servers, if there are any, and has the name servers' addresses.
        """
        self._log, self._layers, self._quota, self._fixed = log, layers, quota, fixed
        self._secrets = secrets
        self._links = HardLinks(workspace)
        self._placeholders = Placeholders(layers, quota, log)
        self._mover = Mover(self._links, self._placeholders, secrets.check if secrets else lambda *_: None)
        self._host = host.HostAccess(shell)
        self._noted: set[Record] = set()
        self._sockets = sockets.Sockets(lambda _call, kind, subject: self._note(kind, subject), *stage)
        self._in_user_namespace, self._unmapped_id = in_user_namespace(), unmapped_id()

    def _note(self, kind: str, subject: str = "", detail: str = "", *, follow: bool = True) -> None:
        if subject.startswith("/"):
            subject = os.path.realpath(subject) if follow else in_resolved_folder(subject)
        if "/__pycache__" in subject and kind != "secret":  # Python runs without its cache
            return
        # These kinds always make a preview incomplete, so past the limit one more record of each is enough.
        is_distinct = len(self._noted) < _MOST_NOTES or kind not in ("owner", "links", "large", "network")
        if (key := (kind, subject if is_distinct else "", detail)) not in self._noted:
            self._noted.add(key)
            self._log.write(kind, subject, detail)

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
        except (OSError, OverflowError, ValueError, struct.error):
            pass  # the call is about to fail in the same way
        if call.name in privileges.REFUSED:
            return errno.EPERM
        if call.name in sockets.CALLS:
            return self._sockets.answer(call)
        return error

    def _inspect(self, call: Call) -> int | None:
        match call.action:
            case "open":
                return self._open(call, call.target.path(), call.open_flags)
            case "look up":
                self._look_up(call, call.target.path(), os.O_PATH)
                return 0
            case None if call.name == "read":
                self._read(call.thread)
                return 0
        if limit := self._host.in_call(call):
            self._note(*limit)
        if privilege := privileges.needed_by(call):
            words, capability = privilege
            self._note("rights", words, "" if capability is None else str(capability))
        match call.action:
            case "alter":
                return self._set_metadata(call)
            case "make" | "link":
                is_new = not status_of(path := call.target.path(), follow=False)
                if is_new and self._check_entry(path) and call.action == "link":
                    resolve = resolved if call.follows_source else in_resolved_folder
                    return self._link(resolve(call.source.path()), in_resolved_folder(path))
            case "remove":
                self._links.learn(path := call.target.path(), os.lstat(path))
                self._check_entry(path)
            case "rename":
                source = in_resolved_folder(call.source.path())
                return self._rename(call, source, in_resolved_folder(call.target.path()))
            case "run":
                return self._run(call, call.target.path())
            case "rewrite" if call.name == "ftruncate":
                # The link's mode tells how the file was opened.
                if os.lstat(path := call.descriptor(0)).st_mode & stat.S_IWUSR:
                    self._placeholders.keep_start(path, os.stat(path), call.arguments[1])
            case "rewrite" if call.name == "fallocate":
                return self._allocate(call.descriptor(0), *call.arguments[1:4])
            case None if call.name == "foreign":
                self._note("foreign")
                return errno.ENOSYS
            case None if call.name == "mmap":
                self._note("memory")
            case None if call.name == "kill" and self._host.signals_outside(call.integer(0)):
                self._note("signal")
        return 0

    def _look_up(self, call: Call, path: str, flags: int) -> None:
        if limit := self._host.in_path(call, path, flags):
            self._note(*limit)

    def _allocate(self, path: str, mode: int, offset: int, size: int) -> int:
        status = os.stat(path)
        if not mode & _FREES_SPACE and size >= self._quota.left():  # polling would notice this too late
            self._note("disk")
            return errno.ENOSPC
        if mode & ALL_BITS & ~_KEEP_SIZE and self._placeholders.reaches_hole(path, status, offset):
            self._placeholders.fill(path, status)
        return 0

    def _run(self, call: Call, path: str) -> int:
        for _ in range(_MOST_INTERPRETERS):
            if not stat.S_ISREG((status := os.stat(path)).st_mode) or not status.st_mode & 0o111:
                break
            self._placeholders.fill(path, status)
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
        if is_git_object(source):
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
            path = call.own_descriptor(path)
        if not (status := status_of(path)):
            if flags & os.O_CREAT and not is_reopened:
                self._check_entry(created_by_opening(path))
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
                self._placeholders.keep_start(path, status, 0)
                return 0
            self._change_file(path, status)
            status = os.stat(path)
        if flags & os.O_TRUNC:
            self._placeholders.keep_start(path, status, 0)
        elif reads or (wants_content and status.st_size < self._quota.left()):
            self._placeholders.fill(path, status)
        else:
            self._placeholders.keep_start(path, status, status.st_size)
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
        status = os.stat(path := call.target.path(), follow_symlinks=call.follows_links)
        user, group = privileges.new_owner(call)
        if self._in_user_namespace and (user not in (-1, os.getuid()) or group not in (-1, os.getgid())):
            self._note("chown", str(user), str(group))
        if stat.S_ISLNK(status.st_mode):
            self._check_entry(path)
            return 0
        if stat.S_ISCHR(status.st_mode) and not os.statvfs(path).f_flag & os.ST_NODEV:
            return 0
        if not self._check(path, path, status):
            return 0
        if not call.target.is_descriptor():
            self._change_file(path, status)
            if call.name == "truncate" and os.access(path, os.W_OK):
                self._placeholders.keep_start(path, os.stat(path), call.arguments[1])
        # A descriptor would still lead to the real file, and not to a placeholder.
        elif status.st_size >= self._quota.left() and self._layers.is_real(path):
            raise TooLargeError(path)
        elif not self._links.keep_together(path, status):
            self._note("links", path)
        return 0

    def _change_file(self, path: str, status: os.stat_result) -> None:
        if not self._copy_up(resolved(path), status):
            self._note("links", path)

    def _copy_up(self, path: str, status: os.stat_result) -> bool:
        """Prepare for the overlay's copy of a resolved path. False if that breaks a hard link."""
        if self._placeholders.is_wanted(path, status):
            try:
                self._placeholders.put_in_place(path, status)
            except OSError:  # the overlay's own copy may still work
                if status.st_size >= self._quota.left():
                    raise TooLargeError(path) from None
        return self._links.keep_together(path, status)

    def _check_entry(self, path: str) -> bool:
        """Whether the overlay can take a change to the folder that holds `path`."""
        folder = os.path.dirname(path.rstrip("/"))
        if self._fixed and (entry := in_resolved_folder(path)) in self._fixed:
            self._log.write("outside", entry)
            return False
        return self._check(path, folder, os.stat(folder))

    def _check(self, path: str, changed: str, status: os.stat_result) -> bool:
        """Whether the overlay can take a change to `changed`, which is `path` or its folder."""
        volume = os.statvfs(changed)
        if volume.f_flag & os.ST_RDONLY or not volume.f_blocks:
            self._note("outside", path, follow=path == changed)
        elif self._unmapped_id in (status.st_uid, status.st_gid):
            self._note("owner", changed)
        elif self._quota.left() <= 0:
            self._note("disk")
        else:
            return True
        return False

    def _rename(self, call: Call, source: str, target: str) -> int | None:
        status, flags = os.lstat(source), call.rename_flags
        is_folder, replaced = stat.S_ISDIR(status.st_mode), status_of(target, follow=False)
        if replaced and flags & NO_REPLACE:
            return 0
        can_leave, can_arrive = self._check_entry(source), self._check_entry(target)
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
        self._log.write("rename", source, target)
        return 0

    def _move_across(self, call: Call, source: str, target: str, flags: int) -> int | None:
        if flags & ~NO_REPLACE or self._layers.top(source) == source:
            raise OSError(errno.EXDEV, source)
        if error := self._mover.move_across(source, target, flags):
            return error
        self._log.write("rename", source, target)
        call.finish(0)
        return None
