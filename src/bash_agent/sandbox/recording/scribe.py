"""Before each call that changes a file, saving what it is about to change."""

import functools
import os
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from bash_agent.changes.rights import Unlocker
from bash_agent.changes.versions import Version, list_quietly, read_version, version_of
from bash_agent.sandbox.jail import calls, proc
from bash_agent.sandbox.jail.calls import Call, Place
from bash_agent.sandbox.jail.seccomp import NUMBERS
from bash_agent.sandbox.recording import locating
from bash_agent.sandbox.recording.holding import SIDE_STORE, SMALL_BYTES, Holding, is_being_written
from bash_agent.sandbox.recording.index import CHANGING, Index, Original
from bash_agent.sandbox.recording.journal import Blocked, Journal, Orders

LONG_BYTES = 16 << 20
"""Of a longer file, an append saves only the length."""
SETTLE_SECONDS = 0.02
_MOST_UNSETTLED = 1000
_FLUSH_SECONDS = 0.2
_NO_FILES = ("/proc/", "/sys/", "/dev/")


class SideStoreTouched(Exception):
    pass


class _Unsettled(NamedTuple):
    call: Call
    stamp: str
    since: float
    had_file: bool


def stamp_of(version: Version | None) -> str:
    """Without what a change to another of its names moves."""
    return repr(version and version._replace(ctime=0, links=0, content=None))


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


class Scribe:
    """Writes one journal."""

    def __init__(self, journal: Journal, holding: Holding, orders: Orders, store: str) -> None:
        self._journal, self._holding, self._index = journal, holding, Index()
        self._waived, self._store = orders["waived"], store
        self._excluded = tuple(f"{folder}/" for folder in orders["excluded"])
        self._files, self._last_folder = 0, ""
        self._flushed, self._must_flush = 0.0, False
        self._unsettled: dict[str, _Unsettled] = {}
        """The latest paths to which the command may still be doing something."""
        self.appended: set[tuple[int, int]] = set()
        """The files of which a descriptor has been trusted only to append."""

    def close(self) -> None:
        self._index.close()

    # What each call changes.

    def before(self, call: Call) -> None:
        """Raises `Blocked` or `OSError` if the call must not go ahead."""
        name = call.name
        if name in calls.OPENS:
            self._open(call, calls.OPENS[name], call.open_flags)
        elif name == "creat":
            self._open(call, calls.ALTERS[name], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        elif name == "truncate":
            self._open(call, calls.ALTERS[name], os.O_WRONLY)
        elif name in calls.REWRITES:
            status = os.stat(f"/proc/{call.thread}/fd/{call.integer(0)}") if self.appended else None
            if status and (status.st_dev, status.st_ino) in self.appended:
                self._open(call, calls.REWRITES[name], os.O_WRONLY)
        elif name in calls.ALTERS:
            if path := self._path(call, calls.ALTERS[name], follow=call.follows_links):
                self._alter(call, path)
        elif name in calls.REMOVES:
            if (path := self._path(call, calls.REMOVES[name], takes=True)) and (status := _status(path)):
                self._remove(call, path, status)
        elif name in calls.RENAMES:
            self._rename(call, *(self._path(call, place, takes=True) for place in calls.RENAMES[name]))
        elif name in calls.MAKES:
            self._make(call, self._path(call, calls.MAKES[name]))
        elif name == "bind" and (text := call.socket_file()):
            start = f"/proc/{call.thread}/{'root' if text.startswith('/') else 'cwd'}"
            self._make(call, self._wanted(locating.real_path_of(call.thread, start, text, follow=False)))
        if self._must_flush:
            self._flush()

    def _path(self, call: Call, place: Place, *, follow: bool = False, takes: bool = False) -> str | None:
        path = locating.real_path(call, place, follow=follow)
        if takes and path and "store" not in self._waived and self._is_vital(path):
            raise Blocked("store", path)
        return self._wanted(path)

    def _is_vital(self, path: str) -> bool:
        store = self._store
        return f"{store}/store.db/".startswith(f"{path}/") or path.startswith(
            (f"{store}/held", f"{store}/contents", f"{store}/watches")
        )

    def _wanted(self, path: str | None) -> str | None:
        if path == "/dev/fuse":  # its server would wait for us while we wait for it
            raise Blocked("hidden", "a FUSE file system")
        if not path or f"{path}/".startswith(self._excluded):
            return None
        if path.startswith(_NO_FILES) and not path.startswith("/dev/shm/"):
            return None
        if f"/{SIDE_STORE}" in path and "store" not in self._waived:
            raise SideStoreTouched
        return path

    def _open(self, call: Call, place: Place, flags: int) -> None:
        writes = flags & (os.O_ACCMODE | os.O_TRUNC)
        if flags & (os.O_PATH | os.O_DIRECTORY) or not (writes or flags & os.O_CREAT):
            return
        if not (path := self._path(call, place, follow=not flags & (os.O_NOFOLLOW | os.O_EXCL))):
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
        if only_appends and original.size > LONG_BYTES and original.state != "linked":
            self._journal.add("length", original.number)
            self._index.put_original(status, original._replace(state="appended"))
            self.appended.add((status.st_dev, status.st_ino))
            self._must_flush = True
        else:
            self._hold(call, path, status, original, removes=False)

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
            if call.name in calls.LINKS:
                source = self._path(call, calls.LINKS[call.name], follow=call.follows_source)
                if source and (status := _status(source)):
                    self._note(call, source, status)

    def _remove(self, call: Call, path: str, status: os.stat_result) -> None:
        if not _may_write(folder := os.path.dirname(path), os.stat(folder)):
            return
        original = self._note(call, path, status)
        if original and original.state in ("unsaved", "appended"):
            self._hold(call, path, status, original, removes=True)
        elif stat.S_IFMT(status.st_mode) in (stat.S_IFCHR, stat.S_IFBLK):
            self._meet(Blocked("unreadable", path))

    def _rename(self, call: Call, source: str | None, target: str | None) -> None:
        """An end that is None is not recorded, so what goes there is as good as removed."""
        flags = call.rename_flags
        ours, theirs = (_status(path) if path else None for path in (source, target))
        if (source and not ours) or (theirs and flags & calls.NO_REPLACE):
            return
        if source and target and ours and ours.st_dev != os.stat(os.path.dirname(target)).st_dev:
            return
        # On a disk that ignores case, a new spelling already leads to the file.
        is_respelt = bool(ours and theirs and os.path.samestat(ours, theirs) and _has_one_name(ours))
        theirs = None if is_respelt else theirs
        if target and theirs and not flags & calls.EXCHANGE:
            self._remove(call, target, theirs)
        elif target and not theirs:
            self._note(call, target, None)
        ends = [(source, target), *[(target, source)] * bool(flags & calls.EXCHANGE)]
        with Unlocker() as unlocker:
            for start, end in ends:
                for path, status in _tree(start, unlocker) if start else ():
                    if start and end:
                        self._note(call, path, status)
                        moved = end + path[len(start) :]
                        self._note(call, moved, None if is_respelt else _status(moved))
                    else:
                        self._remove(call, path, status)
        self._must_flush |= time.monotonic() > self._flushed + _FLUSH_SECONDS

    # Saving.

    def _note(self, call: Call, path: str, status: os.stat_result | None) -> Original | None:
        """Write down how `path` is, unless the command made it so. Gives the old file that is there."""
        version = status and version_of(path, status)
        is_file, stamp = bool(version and version.is_file), stamp_of(version)
        left, had_file = self._index.path(path) or (None, is_file)
        original = self._index.original(status) if status and is_file else None
        is_news = left not in (CHANGING, stamp)
        if (
            original
            and status
            and original.state in ("unsaved", "appended")
            and status.st_size < original.size
        ):
            original, is_news = None, True  # another program has rewritten it
        if is_news:
            self._note_folder(os.path.dirname(path))
            if status and is_file and not (original and left is None and status.st_nlink > 1):
                self._files += 1
                self._index.put_original(status, original := Original(self._files, status.st_size, "unsaved"))
            self._journal.add("old", path, version, original and original.number, status and status.st_dev)
        elif left != CHANGING:
            self._journal.add("again", path)
        if left != CHANGING:
            self._index.put_path(path, CHANGING, had_file)
        self._unsettled.pop(path, None)
        if not (version and version.is_folder):
            self._unsettled[path] = _Unsettled(call, stamp, time.monotonic(), had_file)
            if len(self._unsettled) > _MOST_UNSETTLED:
                del self._unsettled[next(iter(self._unsettled))]
        return original

    def _note_folder(self, folder: str) -> None:
        if folder != self._last_folder and not self._index.path(f"{folder}/") and (status := _status(folder)):
            self._journal.add("around", folder, version_of(folder, status))
            self._index.put_path(f"{folder}/", CHANGING, False)
        self._last_folder = folder

    def _hold(
        self, call: Call, path: str, status: os.stat_result, original: Original, *, removes: bool
    ) -> None:
        try:
            if removes:
                name, is_copy = self._holding.before_removal(path, status, original.size, call)
            else:
                name, is_copy = self._holding.copy(path, original.size, call), True
        except Blocked as blocked:
            self._meet(blocked)
            name, is_copy = "", True
        self._journal.add("held", original.number, name, is_copy)
        self._index.put_original(status, original._replace(state="copied" if is_copy else "linked"))
        # A link reaches the disk before the removal does. A flush for each would make `rm -r` crawl.
        self._must_flush |= is_copy or time.monotonic() > self._flushed + _FLUSH_SECONDS

    def _meet(self, blocked: Blocked) -> None:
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
                if (stamp := stamp_of(version)) == earlier and is_called:
                    continue
                name = ""
                if status and version and version.is_file:
                    if (is_written := is_being_written(path)) or stamp_of(read_version(path)) != stamp:
                        continue
                    if is_written is None or version.links > 1:  # it could change with no call that names it
                        del self._unsettled[path]
                        continue
                    if version.size <= SMALL_BYTES and (had_file or self._index.original(status)):
                        name = self._holding.copy(path, version.size, None)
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
        if (state := proc.name_and_status(thread)[1][:1]) != [b"S"]:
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
