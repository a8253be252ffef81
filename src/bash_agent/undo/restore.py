"""Carrying out a triage.

Nothing is removed or overwritten until it is kept, and nearly every move is one rename. So an attempt can be
killed at any point, and the next one finds each path either as the step left it or as it should be.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from bash_agent.cancel import Cancel
from bash_agent.changes import places
from bash_agent.changes.rights import Unlocker, can_make_with_owner
from bash_agent.changes.versions import Version, read_version
from bash_agent.undo import placing
from bash_agent.undo.contents import Contents
from bash_agent.undo.errors import is_disk_full
from bash_agent.undo.goals import Goal, alike, is_folder
from bash_agent.undo.kept import KeptWriter
from bash_agent.undo.triage import Triage

_LARGE_BYTES = 1 << 20
"""A larger file passes between the store and its place with no copy, if it can."""


class Restoration:
    """One attempt. Afterwards its attributes tell how it went, by path."""

    def __init__(
        self,
        triage: Triage,
        contents: Contents,
        unlocker: Unlocker,
        kept_writer: KeptWriter,
        remember: Callable[[str, Version], None],
        announce: Callable[[int], None],
    ) -> None:
        """`remember` is given a version that the step could not save when it ran, once the store has it.

        `announce` is given an inode before it is changed in place, which a kill can leave half done.
        """
        self._remember, self._announce = remember, announce
        self._triage, self._goals = triage, triage.goals
        self._todo = {path: goal for path, goal in triage.todo.items() if not triage.keeps_folder(path)}
        self._sources = dict(triage.sources)
        self._contents, self._unlocker, self._kept_writer = contents, unlocker, kept_writer
        self._case_aliases = set(map(places.folded_case, triage.case_aliases))
        self._drafts: dict[str, str] = {}
        self._links: dict[tuple[int, ...], str] = {}
        """For a file with several hard links, a path at which it is already in place."""
        self._moving: set[str] = set()
        self._rewritten: set[tuple[int | None, int]] = set()
        self._is_short_of_room = False
        self.restored: set[str] = set()
        self.not_owned: list[str] = []
        self.failed: dict[str, OSError] = {}

    def run(self) -> None:
        if self._triage.resumed:
            placing.remove_drafts(self._goals)
        try:
            self._prepare_groups()
            self._draft_from_others()
            self._move_conflicts_away()
            self._restore_files()
        finally:
            for draft in self._drafts.values():
                Path(draft).unlink(missing_ok=True)
        for path in sorted(self._goals.keys() - self._triage.held, reverse=True):
            with self._attempt(path):
                self._finish_folder(path)

    @contextlib.contextmanager
    def _attempt(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failed.setdefault(path, error)

    def _prepare_groups(self) -> None:
        """Do all that needs space first, so that a full disk leaves a group as it is."""
        groups = {path: group for path in self._todo if (group := self._triage.groups.of(path))}
        moving = set(self._sources.values())
        for path, group in groups.items():
            goal = self._todo[path]
            with self._attempt(group):
                wanted = goal.wanted
                is_built = wanted and path not in self._sources and self._contents.has(wanted)
                if wanted and is_built and not self._movable(path, wanted):
                    self._draft(path, wanted)
                if goal.found and path not in moving and path not in self._triage.conflicts:
                    self._kept_writer.save(path, stays=self._needs_its_inode(path, goal))
        self._give_up_failed_groups()

    def _draft_from_others(self) -> None:
        """These are read from another of the step's files, which is about to go."""
        for path, goal in self._todo.items():
            if goal.wanted and os.path.isabs(goal.wanted.held) and path not in self._drafts:
                with self._attempt(path):
                    self._draft(path, goal.wanted)

    def _give_up_failed_groups(self) -> None:
        group_of = self._triage.groups.of
        if failed := {*self.failed, *map(group_of, self.failed)} - {None}:
            for path in [path for path in self._todo if group_of(path) in failed]:
                self._give_up(path)

    def _give_up(self, path: str | None) -> None:
        """A file that cannot go back to its old name stays under its new one."""
        while path and self._todo.pop(path, None):
            path = self._sources.pop(path, None)

    def _move_conflicts_away(self) -> None:
        for path in sorted(self._triage.conflicts.keys() - self._triage.held, reverse=True):
            if not self._triage.keeps_folder(path) and self._triage.groups.of(path) not in self.failed:
                with self._attempt(path):
                    if os.path.lexists(path) and places.has_real_folder(path):
                        self._kept_writer.move_for_good(path)
                    if goal := self._todo.get(path):
                        goal.found = None
                        if goal.wanted is None:
                            self.restored.add(path)
                if path in self.failed:
                    self._give_up(path)
        self._give_up_failed_groups()

    def _restore_files(self) -> None:
        self._links = {
            goal.wanted.identity: path
            for path, goal in self._goals.items()
            if goal.wanted and goal.found and goal.wanted.links > 1 and path not in self._todo
            if alike(goal.found.with_rights_of(goal.wanted), goal.wanted)
            and goal.found.mtime == goal.wanted.mtime
        }
        order = sorted(self._todo)
        self._moving = set(self._sources.values())
        for target, source in self._sources.items():
            if source in self._todo and self._is_in_the_way(source):
                with self._attempt(target):
                    self._rename(source, parked := placing.parking_name(source, self._goals))
                    self._sources[target] = parked
        leaving = [path for path in reversed(order) if path not in self._moving and self._must_go(path)]
        late = {path for path in leaving if self._is_still_needed(path) and not self._is_in_the_way(path)}
        for path in leaving:
            if path not in late:
                self._remove(path)
        self._place_all(order)
        for path in sorted(late, reverse=True):
            self._remove(path)
        # What has been put back since may have made room.
        self._is_short_of_room = True
        retried = [path for path in order if path in self.failed and is_disk_full(self.failed[path])]
        for path in retried:
            del self.failed[path]
        self._place_all(retried)
        for target, source in self._triage.sources.items():  # what could not be placed must not stay hidden
            with contextlib.suppress(OSError):
                if target in self.failed and target in self._sources and not self._is_taken(source):
                    os.rename(self._sources[target], source)
                    self.restored.discard(source)

    def _place_all(self, paths: list[str]) -> None:
        for path in sorted(paths, key=self._placing_rank):
            if (wanted := self._goals[path].wanted) and path not in self.failed:
                with self._attempt(path):
                    self._place(path, wanted)

    def _is_taken(self, path: str) -> bool:
        if places.folded_case(path) not in self._case_aliases:
            return os.path.lexists(path)
        # The kernel may still remember a file under its other spelling.
        folder, name = os.path.split(path)
        return places.folded_case(name) in map(places.folded_case, os.listdir(folder))

    def _is_in_the_way(self, path: str) -> bool:
        if self._goals[path].wanted:
            return True
        if self._case_aliases and not self._case_aliases.isdisjoint(
            map(places.folded_case, (path, *places.ancestors(path)))
        ):
            return True
        above = (self._goals[folder].wanted for folder in places.ancestors(path) if folder in self._goals)
        return any(wanted and not wanted.is_folder for wanted in above)

    def _is_still_needed(self, path: str) -> bool:
        """Files are yet to be moved out of a folder, and git needs its old refs until it has the new ones.

        A repository that is to go loses its HEAD first, so that git never sees a part of it.
        """
        in_repository = bool(self._triage.groups.repository(path))
        return is_folder(self._goals[path].found) or (in_repository and not path.endswith("/HEAD"))

    def _placing_rank(self, path: str) -> int:
        """Folders, then files that still exist, then files to rebuild, which may be links to those.

        Last come git's refs, which need their objects, and its HEAD, which needs its ref.
        """
        expected, wanted = self._goals[path].expected, self._goals[path].wanted
        if is_folder(wanted):
            return 0
        if path in self._triage.further_names:
            return 3
        if self._triage.groups.repository(path) and not self._triage.groups.object_folder(path):
            return 4 if path.endswith("/HEAD") else 3
        return 1 if path in self._sources or (expected and wanted and expected.inode == wanted.inode) else 2

    def _must_go(self, path: str) -> bool:
        """Whether what is there must be removed, rather than replaced in one rename."""
        found, wanted = self._goals[path].found, self._goals[path].wanted
        return found is not None and (wanted is None or found.is_folder != wanted.is_folder)

    def _rename(self, source: str, target: str) -> None:
        self._unlocker.unlock(source, os.W_OK)  # moving a folder rewrites its ".."
        os.rename(source, target)
        if source in self._goals and not self._goals[source].wanted:
            self.restored.add(source)

    def _keep_current(self, path: str, *, stays: bool = False) -> None:
        """Keep the file at `path` for the user, and have it in the store for the way back."""
        if not self._is_taken(path):
            return
        goal, found = self._goals[path], self._goals[path].found
        self._kept_writer.save(path, stays=stays)
        left = goal.hops[0].expected
        if not (found and left and found.is_file and alike(found, left)) or self._contents.has(left):
            return
        if not stays and found.links == 1 and (found.size > _LARGE_BYTES or self._is_short_of_room):
            with contextlib.suppress(OSError):  # it is on another disk, or another user's
                self._remember(path, left._replace(held=self._contents.take_in(path), shared=0))
                return
        # Without room, the way back is given up before the way there. The file is among those kept.
        with contextlib.suppress(OSError) if self._is_short_of_room else contextlib.nullcontext():
            self._remember(
                path, left._replace(content=self._contents.save(path, Cancel()), held="", shared=0)
            )

    def _keep_appended(self, path: str, start: int) -> None:
        """The same for what is about to be cut off a long file."""
        left, found = self._goals[path].hops[0].expected, self._goals[path].found
        if left and found and found.size > start and alike(found, left):
            self._remember(
                path, left := left._replace(held=self._contents.take_in(path, start), shared=start)
            )
            self._kept_writer.adopt(Path(str(self._contents.held_file(left))), f"{path}.appended")

    def _remove(self, path: str) -> None:
        with self._attempt(path):
            if is_folder(self._goals[path].found):
                os.rmdir(path)
            else:
                self._keep_current(path)
                Path(path).unlink(missing_ok=True)
            if self._goals[path].wanted is None:
                self.restored.add(path)

    def _place(self, path: str, wanted: Version) -> None:
        goal, folder = self._goals[path], os.path.dirname(path)
        if not (os.path.isdir(folder) and places.has_real_folder(path)):
            if not self._triage.force:
                raise OSError(errno.ENOENT, "its folder is missing")
            self._clear_way(folder)
        if (path in self._moving or goal.found is None) and self._is_taken(path):
            raise OSError(errno.EBUSY, "another file is in its place")
        if source := self._sources.get(path):
            self._keep_current(path)
            self._rename(source, path)
        elif wanted.is_folder:
            os.mkdir(path, 0o700)
        elif not (self._rewrite_in_place(path, goal, wanted) or self._move_back(path, wanted)):
            self._replace(path, wanted)
        if not wanted.is_folder:
            self._set_metadata(path, wanted)
            if wanted.links > 1:
                self._links.setdefault(wanted.identity, path)
        self.restored.add(path)

    def _clear_way(self, folder: str) -> None:
        for path in reversed([folder, *places.ancestors(folder)]):
            if not is_folder(version := read_version(path)):
                if version:
                    self._kept_writer.move_for_good(path)
                os.mkdir(path)

    def _needs_its_inode(self, path: str, goal: Goal) -> bool:
        """Whether the file at `path` must be changed in place, although replacing it is safer."""
        found, expected, wanted = goal.found, goal.expected, goal.wanted
        if wanted and os.path.isabs(wanted.held):
            return False
        if found and wanted and wanted.is_file and not self._contents.has(wanted):
            return found.same_content(wanted) or goal.keeps_its_start  # or else it is to be a link
        if not (found and expected and wanted and expected.inode == wanted.inode):
            return False
        # A killed attempt may have left a link among the kept files, which must not be written through.
        has_links = found.links > 1 and not (self._triage.resumed and expected.links == 1)
        # Replacing would cut other hard links or change the owner, and needs the right to make a file here.
        is_foreign = not (can_make_with_owner(path, found) and os.access(os.path.dirname(path), os.W_OK))
        needs_its_inode = has_links or is_foreign
        return found.same_content(wanted) or (found.is_file and wanted.is_file and needs_its_inode)

    def _rewrite_in_place(self, path: str, goal: Goal, wanted: Version) -> bool:
        if not (goal.found and self._needs_its_inode(path, goal) and os.path.lexists(path)):
            return False
        inode = places.disk_of(path), goal.found.inode
        if not goal.found.same_content(wanted) and inode not in self._rewritten:
            if self._contents.has(wanted):
                self._keep_current(path, stays=True)
            else:
                self._keep_appended(path, wanted.shared)
            self._announce(goal.found.inode)
            placing.rewrite(path, wanted, self._contents)
            self._rewritten.add(inode)
        return True

    def _movable(self, path: str, wanted: Version) -> str | None:
        """A small file is copied, so that the store still has it for a diff."""
        held = (
            self._contents.movable(wanted) if wanted.size > _LARGE_BYTES or self._is_short_of_room else None
        )
        return held if held and os.lstat(held).st_dev == os.stat(places.nearest_folder(path)).st_dev else None

    def _move_back(self, path: str, wanted: Version) -> bool:
        if path in self._drafts or not (held := self._movable(path, wanted)):
            return False
        self._keep_current(path)
        self._contents.trust(wanted.held)
        placing.set_rights(held, wanted)
        placing.set_date(held, wanted)
        try:
            os.rename(held, path)
        except OSError as error:
            if error.errno != errno.EXDEV:  # two mounts of one disk
                raise
            return False
        self._contents.forget(wanted.held)
        return True

    def _draft(self, path: str, wanted: Version) -> None:
        draft = self._drafts[path] = placing.draft_name(path, self._goals)
        placing.build(draft, wanted, self._contents)
        placing.set_rights(draft, wanted)
        placing.set_date(draft, wanted)

    def _replace(self, path: str, wanted: Version) -> None:
        try:
            if wanted.links > 1 and (twin := self._links.get(wanted.identity)):
                draft = self._drafts.setdefault(path, placing.draft_name(path, self._goals))
                Path(draft).unlink(missing_ok=True)
                os.link(twin, draft, follow_symlinks=False)
            elif path not in self._drafts:
                self._make_room(path, wanted)
                self._draft(path, wanted)
            self._keep_current(path)
            os.rename(self._drafts[path], path)
        finally:
            if path in self._drafts:
                Path(self._drafts.pop(path)).unlink(missing_ok=True)

    def _make_room(self, path: str, wanted: Version) -> None:
        """Remove the file that is to be replaced first, if the disk cannot take both."""
        found = self._goals[path].found
        if self._is_short_of_room and found and found.is_file and os.path.lexists(path):
            volume = os.statvfs(path)
            if found.size + volume.f_bavail * volume.f_frsize >= wanted.size:
                self._keep_current(path)
                os.unlink(path)

    def _set_metadata(self, path: str, wanted: Version) -> None:
        if not placing.set_rights(path, wanted):
            self.not_owned.append(path)
        placing.set_date(path, wanted)

    def _finish_folder(self, path: str) -> None:
        goal, resumed = self._goals[path], self._triage.resumed
        expected, wanted, found = goal.expected, goal.wanted, goal.found
        if not (
            wanted and wanted.is_folder and places.has_real_folder(path) and is_folder(read_version(path))
        ):
            return
        self._unlocker.relock(path)
        if path in self.restored or not (found and found.is_folder):
            self._set_metadata(path, wanted)
            return
        # An attempt that was killed leaves folders with the rights that it lent itself, and with new dates.
        lent = {
            stat.S_IFDIR | stat.S_IRWXU,
            *(side.mode | stat.S_IRWXU for side in (expected, wanted) if side),
        }
        if path in self._triage.todo or (resumed and found.mode in lent and not found.same_rights(wanted)):
            placing.set_rights(path, wanted)
            self.restored.add(path)
        if resumed or self._triage.force or (expected and found.mtime == expected.mtime):
            placing.set_date(path, wanted)
