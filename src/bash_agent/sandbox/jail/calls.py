"""System calls that seccomp holds until a watcher has looked at them."""

import errno
import os
import stat
from _collections_abc import Callable  # `collections` is slow to import

from bash_agent.sandbox.jail.libc import AT_FDCWD, AT_SYMLINK_NOFOLLOW
from bash_agent.sandbox.jail.seccomp import ALL_BITS, NOTIFY, NUMBERS, rules

FOREIGN = -1
"""Stands for the number of any 32-bit call."""
NAMES = {number: name for name, number in NUMBERS.items()} | {FOREIGN: "foreign"}
_AT_SYMLINK_FOLLOW, F_SETFL = 0x400, 4
NO_REPLACE, EXCHANGE = 1, 2
OWN_DESCRIPTORS = ("/dev/std", "/dev/fd/", "/proc/thread-self/fd/")

# Where a call keeps a path: the arguments that hold its folder's descriptor and its text.
Place = tuple[int | None, int | None]
_PLAIN, _AT, _DESCRIPTOR = (None, 0), (0, 1), (0, None)


def _table(*rows: tuple[str, Place]) -> dict[str, Place]:
    return {call: place for calls, place in rows for call in calls.split()}


OPENS = _table(("open", _PLAIN), ("openat openat2", _AT))
ALTERS = _table(
    ("creat truncate chmod chown lchown utime utimes setxattr lsetxattr removexattr lremovexattr", _PLAIN),
    ("fchmodat fchmodat2 fchownat futimesat utimensat setxattrat removexattrat", _AT),
    ("fchmod fchown fsetxattr fremovexattr", _DESCRIPTOR),
)
MAKES = _table(
    ("mkdir mknod", _PLAIN),
    ("mkdirat mknodat", _AT),
    ("link symlink", (None, 1)),
    ("linkat", (2, 3)),
    ("symlinkat", (1, 2)),
)
LINKS = {"link": _PLAIN, "linkat": _AT}
REMOVES = _table(("unlink rmdir", _PLAIN), ("unlinkat", _AT))
RENAMES = {"rename": (_PLAIN, (None, 1)), "renameat": (_AT, (2, 3)), "renameat2": (_AT, (2, 3))}
CHANGING = " ".join([*ALTERS, *MAKES, *REMOVES, *RENAMES])
REWRITES = _table(("ftruncate fallocate fcntl", _DESCRIPTOR))
"""The ways in which a descriptor that was opened to append can change what was there."""
RUNS = {"execve": _PLAIN, "execveat": _AT}
_WRITING = (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC)
CHANGES_WATCHED = [
    *rules(NOTIFY, f"bind openat2 ftruncate fallocate {CHANGING}"),
    *(rule for flag in _WRITING for rule in rules(NOTIFY, "open", (1, flag, flag))),
    *(rule for flag in _WRITING for rule in rules(NOTIFY, "openat", (2, flag, flag))),
    *rules(NOTIFY, "fcntl", (1, ALL_BITS, F_SETFL), (2, os.O_APPEND, 0)),
]
_FLAGS_ARGUMENT = {"utimensat": 3, "fchmodat2": 3, "fchownat": 4, "setxattrat": 2, "removexattrat": 2}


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


class Call:
    def __init__(
        self, thread: int, number: int, arguments: list[int], finish: Callable[[int | None], None]
    ) -> None:
        self.thread, self.name, self.arguments = thread, NAMES[number], arguments
        self.finish = finish
        """Takes the error to return in place of the call, 0 for success, or None to let the call go on."""

    def put_to(self, answer: "Answer") -> None:
        if (error := answer(self)) is not None:
            self.finish(error or None)

    @property
    def process(self) -> int:
        with open(f"/proc/{self.thread}/status", "rb", buffering=0) as file:
            return int(file.read(512).partition(b"\nTgid:")[2].split()[0])

    def integer(self, index: int) -> int:
        return int(((self.arguments[index] & ALL_BITS) ^ 0x80000000) - 0x80000000)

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

    def _text_and_folder(self, place: Place) -> tuple[str, int]:
        folder, text = place
        path = (
            self.memory(text, 4096).partition(b"\0")[0] if text is not None and self.arguments[text] else b""
        )
        return os.fsdecode(path), AT_FDCWD if folder is None else self.integer(folder)

    def path(self, place: Place) -> str:
        return self.locate(*self._text_and_folder(place))

    def start_and_text(self, place: Place) -> tuple[str, str]:
        """The path as the caller wrote it, after the link in /proc to where it starts."""
        text, folder = self._text_and_folder(place)
        start = "root" if text.startswith("/") else "cwd" if folder == AT_FDCWD else f"fd/{folder}"
        return f"/proc/{self.thread}/{start}", text

    def socket_file(self) -> str:
        """Of `bind` or `connect`. Empty for any other address."""
        address = self.memory(1, min(self.integer(2), 110))
        return os.fsdecode(address[2:].partition(b"\0")[0]) if address[:2] == b"\1\0" else ""

    def locate(self, path: str, folder: int = AT_FDCWD) -> str:
        """A path that means to the watcher what `path` means to the caller."""
        if path.startswith("/proc/self/"):
            return path.replace("self", str(self.thread), 1)
        if path.startswith("/"):
            return path
        base = f"/proc/{self.thread}/cwd" if folder == AT_FDCWD else f"/proc/{self.thread}/fd/{folder}"
        return f"{base}/{path}" if path else os.readlink(base)

    def privileged_program(self) -> str:
        """Of `execve`: the name of one such as sudo, which gains no rights when confined."""
        status = os.stat(path := self.path(_PLAIN))
        return (
            os.path.basename(path) if status.st_mode & stat.S_ISUID and status.st_uid != os.geteuid() else ""
        )

    @property
    def rename_flags(self) -> int:
        return self.integer(4) if self.name == "renameat2" else 0

    @property
    def follows_source(self) -> bool:
        """Of a call that makes a hard link."""
        return self.name == "linkat" and bool(self.arguments[4] & _AT_SYMLINK_FOLLOW)

    @property
    def open_flags(self) -> int:
        if self.name == "openat2":
            return int.from_bytes(self.memory(2, 8), "little")
        return int(self.arguments[1 if self.name == "open" else 2])

    @property
    def follows_links(self) -> bool:
        """Of a call in `ALTERS`."""
        flags = self.arguments[_FLAGS_ARGUMENT[self.name]] if self.name in _FLAGS_ARGUMENT else 0
        return not (self.name.startswith("l") or flags & AT_SYMLINK_NOFOLLOW)


Note = Callable[[Call, str, str], None]
"""Takes the call, the kind of thing that it could not do, and its subject."""
Answer = Callable[[Call], int | None]
"""Gives the error to return, 0 to let the call go on, or None if it finishes the call itself."""
