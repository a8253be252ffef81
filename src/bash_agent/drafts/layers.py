"""Reading what a draft changed: its upper layers have the new versions, and its journal the old."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from bash_agent.changes import places
from bash_agent.changes.delta import Delta
from bash_agent.changes.rights import Unlocker, open_as_owner
from bash_agent.changes.versions import Version, open_quietly, read_version
from bash_agent.drafts.folder import DraftFolder
from bash_agent.sandbox import guards
from bash_agent.sandbox.jail.draft_monitor import BASES, PASSING, kept_name
from bash_agent.sandbox.layers import is_opaque, is_whiteout
from bash_agent.sandbox.spec import in_upper_layer
from bash_agent.undo.contents import same_bytes
from bash_agent.undo.goals import is_folder


class DraftDelta(Delta):
    def __init__(self, folder: DraftFolder, unlocker: Unlocker) -> None:
        self.before: dict[str, Version] = {}
        self.after: dict[str, Version] = {}
        self.copies: dict[str, str] = {}
        """Where the new version of each path can be read."""
        self._folder, self._unlocker, self._uppers = folder, unlocker, folder.uppers()
        self._covering: set[str] = set()
        """The paths at and below which nothing real shows."""
        self._looked_at: set[str] = set()

    def _look(self, path: str) -> bool:
        """Whether the draft has a folder there. Those above it must have been looked at."""
        is_reachable = path in self._uppers or is_folder(self.after.get(os.path.dirname(path)))
        if is_reachable and path not in self._looked_at:
            self._looked_at.add(path)
            if new := self._unlocker.version(copy := in_upper_layer(path, self._uppers) or ""):
                if new.is_folder and self._unlocker.unlock(copy, os.R_OK | os.X_OK):
                    new = self._unlocker.version(copy) or new
                if not new.is_folder or is_opaque(copy):
                    self._covering.add(path)
                # Without its server, a socket is nothing.
                if not (is_whiteout(new, copy) or stat.S_ISSOCK(new.mode)):
                    self.after[path], self.copies[path] = new, copy
        return is_folder(self.after.get(path))

    def _look_below(self, tops: Iterable[str]) -> None:
        pending = [*tops]
        while pending:
            if self._look(path := pending.pop()):
                with contextlib.suppress(FileNotFoundError):  # a job has just removed it
                    pending += (f"{path}/{name}" for name in os.listdir(self.copies[path]))

    def _take(self, noted: dict[str, Version | None]) -> None:
        """A path that nobody has noted is a folder on the way to one, or another command's work."""
        self.before = {path: new for path, new in self.after.items() if path not in noted}
        for path, old in noted.items():
            is_changed = path in self.after or not self._covering.isdisjoint([path, *places.ancestors(path)])
            if old and is_changed:
                self.before[path] = old

    def read_whole(self) -> "DraftDelta":
        noted: dict[str, Version | None] = {}
        for kind, path, version in self._folder.records("real", "seen"):
            if kind == "real" or path not in noted:
                noted[path] = version and Version(*version)
        self._look_below(self._uppers)
        # The monitor notes every file, unless a program swaps paths under it.
        noted |= {path: None for path, new in self.after.items() if not (new.is_folder or path in noted)}
        own, locked = guards.own_places([]), guards.ways_to_own_folders()
        for path in [path for path in noted if places.within_any(path, own) or path in locked]:
            if not (is_folder(self.after.get(path)) and path in locked):
                del noted[path]
        self._take(noted)
        return self

    def read_since(self, start: int) -> "DraftDelta":
        """What one command changed, which began when the journal had that length."""
        noted: dict[str, Version | None] = {}
        for _, path, version in self._folder.records("real", "seen", start=start):
            noted.setdefault(path, version and Version(*version))
        # What git makes of the changes depends on what earlier commands have done to the repository.
        repositories = {path.partition("/.git/")[0] + "/.git" for path in noted if "/.git/" in path}
        repositories |= {f"{self._folder.facts.workspace}/.git"} if noted else set()
        for path in sorted({*noted, *places.folders_above([*noted, *repositories])}):
            self._look(path)
        self._look_below(repositories)
        # The draft may have removed its own file, so that a real one shows again, or none.
        self._covering |= {path for path in noted if path not in self.after and not os.path.lexists(path)}
        self._take(noted)
        return self

    def old_file(self, path: str) -> str | None:
        """Where the old version can still be read."""
        old = self.before[path]
        if old == self.after.get(path):
            return self.copies[path]
        for folder in (BASES, PASSING):
            if os.path.exists(kept := f"{self._folder.path}/{folder}/{kept_name(old)}"):
                return kept
        with contextlib.suppress(OSError):
            if (real := read_version(path)) and real.identity[1:] == old.identity[1:]:
                return path
        return None

    def read(self, path: str, limit: int, *, new: bool) -> bytes | None:
        if (self.after if new else self.before)[path].is_file and (
            source := self.copies[path] if new else self.old_file(path)
        ):
            with contextlib.suppress(OSError), _open(source, is_real=source == path) as file:
                return file.read(limit)
        return None

    def same_content(self, old_path: str, new_path: str) -> bool:
        old, new = self.before[old_path], self.after[new_path]
        if old == new or not old.is_file:
            return old.content == new.content
        with contextlib.suppress(OSError):
            if (source := self.old_file(old_path)) and os.access(source, os.R_OK):
                return same_bytes(source, self.copies[new_path])
        return old.mtime == new.mtime

    def samples(self, path: str) -> tuple[bytes | None, bytes | None]:
        """An old version that is no longer known is no sign that the file was replaced."""
        return super().samples(path) if self.old_file(path) else (b"", b"")


def _open(path: str, *, is_real: bool) -> BinaryIO:
    """A real file is not unlocked, not even for a moment."""
    return open(path, "rb", opener=open_quietly) if is_real else open_as_owner(path)


@contextlib.contextmanager
def reading(folder: DraftFolder) -> Iterator[DraftDelta]:
    """An empty delta, to be read whole or since some time."""
    with Unlocker() as unlocker:
        yield DraftDelta(folder, unlocker)
