"""Before each call that changes a file, saving what it is about to change and noting that in the journal."""

import functools
import os
import sqlite3
import stat
import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

from bash_agent.changes.rights import Unlocker
from bash_agent.changes.versions import Version, list_quietly, read_version, version_of
from bash_agent.sandbox.jail import calls, processes
from bash_agent.sandbox.jail.calls import Call, PathArgument
from bash_agent.sandbox.jail.seccomp import NUMBERS
from bash_agent.sandbox.recording import locating
from bash_agent.sandbox.recording.backups import CHEAP_COPY_BYTES, SIDE_STORE, Backups, is_being_written
from bash_agent.sandbox.recording.journal import Blocked, Journal, WatchSettings

_LONG_BYTES = 16 << 20
"""Of a longer file, an append saves only the length."""
SETTLE_SECONDS = 0.02
_MOST_UNSETTLED = 1000
_FLUSH_SECONDS = 0.2
_NO_FILES = ("/proc/", "/sys/", "/dev/")

State = Literal["unsaved", "appended", "linked", "copied"]
_CHANGING = ""


class Original(NamedTuple):
    """A file that existed before the command."""

    number: int
    size: int
    state: State


class _Index:
    """The paths and files met so far. It is a temporary database, so that memory use stays flat."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("", isolation_level=None)
        self._connection.executescript("""
            PRAGMA journal_mode = OFF; PRAGMA cache_size = -1000; BEGIN;
            CREATE TABLE paths (path BLOB PRIMARY KEY, stamp TEXT, had_file) WITHOUT ROWID;
            CREATE TABLE files (inode TEXT PRIMARY KEY, number, size, state) WITHOUT ROWID;
        """)
        self._run = self._connection.execute

    def close(self) -> None:
        self._connection.close()

    def path(self, path: str) -> tuple[str, bool] | None:
        """The stamp of what the command left there, or `_CHANGING`; and whether a file was there before."""
        row = self._run("SELECT stamp, had_file FROM paths WHERE path = ?", (os.fsencode(path),)).fetchone()
        return (row[0], row[1]) if row else None

    def put_path(self, path: str, stamp: str, had_file: bool) -> None:
        self._run("REPLACE INTO paths VALUES (?, ?, ?)", (os.fsencode(path), stamp, had_file))

    def original(self, status: os.stat_result) -> Original | None:
        row = self._run("SELECT number, size, state FROM files WHERE inode = ?", (_key(status),)).fetchone()
        return Original(*row) if row else None

    def put_original(self, status: os.stat_result, original: Original) -> None:
        self._run("REPLACE INTO files VALUES (?, ?, ?, ?)", (_key(status), *original))


def _key(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_dev}"


class SideStoreTouched(Exception):
    pass


class _Unsettled(NamedTuple):
    call: Call
    stamp: str
    since: float
    had_file: bool


def _stamp_of(version: Version | None) -> str:
    """Leaves out the fields that also change when another of its hard links is added or removed."""
    return repr(version and version._replace(ctime=0, links=0, content=None))


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


class JournalWriter:
    """Writes one journal."""

    def __init__(
        self,
        journal: Journal,
        backups: Backups,
        settings: WatchSettings,
        store: str,
        appended: set[tuple[int, int]],
    ) -> None:
        """`appended` collects the files with a descriptor that is trusted only to append.

        A descriptor can outlive a journal, so a command's writers share that set.
        """
        self._journal, self._backups, self._index = journal, backups, _Index()
        self._waived, self._store = settings["waived"], store
        self._excluded = tuple(f"{folder}/" for folder in settings["excluded"])
        self._files, self._last_folder = 0, ""
        self._flushed, self._must_flush = 0.0, False
        self._unsettled: dict[str, _Unsettled] = {}
        """The latest paths to which the command may still be doing something."""
        self._appended = appended

    def close(self) -> None:
        self._index.close()

    # What each call changes.

    def before(self, call: Call) -> None:
        """Raises `Blocked` or `OSError` if the call must not go ahead."""
        match call.action:
            case "open":
                self._open(call, call.open_flags)
            case "alter" if call.name == "truncate":
                self._open(call, os.O_WRONLY)
            case "alter":
                if path := self._path(call, call.target, follow=call.follows_links):
                    self._alter(call, path)
            case "rewrite" if self._appended:
                opened = os.stat(call.descriptor(0))
                if (opened.st_dev, opened.st_ino) in self._appended:
                    self._open(call, os.O_WRONLY)
            case "remove":
                if (path := self._path(call, call.target, removes=True)) and (status := _status(path)):
                    self._remove(call, path, status)
            case "rename":
                source = self._path(call, call.source, removes=True)
                self._rename(call, source, self._path(call, call.target, removes=True))
            case "make" | "link":
                self._make(call, self._path(call, call.target))
            case None if call.name == "bind" and (text := call.socket_file()):
                self._make(call, self._if_recorded(locating.real_path(call, text, follow=False)))
        if self._must_flush:
            self._flush()

    def _path(
        self, call: Call, argument: PathArgument, *, follow: bool = False, removes: bool = False
    ) -> str | None:
        path = locating.real_path(call, *argument.as_written(), follow=follow)
        if removes and path and "store" not in self._waived and self._is_needed_by_undo(path):
            raise Blocked("store", path)
        return self._if_recorded(path)

    def _is_needed_by_undo(self, path: str) -> bool:
        store = self._store
        return f"{store}/store.db/".startswith(f"{path}/") or path.startswith(
            (f"{store}/held", f"{store}/contents", f"{store}/watches")
        )

    def _if_recorded(self, path: str | None) -> str | None:
        if path == "/dev/fuse":  # its server and this monitor would wait for each other
            raise Blocked("hidden", "a FUSE file system")
        if not path or f"{path}/".startswith(self._excluded):
            return None
        if path.startswith(_NO_FILES) and not path.startswith("/dev/shm/"):
            return None
        if f"/{SIDE_STORE}" in path and "store" not in self._waived:
            raise SideStoreTouched
        return path

    def _open(self, call: Call, flags: int) -> None:
        writes = flags & (os.O_ACCMODE | os.O_TRUNC)
        if flags & (os.O_PATH | os.O_DIRECTORY) or not (writes or flags & os.O_CREAT):
            return
        if not (path := self._path(call, call.target, follow=not flags & (os.O_NOFOLLOW | os.O_EXCL))):
            return
        if not (status := _status(path)):
            if flags & os.O_CREAT:
                self._note(call, path, None)
            return
        if not (
            writes and stat.S_ISREG(status.st_mode) and not flags & os.O_EXCL and _may_write(path, status)
        ):
            return
        original = self._alter(call, path)
        if not original or original.state == "copied":
            return
        if original.state == "unsaved" and is_being_written(path):
            self._journal.add("busy", path)
        only_appends = flags & (os.O_ACCMODE | os.O_APPEND | os.O_TRUNC) == os.O_WRONLY | os.O_APPEND
        if only_appends and original.size > _LONG_BYTES and original.state != "linked":
            self._journal.add("length", original.number)
            self._index.put_original(status, original._replace(state="appended"))
            self._appended.add((status.st_dev, status.st_ino))
            self._must_flush = True
        else:
            self._back_up(call, path, status, original, removes=False)

    def _alter(self, call: Call, path: str) -> Original | None:
        if not (status := _status(path)):
            return None
        original = self._note(call, path, status)
        if original and status.st_nlink > 1:
            self._journal.add("altered", original.number)
        return original

    def _make(self, call: Call, path: str | None) -> None:
        if path and not _status(path):
            self._note(call, path, None)
            # The file that gets a new name can from now on be changed through it.
            if call.action == "link":
                source = self._path(call, call.source, follow=call.follows_source)
                if source and (status := _status(source)):
                    self._note(call, source, status)

    def _remove(self, call: Call, path: str, status: os.stat_result) -> None:
        if not _may_write(folder := os.path.dirname(path), os.stat(folder)):
            return
        original = self._note(call, path, status)
        if original and original.state in ("unsaved", "appended"):
            self._back_up(call, path, status, original, removes=True)
        elif stat.S_IFMT(status.st_mode) in (stat.S_IFCHR, stat.S_IFBLK):
            self._raise_unless_waived(Blocked("unreadable", path))

    def _rename(self, call: Call, source: str | None, target: str | None) -> None:
        """An end that is None is not recorded, so what goes there is as good as removed."""
        flags = call.rename_flags
        ours, theirs = (_status(path) if path else None for path in (source, target))
        if (source and not ours) or (theirs and flags & calls.NO_REPLACE):
            return
        if source and target and ours and ours.st_dev != os.stat(os.path.dirname(target)).st_dev:
            return
        # On a disk that ignores case, a new spelling already leads to the file.
        only_changes_case = bool(ours and theirs and os.path.samestat(ours, theirs) and _has_one_name(ours))
        theirs = None if only_changes_case else theirs
        if target and theirs and not flags & calls.EXCHANGE:
            self._remove(call, target, theirs)
        elif target and not theirs:
            self._note(call, target, None)
        ends = [(source, target)]
        if flags & calls.EXCHANGE:
            ends.append((target, source))
        with Unlocker() as unlocker:
            for start, end in ends:
                for path, status in _tree(start, unlocker) if start else ():
                    if start and end:
                        self._note(call, path, status)
                        moved = end + path[len(start) :]
                        self._note(call, moved, None if only_changes_case else _status(moved))
                    else:
                        self._remove(call, path, status)
        self._must_flush |= time.monotonic() > self._flushed + _FLUSH_SECONDS

    # Saving.

    def _note(self, call: Call, path: str, status: os.stat_result | None) -> Original | None:
        """Write down how `path` is, unless the command made it so. Returns the original that is there."""
        version = status and version_of(path, status)
        is_file, stamp = bool(version and version.is_file), _stamp_of(version)
        left, had_file = self._index.path(path) or (None, is_file)
        original = self._index.original(status) if status and is_file else None
        is_new_state = left not in (_CHANGING, stamp)
        if (
            original
            and status
            and original.state in ("unsaved", "appended")
            and status.st_size < original.size
        ):
            original, is_new_state = None, True  # another program has rewritten it
        if is_new_state:
            self._note_folder(os.path.dirname(path))
            if status and is_file and not (original and left is None and status.st_nlink > 1):
                self._files += 1
                self._index.put_original(status, original := Original(self._files, status.st_size, "unsaved"))
            self._journal.add("old", path, version, original and original.number, status and status.st_dev)
        elif left != _CHANGING:
            self._journal.add("again", path)
        if left != _CHANGING:
            self._index.put_path(path, _CHANGING, had_file)
        self._unsettled.pop(path, None)
        if not (version and version.is_folder):
            self._unsettled[path] = _Unsettled(call, stamp, time.monotonic(), had_file)
            if len(self._unsettled) > _MOST_UNSETTLED:
                del self._unsettled[next(iter(self._unsettled))]
        return original

    def _note_folder(self, folder: str) -> None:
        if folder != self._last_folder and not self._index.path(f"{folder}/") and (status := _status(folder)):
            self._journal.add("around", folder, version_of(folder, status))
            self._index.put_path(f"{folder}/", _CHANGING, False)
        self._last_folder = folder

    def _back_up(
        self, call: Call, path: str, status: os.stat_result, original: Original, *, removes: bool
    ) -> None:
        try:
            if removes:
                name, is_copy = self._backups.before_removal(path, status, original.size, call)
            else:
                name, is_copy = self._backups.copy(path, original.size, call), True
        except Blocked as blocked:
            self._raise_unless_waived(blocked)
            name, is_copy = "", True
        self._journal.add("held", original.number, name, is_copy)
        self._index.put_original(status, original._replace(state="copied" if is_copy else "linked"))
        # A link reaches the disk before the removal does. A flush for each would make `rm -r` crawl.
        self._must_flush |= is_copy or time.monotonic() > self._flushed + _FLUSH_SECONDS

    def _raise_unless_waived(self, blocked: Blocked) -> None:
        if blocked.obstacle.kind not in self._waived:
            raise blocked

    def _flush(self) -> None:
        self._journal.flush()
        self._flushed, self._must_flush = time.monotonic(), False

    # Telling the command's work from what others do to the same path afterwards.

    @property
    def has_unsettled(self) -> bool:
        return bool(self._unsettled)

    def settle(self) -> None:
        """Write down how the command has left the paths that it is done with."""
        until = time.monotonic() - SETTLE_SECONDS
        may_be_in = functools.cache(_may_be_in)  # most paths are one thread's
        for path, (call, earlier, since, had_file) in list(self._unsettled.items()):
            if since > until:
                break
            try:
                # Before the file is looked at, or the call could change it in between.
                is_called = may_be_in(call.thread, call.name)
                status = _status(path)
                # Its folder may have been replaced by a symlink.
                if status and os.path.realpath(folder := os.path.dirname(path)) != folder:
                    status = None
                version = status and version_of(path, status)
                if (stamp := _stamp_of(version)) == earlier and is_called:
                    continue
                name = ""
                if status and version and version.is_file:
                    if (is_written := is_being_written(path)) or _stamp_of(read_version(path)) != stamp:
                        continue
                    if is_written is None or version.links > 1:  # it could change with no call that names it
                        del self._unsettled[path]
                        continue
                    if version.size <= CHEAP_COPY_BYTES and (had_file or self._index.original(status)):
                        name = self._backups.copy(path, version.size, None)
                if not (version and version.is_folder):
                    self._journal.add("left", path, version, name)
                    self._index.put_path(path, stamp, had_file)
            except (OSError, Blocked):
                pass
            del self._unsettled[path]


def _has_one_name(status: os.stat_result) -> bool:
    return status.st_nlink == 1 or stat.S_ISDIR(status.st_mode)


def _may_write(path: str, status: os.stat_result) -> bool:
    """In a user namespace of its own, a command has every right over its user's files."""
    return status.st_uid == os.geteuid() or os.access(path, os.W_OK)


def _may_be_in(thread: int, call: str) -> bool:
    """In the sandbox, a thread still sleeps in its call for a while after we have answered."""
    try:
        if (state := processes.name_and_status(thread)[1][:1]) != [b"S"]:
            return state != [b"Z"]
        with open(f"/proc/{thread}/syscall", "rb") as file:
            return file.read().split()[0] in (b"running", b"%d" % NUMBERS[call])
    except OSError:
        return os.path.exists(f"/proc/{thread}")


def _tree(top: str, unlocker: Unlocker) -> Iterator[tuple[str, os.stat_result]]:
    """Each folder comes before it is unlocked. Another user's may stay unread."""
    pending = [top]
    while pending:
        if status := _status(path := pending.pop()):
            yield path, status
            if stat.S_ISDIR(status.st_mode):
                unlocker.unlock(path, os.R_OK | os.X_OK)
                if os.access(path, os.R_OK | os.X_OK):
                    pending += [f"{path}/{name}" for name in list_quietly(path)]
