"""Turning the tree back to one side of a step.

Nothing is removed or overwritten until the store has it, and every move is one rename. So an attempt can
be killed at any point, and the next one finds each path either as the step left it or as it should be.
"""

import contextlib
import errno
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bash_agent import paths
from bash_agent.cancel import Cancel
from bash_agent.effects import places
from bash_agent.effects.undo import placing
from bash_agent.effects.undo.contents import Contents, digest_of
from bash_agent.effects.undo.folder import is_disk_full
from bash_agent.effects.undo.rights import Unlocker
from bash_agent.effects.undo.triage import CHANGED_SINCE, Goal, triage
from bash_agent.effects.versions import Version, read_version

_MOVE_INTO_STORE_BYTES = 64 << 20
_ALL_RIGHTS = os.R_OK | os.W_OK | os.X_OK


def _is_folder(version: Version | None) -> bool:
    return version is not None and version.is_folder


class Restoration:
    """One attempt. Afterwards its attributes tell how it went, by path."""

    def __init__(
        self,
        goals: dict[str, Goal],
        contents: Contents,
        unlocker: Unlocker,
        *,
        name: str,
        remember: Callable[[str, Version], None],
        force: bool,
        resumed: bool,
    ) -> None:
        """`remember` is given a version that the step could not save when it ran, once the store has it."""
        self._goals, self._contents, self._unlocker = goals, contents, unlocker
        self._spare = f".bash-agent-undo-{name}"
        self._remember, self._force, self._resumed = remember, force, resumed
        self._keep_folder = (
            paths.data_dir() / "kept" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        )
        self._links: dict[tuple[int, ...], str] = {}
        self._moving: set[str] = set()
        self.restored: set[str] = set()
        self.kept: list[str] = []
        self.not_owned: list[str] = []
        self._open_folders()
        plan = triage(goals, dict(self._parked()), contents, unlocker, resumed=resumed)
        self._todo, self._sources = plan.todo, plan.sources
        self.conflicts, self.unsaved, self.failed = plan.conflicts, plan.unsaved, plan.failed

    def run(self) -> None:
        self._settle_conflicts()
        self._links = {
            goal.wanted.identity: path
            for path, goal in self._goals.items()
            if goal.wanted and goal.found and goal.wanted.links > 1 and path not in self._todo
            if goal.found.same_content(goal.wanted) and goal.found.mtime == goal.wanted.mtime
        }
        order = sorted(self._todo)
        self._moving = set(self._sources.values())
        for target, source in self._sources.items():
            if source in self._todo and self._is_in_the_way(source):
                with self._attempt(target):
                    self._sources[target] = self._park(source)
        # Folders go last if they can, since files are still to be moved out of them.
        leaving = [path for path in reversed(order) if path not in self._moving and self._must_go(path)]
        late = {
            path for path in leaving if _is_folder(self._goals[path].found) and not self._is_in_the_way(path)
        }
        for path in leaving:
            if path not in late:
                self._remove(path)
        for path in sorted(order, key=self._placing_rank):
            if (
                (wanted := self._goals[path].wanted)
                and path not in self.failed
                and path not in self.conflicts
            ):
                with self._attempt(path):
                    self._place(path, wanted)
        for path in sorted(late, reverse=True):
            self._remove(path)
        for path in sorted(self._goals, reverse=True):
            with self._attempt(path):
                self._finish_folder(path)

    @contextlib.contextmanager
    def _attempt(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failed.setdefault(path, error)

    def _open_folders(self) -> None:
        parents = {os.path.dirname(path) for path in self._goals}
        above = {folder for parent in parents for folder in places.ancestors(parent)}
        for folder in sorted(parents | above):
            if places.has_real_folder(folder):
                self._unlocker.unlock(
                    folder, _ALL_RIGHTS if folder in parents and folder in self._goals else os.X_OK
                )

    def _parked(self) -> Iterator[tuple[str, Version]]:
        for folder in {self._steady_folder(path) for path in self._goals} if self._resumed else ():
            with contextlib.suppress(OSError):
                for path in [
                    os.path.join(folder, name) for name in os.listdir(folder) if name.startswith(self._spare)
                ]:
                    if path.endswith(self._spare):  # a file that was still being written
                        os.unlink(path)
                    elif path.rpartition(self._spare)[2].startswith("-") and (version := read_version(path)):
                        yield path, version

    def _steady_folder(self, path: str) -> str:
        """The nearest folder above `path` that is there on both sides of the step."""
        for folder in places.ancestors(path):
            goal = self._goals.get(folder)
            if goal is None or (_is_folder(goal.expected) and _is_folder(goal.wanted)):
                return folder
        return "/"

    def _settle_conflicts(self) -> None:
        for path in sorted(self.conflicts, reverse=True) if self._force else ():
            with self._attempt(path):
                if self._goals[path].found:
                    self._keep(path)
                    self._goals[path].found = None
                del self.conflicts[path]
        # A file that cannot go back to its old name stays under its new one.
        held = [*self.conflicts]
        while held:
            self._todo.pop(path := held.pop(), None)
            if (source := self._sources.pop(path, None)) in self._todo:
                held.append(str(source))

    def _keep(self, path: str) -> None:
        target = self._keep_folder / path.lstrip("/")
        if os.path.lexists(target):  # a folder, some of whose files are kept there already
            target = Path(f"{target}-{os.urandom(2).hex()}")
        paths.make_private_dir(target.parent)
        shutil.move(path, target)
        self.kept.append(str(target))

    def _is_in_the_way(self, path: str) -> bool:
        if self._goals[path].wanted:
            return True
        above = (self._goals[folder].wanted for folder in places.ancestors(path) if folder in self._goals)
        return any(wanted and not wanted.is_folder for wanted in above)

    def _placing_rank(self, path: str) -> int:
        """Folders, then files that still exist, then files to rebuild, which may be links to those."""
        expected, wanted = self._goals[path].expected, self._goals[path].wanted
        if _is_folder(wanted):
            return 0
        return 1 if path in self._sources or (expected and wanted and expected.inode == wanted.inode) else 2

    def _must_go(self, path: str) -> bool:
        """Whether what is there must be removed, rather than replaced in one rename."""
        found, wanted = self._goals[path].found, self._goals[path].wanted
        return found is not None and (wanted is None or found.is_folder != wanted.is_folder)

    def _park(self, source: str) -> str:
        parked = os.path.join(self._steady_folder(source), f"{self._spare}-{os.urandom(6).hex()}")
        self._rename(source, parked)
        return parked

    def _rename(self, source: str, target: str) -> None:
        self._unlocker.unlock(source, os.W_OK)  # moving a folder rewrites its ".."
        os.rename(source, target)
        if source in self._goals and not self._goals[source].wanted:
            self.restored.add(source)

    def _secure(self, path: str) -> None:
        """Make sure that the store has the file at `path`, for the way back. It may take the file away."""
        found = self._goals[path].found
        if not (found and found.is_file and os.path.lexists(path)) or self._contents.has(found.content):
            return
        can_adopt = self._contents.can_adopt(path)
        if not (can_adopt and found.size > _MOVE_INTO_STORE_BYTES):
            try:
                self._remember(path, found._replace(content=self._contents.save(path, Cancel())))
                return
            except OSError as error:
                if not (can_adopt and is_disk_full(error)):
                    raise
        digest = digest_of(path)
        self._remember(path, found._replace(content=digest))
        self._contents.adopt(path, digest)

    def _remove(self, path: str) -> None:
        with self._attempt(path):
            if not _is_folder(self._goals[path].found):
                self._secure(path)
                Path(path).unlink(missing_ok=True)
            elif not self._remove_folder(path):
                return
            if self._goals[path].wanted is None:
                self.restored.add(path)

    def _remove_folder(self, folder: str) -> bool:
        self._unlocker.unlock(folder, _ALL_RIGHTS)
        left = [os.path.join(folder, name) for name in os.listdir(folder)]
        own_folders = places.own_folders()
        for path in [path for path in left if path not in self._goals]:
            if self._force and not any(places.within(own, path) for own in own_folders):
                self._keep(path)
                left.remove(path)
            else:
                self.conflicts[path] = "has appeared since"
        if left and self._goals[folder].wanted:
            self.conflicts[folder] = "is now a folder that holds other files"
        if not left:
            os.rmdir(folder)
        return not left

    def _place(self, path: str, wanted: Version) -> None:
        goal, folder = self._goals[path], os.path.dirname(path)
        if not (os.path.isdir(folder) and places.has_real_folder(path)):
            if not self._force:
                self.conflicts[path] = "was in a folder that has gone since"
                return
            self._clear_way(folder)
        # If what was here could not be moved to its own place, it must not be overwritten.
        if path in self._moving and os.path.lexists(path):
            raise OSError(errno.EBUSY, "the file now there could not be moved")
        if source := self._sources.get(path):
            self._secure(path)
            self._rename(source, path)
        elif wanted.is_folder:
            os.mkdir(path, 0o700)
        elif not self._mend(path, goal, wanted):
            self._replace(path, wanted)
        if not wanted.is_folder:
            self._set_metadata(path, wanted)
            if wanted.links > 1:
                self._links.setdefault(wanted.identity, path)
        self.restored.add(path)

    def _clear_way(self, folder: str) -> None:
        for path in reversed([folder, *places.ancestors(folder)]):
            if not _is_folder(version := read_version(path)):
                if version:
                    self._keep(path)
                os.mkdir(path)

    def _mend(self, path: str, goal: Goal, wanted: Version) -> bool:
        """Restore a file that the step changed in place by changing it in place, where that matters."""
        found = goal.found
        if not (found and goal.expected and goal.expected.inode == wanted.inode and os.path.lexists(path)):
            return False
        if found.same_content(wanted):
            return True
        # Replacing is safer, but would cut other hard links, and needs the right to make a file here.
        is_tied = (
            found.links > 1
            or not os.access(os.path.dirname(path), os.W_OK)
            or os.geteuid() not in (0, found.uid)
        )
        if not (found.is_file and wanted.is_file and is_tied):
            return False
        if not self._contents.has(found.content):
            self._remember(path, found._replace(content=self._contents.save(path, Cancel())))
        placing.rewrite(path, wanted, self._contents)
        return True

    def _replace(self, path: str, wanted: Version) -> None:
        spare = os.path.join(self._steady_folder(path), self._spare)
        try:
            if wanted.links > 1 and (twin := self._links.get(wanted.identity)):
                os.link(twin, spare, follow_symlinks=False)
            else:
                placing.build(spare, wanted, self._contents)
                placing.set_rights(spare, wanted)
                placing.set_date(spare, wanted)
            self._secure(path)
            os.rename(spare, path)
        finally:
            Path(spare).unlink(missing_ok=True)

    def _set_metadata(self, path: str, wanted: Version) -> None:
        if not placing.set_rights(path, wanted):
            self.not_owned.append(path)
        placing.set_date(path, wanted)

    def _finish_folder(self, path: str) -> None:
        goal = self._goals[path]
        expected, wanted, found = goal.expected, goal.wanted, goal.found
        if not (
            wanted and wanted.is_folder and places.has_real_folder(path) and _is_folder(read_version(path))
        ):
            return
        self._unlocker.relock(path)
        if path in self.restored or not (found and found.is_folder):
            self._set_metadata(path, wanted)
            return
        # An attempt that was killed leaves folders open, and their dates moved.
        opened = {
            stat.S_IFDIR | stat.S_IRWXU,
            *(side.mode | stat.S_IRWXU for side in (expected, wanted) if side),
        }
        left_open = self._resumed and found.mode in opened
        if not found.same_rights(wanted) and (left_open or (expected and not expected.same_rights(wanted))):
            if self._force or left_open or (expected and found.same_rights(expected)):
                placing.set_rights(path, wanted)
                self.restored.add(path)
            else:
                self.conflicts[path] = CHANGED_SINCE
        if self._resumed or (expected and found.mtime == expected.mtime):
            placing.set_date(path, wanted)
