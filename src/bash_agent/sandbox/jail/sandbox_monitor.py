"""Keeps a confined command's signals and sockets inside, logs what it is refused, and has its changes saved.

A command can change a path after the monitor has read it, so files are guarded by mounts and Landlock. What
only the monitor refuses lies in a repository that is saved for undo.
The detail of each record in the log is the number of the command and that of the process.
"""

import _socket
import _thread
import errno
import os
import re
import stat

from bash_agent.changes import disks
from bash_agent.policy import git_settings
from bash_agent.sandbox.jail import calls, libc, processes, programs, sockets
from bash_agent.sandbox.jail.broker_client import BrokerClient
from bash_agent.sandbox.jail.calls import (
    Call,
    created_by_opening,
    in_resolved_folder,
    is_read_only,
    resolved,
    status_of,
)
from bash_agent.sandbox.jail.monitor import Log
from bash_agent.sandbox.jail.seccomp import ABSENT, ALL_BITS, ALLOW, NOTIFY, REFUSE, refuse_ioctls, rules
from bash_agent.sandbox.recording import undo_monitor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from bash_agent.core import SandboxSpec

_F_SETOWN, _F_SETOWN_EX, _FIOSETOWN, _SIOCSPGRP = 8, 15, 0x8901, 0x8902
_SIGNALS = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"
_CONFIG_BYTES = 1 << 20
_SEARCHERS = (b"grep\n", b"rg\n", b"ag\n")
_LOGIN_RECORDER = b"utempter\n"
"""Terminals such as tmux run it for each window, and ignore its failure."""
_SHELLS = (b"bash\n", b"sh\n", b"dash\n")

WATCHED = [
    *rules(ALLOW, "exit_group", (0, 0xFF, 0)),
    *rules(ALLOW, "kill", (1, ALL_BITS, 0)),
    *rules(NOTIFY, f"exit_group execve {_SIGNALS}"),
    *calls.CHANGES_WATCHED,
    # The owner of a descriptor gets its signals.
    *rules(NOTIFY, "fcntl", (1, ALL_BITS, _F_SETOWN)),
    *rules(REFUSE, "fcntl", (1, ALL_BITS, _F_SETOWN_EX)),
    *refuse_ioctls(_FIOSETOWN, _SIOCSPGRP),
    *rules(ABSENT, "pidfd_send_signal"),  # its target could be swapped after the check
    *sockets.WATCHED,
]
READS_WATCHED = [
    *rules(NOTIFY, "open", (1, os.O_DIRECTORY, 0)),
    *rules(NOTIFY, "openat", (2, os.O_DIRECTORY, 0)),
]


class Refused(Exception):
    """For a change that no mount would stop."""


class SandboxMonitor:
    def __init__(
        self,
        spec: "SandboxSpec",
        log: Log,
        number: str,
        holder: int,
        sandbox: str,
        undo: _socket.socket | None,
        broker: BrokerClient,
        judged: str,
    ) -> None:
        """`undo` leads to the undo monitor, and `judged` is from `confine.judged_file`."""
        self._broker, self._judged = broker, judged
        self._copies, self._logins = set(dict(spec.copies)), set(spec.logins)
        self._wanted_to_write: dict[str, str] = {}
        """The files that could not be opened for reading and writing, by the path that was given."""
        self._revealed: set[str] = set()
        self._for_git = tuple(f"{path}/" for path in spec.for_git)
        self._steers_git = tuple(f"{path}/" for path in spec.steers_git)
        self._given = tuple(f"{path}/" for path in spec.folders)
        self._log, self._number, self._holder, self._sandbox = log, number, holder, sandbox
        self._undo, self._is_guarded = undo, spec.guarded
        self._pinned, self._hidden = {*spec.pinned, *spec.writable}, set(spec.hidden)
        self._hidden_names = {os.path.basename(path) for path in (*spec.hidden, *spec.logins)}
        self._secret_name, self._no_secret = map(re.compile, spec.secret_patterns or ["(?!)", ""])
        self._private = tuple(f"{path}/" for path in (*dict(spec.layers), "/tmp"))
        self._writable = tuple(f"{path}/" for path in spec.writable)
        self._inside: set[tuple[int, int, int]] = set()
        """Files with several names, all of which the command may change."""
        self._needs_saving = False
        """True unless the current call is known to change no real file."""
        self._refused: set[tuple[str, str, int]] = set()
        self._sockets = sockets.Sockets(self._refuse, broker, spec.name_servers, has_network=spec.network)

    def _write(self, kind: str, subject: str, process: int) -> None:
        self._log.write(kind, subject, f"{self._number} {process}")

    def _refuse(self, call: Call, kind: str, subject: str) -> None:
        if (record := (kind, subject, process := call.process)) in self._refused:
            return
        self._refused.add(record)
        with open(f"/proc/{process}/comm", "rb") as file:
            program = file.read()
        if program == _LOGIN_RECORDER:
            return
        self._write("unsearched" if kind == "secrets" and program in _SEARCHERS else kind, subject, process)
        # A shell goes on after a failure, so its exit code would not tell.
        if kind in ("files", "temporary", "secrets", "signal", "links") and program in _SHELLS:
            self._write("failed", "", process)

    def answer(self, call: Call) -> int | None:
        if call.name in sockets.CALLS:
            return self._sockets.answer(call)
        if (call.name == "fcntl" and call.integer(1) == _F_SETOWN) or call.name in _SIGNALS.split():
            return self._signal(call, call.integer(2 if call.name == "fcntl" else 0))
        self._needs_saving = call.name not in ("execve", "exit_group")
        try:
            if (error := self._inspect(call)) != 0:
                return error
        except Refused:
            return errno.EROFS
        except (OSError, OverflowError, ValueError):
            pass  # the call will probably fail, which the undo monitor checks for itself
        return self._save(call) if self._needs_saving else 0

    def _save(self, call: Call) -> int | None:
        return undo_monitor.save(self._undo, call) if self._undo else 0

    def _signal(self, call: Call, target: int) -> int:
        try:
            if target > 0:
                is_own = target != self._holder and processes.is_inside(target, self._sandbox)
                if not (is_own or os.path.exists(f"/proc/{target}")):
                    return errno.ESRCH
                is_own = is_own or _has_ended(target)
            else:
                groups = {
                    _group_of(each) for each in processes.members(self._sandbox) if each != self._holder
                }
                is_own = target == 0 or (target != -1 and -target in groups)
                if not is_own and target != -1:
                    os.kill(target, 0)
            if is_own:
                return 0
            self._refuse(call, "signal", str(target))
        except (FileNotFoundError, ProcessLookupError):
            return errno.ESRCH
        except (OSError, OverflowError):
            pass
        return errno.EPERM

    def _inspect(self, call: Call) -> int | None:
        match call.action:
            case "open":
                return self._open(call, call.target.path(), call.open_flags)
            case "alter":
                self._alter(call, call.target.path(), follow=call.follows_links)
            case "make" | "link":
                if call.action == "link":  # the file could then be changed by its new name
                    self._guard_git(call, in_resolved_folder(call.source.path()))
                if not status_of(path := call.target.path(), follow=False):
                    self._change_entry(call, path)
            case "remove":
                if status_of(path := call.target.path(), follow=False):
                    self._change_entry(call, path)
            case "rename":
                return self._rename(call, call.source.path(), call.target.path())
            case "run":
                if programs.changes_user(os.stat(path := call.target.path()), os.geteuid()):
                    self._refuse(call, "program", os.path.basename(path))
            case None if call.name == "bind":
                if text := call.socket_file():
                    self._change_entry(call, call.locate(text))
            case None if call.name == "exit_group":
                if any(process == call.process for *_, process in self._refused):
                    self._write("failed", "", call.process)
        return 0

    def _rename(self, call: Call, source: str, target: str) -> int:
        os.lstat(source)
        self._change_entry(call, source)
        leaves_real_file = self._needs_saving
        self._change_entry(call, target)
        self._needs_saving &= leaves_real_file  # else it fails, since the two are on different mounts
        return 0

    def _open(self, call: Call, path: str, flags: int) -> int | None:
        self._needs_saving = bool(flags & (os.O_ACCMODE | os.O_TRUNC | os.O_CREAT)) and path != "/dev/null"
        is_link = self._needs_saving and not path.startswith("/dev/") and os.path.islink(path)
        if is_link and (target := os.readlink(path)).startswith(calls.DESCRIPTORS):
            path = call.locate(target)  # or it would mean one of the monitor's
        if path.startswith("/dev/fd/") and os.path.isfile(own := f"/proc/{call.thread}{path[4:]}"):
            path = own
        elif flags & os.O_PATH or path.startswith(calls.OWN_DESCRIPTORS):
            return 0
        if not self._needs_saving and path in self._wanted_to_write:  # as SQLite does, for a query too
            self._write("read instead", self._wanted_to_write.pop(path), call.process)
        if secret := self._secret_at(path):
            if self._needs_saving:
                self._refuse(call, "secrets", secret)
                return errno.EACCES  # root could open the blank file that covers it
            _thread.start_new_thread(self._ask_to_read, (call, secret))
            return None
        if flags & (os.O_ACCMODE | os.O_TRUNC) or (flags & os.O_CREAT and not status_of(path)):
            self._alter(call, path, follow=True, creates=bool(flags & os.O_CREAT))
            self._needs_saving |= os.path.islink(path)  # a link through /dev/fd resolves otherwise here
            # A read-only mount does not guard a FIFO, and Landlock may be missing.
            if stat.S_ISFIFO(os.stat(path).st_mode) and is_read_only(path):
                return errno.EACCES
        return 0

    def _secret_at(self, path: str) -> str | None:
        if not self._hidden_names.isdisjoint(path.split("/")):
            real, listed = f"{os.path.realpath(path)}/", (self._hidden | self._logins) - self._revealed
            if secret := next((each for each in listed if real.startswith(f"{each}/")), None):
                return secret
        # A compiler opens thousands of the system's files, whose links lead to no secret.
        is_link = not path.startswith("/usr/") and os.path.islink(path) and os.path.exists(path)
        name = (resolved(path) if is_link else path).rpartition("/")[2]
        return (
            resolved(path) if self._secret_name.fullmatch(name) and self._is_unlisted_secret(path) else None
        )

    def _ask_to_read(self, call: Call, secret: str) -> None:
        error: int | None = errno.EACCES
        try:
            verdict = self._broker.secret(call, secret)
            if verdict == "given" and secret not in self._revealed:
                self._revealed.add(secret)
                if secret in self._hidden or secret in self._logins:
                    libc.detach(secret)
            if verdict == "given" or secret in self._logins:
                error = None
            elif verdict == "refused":
                self._refuse(call, "secrets", secret)
        except OSError:
            pass
        call.finish(error)

    def _is_unlisted_secret(self, path: str) -> bool:
        if not os.path.isfile(path) or self._no_secret.search(real := resolved(path)):
            return False
        if real in self._revealed or real in self._copies:
            return False
        return is_read_only(path) or self._is_guarded_and_writable(real)

    def _alter(self, call: Call, path: str, *, follow: bool, creates: bool = False) -> None:
        status = status_of(path, follow=follow)
        if status is None:
            if creates:
                self._change_entry(call, created_by_opening(path))
        elif stat.S_ISLNK(status.st_mode):
            self._change_entry(call, path)
        elif (path := resolved(path)).startswith("/"):  # not a pipe
            limits = os.statvfs(path).f_flag
            if not stat.S_ISCHR(status.st_mode) or limits & os.ST_NODEV:
                self._change(call, path, is_refused=bool(limits & os.ST_RDONLY))
                if (
                    status.st_nlink > 1
                    and "utime" not in call.name  # as git does to an object that a local clone shares
                    and self._is_guarded_and_writable(path)
                    and self._is_linked_outside(status)
                ):
                    self._refuse(call, "links", path)
                    raise Refused

    def _is_guarded_and_writable(self, path: str) -> bool:
        return self._is_guarded and path.startswith(self._writable)

    def _is_linked_outside(self, status: os.stat_result) -> bool:
        """A write shows under every name of a file, and no mount can stop that."""
        inode, links = (status.st_dev, status.st_ino), status.st_nlink
        if not stat.S_ISREG(status.st_mode) or (*inode, links) in self._inside:
            return False
        if len(disks.names_of({inode: links}, [top[:-1] for top in self._writable])[inode]) < links:
            return True
        self._inside.add((*inode, links))
        return False

    def _change_entry(self, call: Call, path: str) -> None:
        """A change to the folder that holds `path`."""
        path = in_resolved_folder(path)
        status = status_of(path, follow=False)
        may_be_mounted = status is not None and not stat.S_ISLNK(status.st_mode)
        is_locked = is_read_only(os.path.dirname(path)) or (may_be_mounted and is_read_only(path))
        self._change(call, path, is_refused=is_locked or path in self._pinned)

    def _change(self, call: Call, path: str, *, is_refused: bool) -> None:
        if is_refused:
            self._refuse_change(call, path)
        self._needs_saving = not is_refused and self._is_saved(path)
        if self._needs_saving:
            self._guard_git(call, path)

    def _is_saved(self, path: str) -> bool:
        """A cache may lie in a writable folder, and the reverse."""
        return _depth(path, self._writable) > _depth(path, self._private)

    def _refuse_change(self, call: Call, path: str) -> None:
        flags = call.open_flags if call.action == "open" else 0
        if flags & (os.O_ACCMODE | os.O_TRUNC | os.O_APPEND) == os.O_RDWR:
            self._wanted_to_write[call.target.path()] = path
        if flags & os.O_EXCL:
            self._refuse(call, "temporary", path)
        elif "utime" in call.name:  # git tries that on an object that it borrows, and does without
            self._refuse(call, "dates", path)
        else:
            self._refuse(call, "secrets" if path in self._hidden else "files", path)

    def _guard_git(self, call: Call, path: str) -> None:
        steers = f"{path}/".startswith(self._steers_git) and not os.path.exists(self._judged)
        is_gits = f"{path}/".startswith(self._for_git) and not f"{path}/".startswith(self._given)
        if (steers and call.action != "remove" and not _rewrites_harmlessly(call, path)) or (
            is_gits and not _runs_under_git(call.process, self._sandbox)
        ):
            self._refuse_change(call, path)
            raise Refused


def _depth(path: str, folders: tuple[str, ...]) -> int:
    """Of the innermost that holds the path. Each ends with a slash."""
    return max((len(folder) for folder in folders if f"{path}/".startswith(folder)), default=0)


def _runs_under_git(process: int, sandbox: str) -> bool:
    while processes.is_inside(process, sandbox):
        name, fields = processes.name_and_status(process)
        if name == b"git" or name.startswith(b"git-"):
            return True
        process = int(fields[1])
    return False


def _rewrites_harmlessly(call: Call, config: str) -> bool:
    """Git replaces its config by a lock file, also when it only deletes a branch."""
    if call.action != "rename" or in_resolved_folder(call.source.path()) != f"{config}.lock":
        return False
    try:
        return _active_settings(f"{config}.lock") <= _active_settings(config)
    except OSError:
        return False


def _active_settings(path: str) -> set[git_settings.Setting]:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
        if len(content := file.read(_CONFIG_BYTES)) == _CONFIG_BYTES:
            raise OSError(errno.EFBIG, path)
    return git_settings.active(content)


def _group_of(process: int) -> int:
    try:
        return os.getpgid(process)
    except ProcessLookupError:
        return 0


def _has_ended(process: int) -> bool:
    """A zombie has left its namespaces, and no signal can harm it."""
    with open(f"/proc/{process}/status", "rb") as file:
        status = file.read()
    return b"\nState:\tZ" in status and b"\nThreads:\t1\n" in status
