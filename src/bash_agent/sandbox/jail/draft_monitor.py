"""The monitor of a command in a draft. It notes how each path was before the command changed it.

The user works on beneath the draft's overlays, so an upper layer alone does not tell what a change was made
to. `drafts/folder.py` describes the files that are written here.
"""

import errno
import fcntl
import json
import os
import stat

from bash_agent.changes.versions import Version, open_quietly, read_version, version_of
from bash_agent.sandbox.jail import calls, overlays, processes
from bash_agent.sandbox.jail.calls import Call, created_by_opening, in_resolved_folder, resolved, status_of
from bash_agent.sandbox.jail.moves import Mover
from bash_agent.sandbox.jail.overlay_repairs import INODE_BITS, HardLinks, unmapped_id
from bash_agent.sandbox.jail.sandbox_monitor import Refused, SandboxMonitor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from bash_agent.core import SandboxSpec

JOURNAL, LOCK, BASES, PASSING = "journal", "lock", "bases", "passing"
MOST_KEPT_BYTES = {BASES: 16 << 20, PASSING: 1 << 20}
"""A real file is kept for a merge. One of the draft's own only serves to tell what the command did."""
_FAILS_TOO = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EFAULT, errno.ESRCH)


def kept_name(version: Version) -> str:
    """The same through an overlay."""
    return f"{version.inode & INODE_BITS}-{version.size}-{version.mtime}-{version.ctime}"


def journal_line(*record: object) -> bytes:
    """The first newline ends a record that a full disk has torn."""
    return b"\n" + json.dumps(record).encode() + b"\n"


def journal_records(lines: "Iterable[bytes]", *kinds: str) -> "Iterator[list[Any]]":
    starts = tuple(f'["{kind}"'.encode() for kind in kinds)
    for line in lines:
        try:
            yield from [json.loads(line)] if line.startswith(starts) else ()
        except ValueError:
            continue


class OpenDraft:
    """Made before the command's mounts cover the real folders."""

    def __init__(self, spec: "SandboxSpec", folder: int) -> None:
        self.folder = folder
        self.journal = os.open(JOURNAL, os.O_WRONLY | os.O_APPEND, dir_fd=folder)
        # The monitor lives as long as the command's last job, and nobody applies the draft meanwhile.
        self._lock = os.open(LOCK, os.O_RDONLY, dir_fd=folder)
        fcntl.flock(self._lock, fcntl.LOCK_SH)
        self.layers = overlays.Layers(tuple(dict(spec.draft_layers)), self.folder)

    @property
    def descriptors(self) -> set[int]:
        return {self.folder, self.journal, self._lock, *self.layers.descriptors}


class DraftMonitor(SandboxMonitor):
    def __init__(self, draft: OpenDraft, spec: "SandboxSpec", *arguments: "Any") -> None:
        super().__init__(spec, *arguments)
        self._draft, self._layers, self._room = draft, draft.layers, spec.draft_room
        self._locked = set(spec.locked)
        self._mount_points = (*self._pinned, *spec.read_only, *spec.hidden, *self._copies, *dict(spec.layers))
        self._recalled = 0
        self._noted: dict[str, Version | None] = {}
        self._links = HardLinks(spec.folders[0], lambda path: self._note(path, keeps=True))
        self._mover, self._unmapped = Mover(self._links, None, lambda *_: None), unmapped_id()

    def _is_unlisted_secret(self, path: str) -> bool:
        """A real one is never copied into the draft, so any that is there is the draft's own work."""
        return super()._is_unlisted_secret(path) and self._layers.is_real(resolved(path))

    def _is_linked_outside(self, status: os.stat_result) -> bool:
        return False  # no write reaches a real file, under any name

    def _save(self, call: Call) -> int | None:
        try:
            return self._before(call)
        except Refused:
            return errno.EROFS
        except OSError as error:
            if isinstance(error, PermissionError) and str(error.filename).startswith(f"/proc/{call.thread}/"):
                self._refuse(call, "hidden", f"{call.program()}, which cannot be watched")
            return 0 if error.errno in _FAILS_TOO else error.errno or errno.EIO
        except (OverflowError, ValueError):
            return errno.EINVAL

    def _before(self, call: Call) -> int | None:
        match call.action:
            case "open" if not (flags := call.open_flags) & (os.O_PATH | os.O_DIRECTORY):
                path = _resolve(call, call.target.path(), follow=not flags & (os.O_NOFOLLOW | os.O_EXCL))
                if not os.path.lexists(path):
                    self._before_entry(call, path)
                elif flags & (os.O_ACCMODE | os.O_TRUNC) and not flags & os.O_EXCL:
                    self._before_write(call, path, is_copied=not flags & os.O_TRUNC)
            case "alter":
                path = _resolve(call, call.target.path(), follow=call.follows_links)
                # Git dates an object that it needs again, for which the overlay would copy a whole pack.
                if "utime" in call.name and calls.is_git_object(path) and self._layers.is_real(path):
                    os.lstat(path)
                    call.finish(0)
                    return None
                self._before_write(call, path, is_copied=True)
            case "make" | "link" if not os.path.lexists(path := in_resolved_folder(call.target.path())):
                if call.action == "link":
                    source = _resolve(call, call.source.path(), follow=call.follows_source)
                    if calls.is_git_object(source) and self._layers.is_real(source):
                        return errno.EXDEV
                    if _share_a_mount(source, path) and os.path.lexists(source):
                        self._before_copy(call, source)
                self._before_entry(call, path)
            case "remove":
                self._links.learn(path := in_resolved_folder(call.target.path()), os.lstat(path))
                self._before_entry(call, path, removes=True)
            case "rename":
                source, target = (in_resolved_folder(each.path()) for each in (call.source, call.target))
                if _share_a_mount(source, target):
                    self._before_move(call, source, target)
                    if call.rename_flags & calls.EXCHANGE:
                        self._before_move(call, target, source)
        return 0

    def _before_entry(self, call: Call, path: str, *, removes: bool = False) -> None:
        """A change to the folder that holds `path`."""
        if path in self._locked:
            self._stop(call, "files", path)
        self._check_owner(call, os.path.dirname(path), path)
        # Git's small files tell what happened to a repository.
        self._note(path, keeps=not removes or ("/.git/" in path and "/objects/" not in path))

    def _before_write(self, call: Call, path: str, *, is_copied: bool) -> None:
        status = os.lstat(path)
        self._check_copy(call, path, status, status.st_size if is_copied else 0)
        self._note(path, keeps=True)
        if status.st_nlink > 1 and stat.S_ISREG(status.st_mode) and self._layers.is_real(path):
            self._recall_names()
            if not self._links.keep_together(path, status):
                self._stop(call, "links", path)

    def _recall_names(self) -> None:
        """One that an earlier command has removed still counts among the links of the real file."""
        with open(f"/proc/self/fd/{self._draft.folder}/{JOURNAL}", "rb") as journal:
            journal.seek(self._recalled)
            for _, path, fields in journal_records(journal, "real"):
                if fields and (old := Version(*fields)).links > 1:
                    self._links.add_name((old.inode & INODE_BITS, old.size, old.mtime), path)
            self._recalled = journal.tell()

    def _before_copy(self, call: Call, path: str) -> None:
        """The file gets another name."""
        status = os.lstat(path)
        self._check_copy(call, path, status, status.st_size)
        self._note(path, keeps=True)
        if self._layers.is_real(path):
            self._links.keep_together(path, status)

    def _before_move(self, call: Call, source: str, target: str) -> None:
        is_folder = stat.S_ISDIR(os.lstat(source).st_mode)
        if replaced := status_of(target, follow=False):
            self._links.learn(target, replaced)
        for path in (source, target):
            self._before_entry(call, path, removes=path == source)
        if not is_folder:
            self._before_copy(call, source)
            return
        if point := next((each for each in self._mount_points if each.startswith(f"{source}/")), None):
            self._stop(call, "secrets" if point in self._hidden else "files", point)
        # All is checked first, since a folder is rebuilt file by file.
        inside = [f"{top}/{name}" for top, folders, files in os.walk(source) for name in (*folders, *files)]
        size = 0
        for path in (source, *inside):
            status = os.lstat(path)
            size += status.st_size if self._layers.is_real(path) else 0
            self._check_copy(call, path, status, size)
        for path in inside:
            self._note(path, keeps=False)
            self._note(target + path.removeprefix(source), keeps=True)
        self._mover.make_movable(source)

    def _check_copy(self, call: Call, path: str, status: os.stat_result, size: int) -> None:
        """Before the overlay copies a real file, and so `size` bytes in all."""
        if not (self._layers.top(path) and self._layers.is_real(path)):
            return
        if stat.S_ISREG(status.st_mode) and (secret := self._secret_at(path)):
            self._stop(call, "secrets", secret)
        if size > self._room:
            self._stop(call, "room", path)
        self._check_owner(call, path, path)

    def _check_owner(self, call: Call, copied: str, changed: str) -> None:
        status = os.lstat(copied)
        if self._unmapped in (status.st_uid, status.st_gid):
            self._stop(call, "files", changed)

    def _stop(self, call: Call, kind: str, path: str) -> None:
        self._refuse(call, kind, path)
        raise Refused

    def _note(self, path: str, *, keeps: bool) -> None:
        """With `keeps`, a file will be there afterwards, which may have to be merged with the user's."""
        if not self._is_saved(path):
            return
        version = read_version(path)
        is_real = bool(version) and self._layers.is_real(path)
        if is_first := path not in self._noted or (is_real and self._noted[path] != version):
            line = journal_line("real" if is_real else "seen", path, version)
            if os.write(self._draft.journal, line) < len(line):
                raise OSError(errno.ENOSPC, path)
            self._noted[path] = version
        if keeps and not version:  # the draft may have removed the real one a moment ago
            self._keep(self._layers.real(path), BASES)
        elif keeps and (is_real or is_first):
            self._keep(path, BASES if is_real else PASSING)

    def _keep(self, path: str, folder: str) -> None:
        status = status_of(path, follow=False)
        if not (status and stat.S_ISREG(status.st_mode) and status.st_size <= MOST_KEPT_BYTES[folder]):
            return
        name = kept_name(version_of(path, status))
        copy = f"/proc/self/fd/{self._draft.folder}/{folder}/{name}"
        if os.path.exists(copy):
            return
        try:
            with open(path, "rb", opener=open_quietly) as file:
                content = file.read(status.st_size)
        except PermissionError:  # it can then be replaced, but not merged
            return
        with open(partial := f"{copy}.{os.getpid()}", "wb") as kept:
            kept.write(content)
        if (now := read_version(path)) and kept_name(now) == name:
            os.rename(partial, copy)
        else:
            os.unlink(partial)


def _resolve(call: Call, path: str, *, follow: bool) -> str:
    if path.startswith(calls.OWN_DESCRIPTORS):
        path = call.own_descriptor(path)
    if not follow:
        return in_resolved_folder(path)
    return resolved(path) if os.path.exists(path) else in_resolved_folder(created_by_opening(path))


def _share_a_mount(first: str, second: str) -> bool:
    """Or else the kernel refuses to move or link from one to the other."""
    numbers = set()
    for path in (first, second):
        folder = os.open(os.path.dirname(path), os.O_PATH)
        numbers.add(processes.mount_number(folder))
        os.close(folder)
    return len(numbers) == 1
