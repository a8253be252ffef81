"""Decoding the system calls that seccomp holds for a monitor, and resolving the paths that they name."""

import errno
import os
from _collections_abc import Callable  # `collections` is slow to import

from bash_agent.sandbox.jail.libc import AT_FDCWD, AT_SYMLINK_NOFOLLOW
from bash_agent.sandbox.jail.seccomp import ALL_BITS, NOTIFY, NUMBERS, rules

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    Action = Literal["open", "alter", "make", "link", "remove", "rename", "rewrite", "run", "look up"]

FOREIGN = -1
"""Stands for the number of any 32-bit call."""
NAMES = {number: name for name, number in NUMBERS.items()} | {FOREIGN: "foreign"}
_AT_SYMLINK_FOLLOW, F_SETFL = 0x400, 4
NO_REPLACE, EXCHANGE = 1, 2
OWN_DESCRIPTORS = ("/dev/std", "/dev/fd/", "/proc/thread-self/fd/")
DESCRIPTORS = (*OWN_DESCRIPTORS, "/proc/self/fd/")
_MOST_SYMLINKS = 40

_Place = tuple[int | None, int | None]
"""Where a call keeps a path: the indexes of the arguments with its folder's descriptor and with its text."""
_PLAIN, _AT, _DESCRIPTOR = (None, 0), (0, 1), (0, None)
_FILE_CALLS: "list[tuple[Action, str, list[_Place]]]" = [
    ("open", "open creat", [_PLAIN]),
    ("open", "openat openat2", [_AT]),
    ("alter", "truncate chmod chown lchown utime utimes", [_PLAIN]),
    ("alter", "setxattr lsetxattr removexattr lremovexattr", [_PLAIN]),
    ("alter", "fchmodat fchmodat2 fchownat futimesat utimensat setxattrat removexattrat", [_AT]),
    ("alter", "fchmod fchown fsetxattr fremovexattr", [_DESCRIPTOR]),
    ("make", "mkdir mknod", [_PLAIN]),
    ("make", "mkdirat mknodat", [_AT]),
    ("make", "symlink", [(None, 1)]),
    ("make", "symlinkat", [(1, 2)]),
    ("link", "link", [_PLAIN, (None, 1)]),
    ("link", "linkat", [_AT, (2, 3)]),
    ("remove", "unlink rmdir", [_PLAIN]),
    ("remove", "unlinkat", [_AT]),
    ("rename", "rename", [_PLAIN, (None, 1)]),
    ("rename", "renameat renameat2", [_AT, (2, 3)]),
    # The ways in which a descriptor that was opened to append can change what was there.
    ("rewrite", "ftruncate fallocate fcntl", [_DESCRIPTOR]),
    ("run", "execve", [_PLAIN]),
    ("run", "execveat", [_AT]),
    ("look up", "stat access readlink chdir", [_PLAIN]),
    ("look up", "newfstatat statx faccessat faccessat2 readlinkat", [_AT]),
]
_ACTIONS = {name: action for action, names, _ in _FILE_CALLS for name in names.split()}
_PLACES = {name: places for _, names, places in _FILE_CALLS for name in names.split()}
_FLAGS_ARGUMENT = {"utimensat": 3, "fchmodat2": 3, "fchownat": 4, "setxattrat": 2, "removexattrat": 2}

CHANGING = " ".join(
    name for name, action in _ACTIONS.items() if action in ("alter", "make", "link", "remove", "rename")
)
_WRITING = (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC)
CHANGES_WATCHED = [
    *rules(NOTIFY, f"bind creat openat2 ftruncate fallocate {CHANGING}"),
    *(rule for flag in _WRITING for rule in rules(NOTIFY, "open", (1, flag, flag))),
    *(rule for flag in _WRITING for rule in rules(NOTIFY, "openat", (2, flag, flag))),
    *rules(NOTIFY, "fcntl", (1, ALL_BITS, F_SETFL), (2, os.O_APPEND, 0)),
]


class Call:
    """A held call. Its memory is read only on demand, and the caller's other threads can still change it."""

    def __init__(
        self, thread: int, number: int, arguments: list[int], finish: Callable[[int | None], None]
    ) -> None:
        self.thread, self.name, self.arguments = thread, NAMES[number], arguments
        self.action = _ACTIONS.get(self.name)
        """What it does to a file, whichever form of the call was used. None for other calls."""
        self.finish = finish
        """Takes the error to return in place of the call, 0 for success, or None to let the call go on."""

    def decide(self, answer: "Answer") -> None:
        if (error := answer(self)) is not None:
            self.finish(error or None)

    @property
    def process(self) -> int:
        with open(f"/proc/{self.thread}/status", "rb", buffering=0) as file:
            return int(file.read(512).partition(b"\nTgid:")[2].split()[0])

    def integer(self, index: int) -> int:
        return int(((self.arguments[index] & ALL_BITS) ^ 0x80000000) - 0x80000000)

    def descriptor(self, index: int) -> str:
        """The link in /proc to the file that an argument has open."""
        return f"/proc/{self.thread}/fd/{self.integer(index)}"

    def memory(self, index: int, size: int) -> bytes:
        descriptor = os.open(file := f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(descriptor, max(size, 0), self.arguments[index])
        except (OSError, OverflowError):
            raise OSError(errno.EFAULT, "a bad address", file) from None
        finally:
            os.close(descriptor)

    def program(self) -> str:
        with open(f"/proc/{self.thread}/comm", "rb") as file:
            return os.fsdecode(file.read()).strip()

    @property
    def target(self) -> "PathArgument":
        """The file of a call that has an `action`. Of a rename or a hard link, the new name."""
        return PathArgument(self, _PLACES[self.name][-1])

    @property
    def source(self) -> "PathArgument":
        """The old name in a rename or a hard link."""
        return PathArgument(self, _PLACES[self.name][0])

    def socket_file(self) -> str:
        """Of `bind` or `connect`. Empty for any other address."""
        address = self.memory(1, min(self.integer(2), 110))
        return os.fsdecode(address[2:].partition(b"\0")[0]) if address[:2] == b"\1\0" else ""

    def locate(self, path: str, folder: int = AT_FDCWD) -> str:
        """A path that means to the monitor what `path` means to the caller."""
        if path.startswith("/proc/self/"):
            return path.replace("self", str(self.thread), 1)
        if path.startswith("/"):
            return path
        base = f"/proc/{self.thread}/cwd" if folder == AT_FDCWD else f"/proc/{self.thread}/fd/{folder}"
        return f"{base}/{path}" if path else os.readlink(base)

    def own_descriptor(self, path: str) -> str:
        """Such as /dev/stdin, as the monitor must name it."""
        for number, name in enumerate(("in", "out", "err")):
            path = path.replace(f"/dev/std{name}", f"/dev/fd/{number}")
        return f"/proc/{self.thread}/fd/{path.partition('/fd/')[2]}"

    def start_of(self, path: str, folder: int = AT_FDCWD) -> str:
        """The link in /proc to the folder from which the caller resolves `path`."""
        start = "root" if path.startswith("/") else "cwd" if folder == AT_FDCWD else f"fd/{folder}"
        return f"/proc/{self.thread}/{start}"

    @property
    def rename_flags(self) -> int:
        return self.integer(4) if self.name == "renameat2" else 0

    @property
    def follows_source(self) -> bool:
        """Of a call that makes a hard link."""
        return self.name == "linkat" and bool(self.arguments[4] & _AT_SYMLINK_FOLLOW)

    @property
    def open_flags(self) -> int:
        if self.name == "creat":
            return os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        if self.name == "openat2":
            return int.from_bytes(self.memory(2, 8), "little")
        return int(self.arguments[1 if self.name == "open" else 2])

    @property
    def follows_links(self) -> bool:
        """Of a call that alters a file."""
        flags = self.arguments[_FLAGS_ARGUMENT[self.name]] if self.name in _FLAGS_ARGUMENT else 0
        return not (self.name.startswith("l") or flags & AT_SYMLINK_NOFOLLOW)


class PathArgument:
    def __init__(self, call: Call, place: _Place) -> None:
        self._call, (self._folder, self._text) = call, place

    def _read_text(self, size: int) -> str:
        if self._text is None or not self._call.arguments[self._text]:
            return ""
        return os.fsdecode(self._call.memory(self._text, size).partition(b"\0")[0])

    def as_written(self) -> tuple[str, int]:
        """Its text, which is empty for a mere descriptor, and the descriptor that it is relative to."""
        return self._read_text(4096), AT_FDCWD if self._folder is None else self._call.integer(self._folder)

    def path(self) -> str:
        """As the monitor must spell it, if it has the caller's mounts."""
        return self._call.locate(*self.as_written())

    def is_descriptor(self) -> bool:
        """Also under a name such as /dev/fd/3."""
        text = self._read_text(32)
        return not text or text.startswith(DESCRIPTORS)


Note = Callable[[Call, str, str], None]
"""Takes the call, the kind of thing that it could not do, and its subject."""
Answer = Callable[[Call], int | None]
"""Gives the error to return, 0 to let the call go on, or None if it finishes the call itself."""


def status_of(path: str, *, follow: bool = True) -> os.stat_result | None:
    try:
        return os.stat(path, follow_symlinks=follow)
    except OSError:
        return None


def resolved(path: str) -> str:
    """As `realpath`, but faster, and only for what exists."""
    descriptor = os.open(path, os.O_PATH)
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


def in_resolved_folder(path: str) -> str:
    folder, name = os.path.split(path.rstrip("/") or "/")
    return os.path.normpath(os.path.join(resolved(folder), name))


def created_by_opening(path: str) -> str:
    """O_CREAT follows a symlink that leads to nothing."""
    return os.path.realpath(path) if os.path.islink(path) else path


def is_git_object(path: str) -> bool:
    """A link in an overlay gets a new inode, which `git clone` takes for tampering. Refused, it copies."""
    return "/objects/" in path and os.path.exists(path.rpartition("/objects/")[0] + "/HEAD")


def is_read_only(path: str) -> bool:
    """Whether its mount is."""
    return bool(os.statvfs(path).f_flag & os.ST_RDONLY)


def walk(path: str, step: Callable[[str, list[str]], str]) -> None:
    """Resolve `path` name by name, since the kernel would take /proc/self for the monitor.

    `step` is given each name and those still to come. For a symlink it returns the target, which is walked
    next, and otherwise an empty string.
    """
    pending, symlinks = path.split("/")[::-1], 0
    while pending:
        if (name := pending.pop()) in ("", "."):
            continue
        if target := step(name, pending):
            if (symlinks := symlinks + 1) > _MOST_SYMLINKS:
                raise OSError(errno.ELOOP, path)
            pending += target.split("/")[::-1]
