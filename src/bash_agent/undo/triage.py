"""Deciding, before anything is touched, what undo or redo will do with each path. A dry run ends here."""

import functools
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from bash_agent.cancel import Cancel
from bash_agent.changes import places
from bash_agent.changes.delta import Tree, Unchanged
from bash_agent.changes.git.layout import Layout
from bash_agent.changes.rights import Unlocker
from bash_agent.changes.sqlite.files import database_files
from bash_agent.changes.versions import Version, read_version
from bash_agent.core import Caveat
from bash_agent.undo import placing
from bash_agent.undo.contents import Contents, digest_of
from bash_agent.undo.database import Entry
from bash_agent.undo.goals import MAX_MERGED_BYTES, Goal, alike, is_folder
from bash_agent.undo.groups import Groups, is_object_cache
from bash_agent.undo.processes import holders

CHANGED_SINCE = Caveat("restore.changed")
APPEARED_SINCE = Caveat("restore.appeared")
_GIT_SCRATCH = ("/COMMIT_EDITMSG", "/FETCH_HEAD")
"""An abandoned commit or an editor's fetch rewrites these, and changes nothing that matters."""


class Triage:
    def __init__(
        self,
        goals: dict[str, Goal],
        contents: Contents,
        unlocker: Unlocker,
        *,
        spared: Collection[str],
        git_objects: Collection[str],
        force: bool,
        resumed: bool,
        torn: Collection[int],
    ) -> None:
        """`spared` are the steps' other paths, which stay. `resumed`: an earlier attempt was cut short,
        perhaps while it was writing into the `torn` inodes."""
        self._torn = torn
        self.goals, self.force, self.resumed = goals, force, resumed
        self.groups = Groups(
            {path: Entry(goal.expected, goal.wanted) for path, goal in goals.items()}, contents
        )
        self.todo: dict[str, Goal] = {}
        """Paths to create, replace or remove, and folders whose rights are to be set."""
        self.sources: dict[str, str] = {}
        """For a path in `todo`, where the very file that belongs there is now."""
        self.further_names: set[str] = set()
        """Paths in `todo` that can only be made as links to others."""
        self.merged: set[str] = set()
        self.outdated: set[str] = set()
        """Paths that are no longer as the steps left them, and could not be merged."""
        self.conflicts: dict[str, Caveat] = {}
        """With `force`, what is at these paths is moved out of the way."""
        self.refused: dict[str, Caveat] = {}
        """Left alone even with `force`."""
        self.in_use = False
        self.held: set[str] = set()
        """Paths that stay as they are, for a reason of their own or with another."""
        self.unsaved: list[str] = []
        self.failed: dict[str, OSError] = {}
        self.case_aliases: set[str] = set()
        """On a disk that ignores case, paths under which another of the goals is found."""
        self._contents, self._unlocker = contents, unlocker
        self._layout = Layout(disk := Tree(Unchanged(), new=True), disk)
        self._look_at_goals()
        self._pair_moves()
        self._find_unsaved()
        staying = list(self._check_folders(spared))
        self._check_open_files()
        groups = self._check_groups(git_objects)
        self._hold([*staying, *self.refused, *self.failed], groups)

    # Each path by itself.

    def _look_at_goals(self) -> None:
        parents = {os.path.dirname(path) for path in self.goals}
        for folder in sorted(places.folders_above(self.goals)):
            if places.has_real_folder(folder):
                is_worked_in = folder in parents and folder in self.goals
                self._unlocker.unlock(folder, os.R_OK | os.W_OK | os.X_OK if is_worked_in else os.X_OK)
        self.case_aliases = places.case_aliases(self.goals)
        is_real = functools.cache(lambda folder: places.has_real_folder(os.path.join(folder, "_")))
        for path, goal in sorted(self.goals.items()):
            try:
                if is_real(os.path.dirname(path)) and path not in self.case_aliases:
                    goal.found = self._look(path, goal)
                if not self._is_left_to_git(path, goal):
                    self._judge(path, goal)
            except OSError as error:
                self.failed[path] = error

    def _look(self, path: str, goal: Goal) -> Version | None:
        found = self._unlocker.version(path)
        if found and found.is_file:
            sides = [side for hop in goal.hops for side in (hop.expected, hop.wanted) if side]
            wanted = goal.wanted
            # Another file of the same size and date must not pass for the one that is wanted.
            is_alike = wanted and not wanted.content and wanted.identity[1:] == found.identity[1:]
            if wanted and is_alike and wanted.inode != found.inode and self._contents.has(wanted):
                goal.wanted = wanted._replace(content=self._contents.digest(wanted))
                sides.append(goal.wanted)
            if any(side.is_file and side.content and side.size == found.size for side in sides):
                return found._replace(content=digest_of(path))
        return found

    def _is_left_to_git(self, path: str, goal: Goal) -> bool:
        """A later commit may need any object, so objects go only with their whole repository."""
        if path.endswith(_GIT_SCRATCH) and goal.found and not alike(goal.found, goal.expected):
            return bool(self.groups.repository(path))
        if not (folder := self.groups.object_folder(path)):
            return False
        whole = self.goals.get(f"{os.path.dirname(folder)}/objects")
        if whole and is_folder(whole.expected) != is_folder(whole.wanted):
            return False
        return bool(goal.found) or not goal.wanted or is_object_cache(path)

    def _same(self, path: str, first: Version | None, second: Version | None) -> bool:
        return alike(first, second) or (
            self.groups.is_index(path) and self.groups.same_index(first, second, path)
        )

    def _judge(self, path: str, goal: Goal) -> None:
        expected, wanted, found = goal.expected, goal.wanted, goal.found
        if expected and wanted and expected.is_folder and wanted.is_folder:
            if found and found.is_folder and not (wanted.same_rights(expected) or wanted.same_rights(found)):
                self.todo[path] = goal
                if not (found.same_rights(expected) or self.resumed):
                    self.conflicts[path] = CHANGED_SINCE
            return
        if found and found.is_file and found.size <= MAX_MERGED_BYTES and not alike(found, expected):
            goal.found = found = found._replace(content=self._contents.save_for_now(path, Cancel()))
        same = functools.partial(self._same, path)
        is_intact = same(found, expected) and goal.is_unbroken(same)
        # An attempt that was cut short may have removed the file, and not yet put the other in its place.
        is_intact |= self.resumed and (found is None or found.inode in self._torn)
        if is_intact and goal.is_reached(expected):
            return
        if not is_intact and not (self.resumed and goal.is_reached(found)):
            self.outdated.add(path)
        is_untouched = all(Goal.across([hop]).is_reached(hop.expected) for hop in goal.hops)
        if goal.is_reached(found) or is_untouched:
            return
        if not is_intact and not self.groups.of(path) and (merged := goal.merged(self._contents)):
            self.outdated.remove(path)
            if merged.is_reached(found):
                return
            goal.expected, goal.wanted, is_intact = merged.expected, merged.wanted, True
            self.merged |= {path} if not alike(merged.wanted, wanted) else set()
        self.todo[path] = goal
        if reason := (goal.doubt if found else None) if is_intact else CHANGED_SINCE:
            self.conflicts[path] = reason

    def _pair_moves(self) -> None:
        leaving = {path: goal.found for path, goal in self.todo.items() if path not in self.conflicts}
        parked = dict(placing.parked(self.goals)) if self.resumed else {}
        filled_folders = {os.path.dirname(path) for path in self.goals}
        present: dict[tuple[int, ...], list[tuple[str, Version]]] = defaultdict(list)
        for path, version in {**leaving, **parked}.items():
            stays = (
                path in self.goals
                and (own := self.goals[path].wanted)
                and version
                and own.identity == version.identity
            )
            if version and path not in filled_folders and not (stays or self.keeps_folder(path)):
                present[version.identity].append((path, version))
                # Undoing a later step may have put an equal file in its place.
                expected = self.goals[path].expected if path in self.goals else None
                if expected and alike(version, expected) and expected.inode != version.inode:
                    present[expected.identity].append((path, expected))
        taken: set[str] = set()
        for path, goal in self.todo.items():
            if not goal.wanted or path in filled_folders or self.keeps_folder(path):
                continue
            if not (goal.found and goal.found.identity == goal.wanted.identity):
                candidates = present.get(goal.wanted.identity, [])
                while candidates and candidates[-1][0] in taken:
                    candidates.pop()
                if candidates and self._is_the_file(*candidates[-1], path, goal.wanted):
                    self.sources[path] = candidates.pop()[0]
                    taken.add(self.sources[path])

    def _is_the_file(self, source: str, version: Version, path: str, wanted: Version) -> bool:
        """A copy on another disk may have the same number and date. But a whole volume can be moved."""
        is_copy = self._contents.has(wanted) and places.disk_of(source) != places.disk_of(path)
        return version.same_content(wanted) and not is_copy

    def keeps_folder(self, path: str) -> bool:
        return path in self.goals and is_folder(self.goals[path].found) and is_folder(self.goals[path].wanted)

    def _find_unsaved(self) -> None:
        places_of = {goal.found.inode: path for path, goal in self.goals.items() if goal.found}
        # A further name of one of these needs no content.
        in_reach = {
            wanted.identity
            for path, goal in self.goals.items()
            if (wanted := goal.wanted) and wanted.is_file and wanted.links > 1
            if path in self.sources or goal.is_reached(goal.found) or self._can_make(path, goal, wanted)
        }
        for path, goal in list(self.todo.items()):
            if (wanted := goal.wanted) is None or path in self.sources or self.keeps_folder(path):
                continue
            if wanted.is_folder and wanted.content is None:
                self.unsaved.append(path)
            elif wanted.is_special or (wanted.is_file and not self._can_make(path, goal, wanted)):
                if wanted.links > 1 and wanted.identity in in_reach:
                    self.further_names.add(path)
                    continue
                place = places_of.get(wanted.inode, path)
                if place != path and self._take_from(place, path, wanted):
                    continue
                if wanted.shared and path in self.outdated:
                    self.refused[path] = Caveat("restore.too_long")
                else:
                    self.unsaved.append(path)
                del self.todo[path]
                self.conflicts.pop(path, None)

    def _take_from(self, place: str, path: str, wanted: Version) -> bool:
        """The file that is wanted at `path` was moved to `place`, and is no longer quite the same."""
        goal, other = self.goals[path], self.goals[place]
        if (
            wanted.shared == wanted.size > 0
            and place not in self.outdated
            and not other.was_rewritten(wanted.inode)
        ):
            goal.wanted = wanted._replace(held=place, shared=0)
            return True
        is_edited = other.expected and other.expected.identity == wanted.identity and place in self.todo
        if not (is_edited and other.found) or self.groups.of(path) or path in self.conflicts:
            return False
        goal.wanted, self.sources[path] = other.found.with_rights_of(wanted), place
        self.conflicts.pop(place, None)
        self.merged.add(path)
        return True

    def _can_make(self, path: str, goal: Goal, wanted: Version) -> bool:
        found = goal.found
        if self._contents.has(wanted):
            return True
        if not (found and found.is_file) or path in self.outdated or (self.force and path in self.conflicts):
            return False
        return found.same_content(wanted) or (
            goal.keeps_its_start and bool(wanted.shared == wanted.size or self._contents.held_file(wanted))
        )

    # Paths that depend on others.

    def _check_folders(self, spared: Collection[str]) -> Iterator[str]:
        """Yields the folders that cannot be removed, since something in them is meant to stay."""
        moving = set(self.sources.values())
        leaving = {places.folded_case(path) for path, goal in self.todo.items() if goal.found}
        for path, goal in list(self.todo.items()):
            if goal.wanted and not self._will_be_folder(os.path.dirname(path)):
                self.conflicts.setdefault(path, Caveat("restore.folder_gone"))
            elif path in self.case_aliases and places.folded_case(path) not in leaving:
                self.conflicts.setdefault(path, APPEARED_SINCE)
            if (
                not is_folder(goal.found)
                or is_folder(goal.wanted)
                or path in self.conflicts
                or path in moving
            ):
                continue
            self._unlocker.unlock(path, os.R_OK | os.W_OK | os.X_OK)
            try:
                left = {os.path.join(path, name) for name in os.listdir(path)} - self.todo.keys()
            except OSError as error:
                self.failed[path] = error
                continue
            for inner in left:
                holds_own_data = any(places.within(own, inner) for own in places.own_folders())
                if inner in spared or inner in self.unsaved or holds_own_data:
                    yield path
                else:
                    self.conflicts[inner] = APPEARED_SINCE

    def _will_be_folder(self, path: str) -> bool:
        if path in self.todo:
            return is_folder(self.todo[path].wanted)
        return os.path.isdir(path) and os.path.realpath(path) == path

    def _check_open_files(self) -> None:
        """A process that has a file open would go on with the version that is no longer there."""
        files = {
            path
            for path, goal in self.todo.items()
            if (found := goal.found)
            and found.is_file
            and not (goal.wanted and found.same_content(goal.wanted) and path not in self.sources)
        }
        databases = {base for path in self.todo if (base := self.groups.database(path))}
        for path, holder in holders(files.union(*map(database_files, databases))).items():
            if holder.writes or self.groups.database(path):
                self.refused[self.groups.database(path) or path] = Caveat(
                    "restore.in_use", (holder.name,), holder.pid
                )
                self.in_use = True
            elif not self.force:
                self.conflicts.setdefault(path, Caveat("restore.open", (holder.name,), holder.pid))

    def _check_groups(self, git_objects: Collection[str]) -> Mapping[str, list[str]]:
        """Returns the paths of each group that there is something to do for."""
        members = defaultdict(list)
        for path in {*self.goals, *self.conflicts}:
            if group := self.groups.of(path):
                members[group].append(path)
        # A ref that was to be removed only seems gone if git has packed it.
        repacked = {
            path for path in self.outdated if path.endswith("/packed-refs") and self.goals[path].found
        }
        pending = self.todo.keys() | repacked
        active = {group: paths for group, paths in members.items() if not pending.isdisjoint(paths)}
        for group, paths in active.items():
            if not set(self.unsaved).isdisjoint(paths):
                self.refused[group] = Caveat("restore.partly_saved")
            elif group in self.refused:
                pass
            elif self.groups.database(group):
                self._check_database(group)
            elif reason := self._repository_trouble(group, paths, git_objects):
                self.refused[group] = Caveat("restore.repository", causes=(reason,))
            for path in paths if group in self.refused else ():
                self.conflicts.pop(path, None)
        return active

    def _repository_trouble(
        self, repository: str, paths: list[str], git_objects: Collection[str]
    ) -> Caveat | None:
        for path in sorted(paths, reverse=True):  # refs first, since they tell the user most
            # A missing ref may only have been packed, but any other file that is as wanted does no harm.
            goal = self.goals.get(path)
            is_as_wanted = goal and goal.found and alike(goal.found, goal.wanted)
            if path in self.conflicts or (path in self.outdated and not is_as_wanted):
                self.outdated.add(path)
                reason = self.conflicts.get(path, CHANGED_SINCE)
                cause = CHANGED_SINCE if reason == APPEARED_SINCE else reason
                return Caveat("restore.git_file", (os.path.relpath(path, repository),), causes=(cause,))
        for lock in (f"{path}.lock" for path in (*self.todo.keys() & paths, f"{repository}/index")):
            if lock not in self.goals and os.path.lexists(lock):
                self.in_use = True
                return Caveat("restore.git_lock", (os.path.relpath(lock, repository),))
        wanted = {path: self.todo[path].wanted for path in self.todo.keys() & paths}
        tables = (each for path in wanted for each in self.groups.listed_tables(path, wanted[path]))
        for path in (*git_objects, *tables):
            if places.within(path, repository) and path not in self.goals and not os.path.exists(path):
                self.outdated.add(path)
                return Caveat("restore.repacked")
        return None

    def _check_database(self, database: str) -> None:
        *files, shared_memory = database_files(database)
        # SQLite rebuilds its shared memory, which even a reader changes.
        self.conflicts.pop(shared_memory, None)
        for path in files:
            version = read_version(path)
            is_unrecorded = path not in self.goals and version and version.size
            is_empty_journal = path != database and version and not version.size
            if is_unrecorded or (path in self.outdated and not is_empty_journal):
                self.conflicts[path] = self.conflicts.get(path, CHANGED_SINCE)
        if self.force and not self.conflicts.keys().isdisjoint(files):
            wanted = {path: self.goals[path].wanted if path in self.goals else None for path in files}
            if database not in self.goals or (wanted[database] and not self.groups.is_sound(wanted)):
                self.refused[database] = Caveat("restore.unsound")
                return
            for path in files:  # the user's version is kept whole too
                self.conflicts.setdefault(path, CHANGED_SINCE)
                self.sources.pop(path, None)
                self.todo |= {path: self.goals[path]} if path in self.goals else {}

    def _work_trees(self, group: str) -> set[str]:
        """Those with something to do whose repository it is, and with them the git directory itself."""
        if self.groups.database(group):
            return set()
        folders = {os.path.dirname(path) for path in (*self.todo, *self.conflicts)}
        tops = {
            each.top for each in map(self._layout.work_tree, folders) if each and each.repository == group
        }
        if group.endswith("/.git"):
            tops.add(os.path.dirname(group))
        return tops and {group, *tops}

    def _hold(self, pending: list[str], groups: Mapping[str, list[str]]) -> None:
        """Take the paths that stay out of `todo`, with all that cannot go ahead without them."""
        tied = defaultdict(list)
        for target, source in self.sources.items():
            tied[target].append(source)
            tied[source].append(target)
        for path, goal in self.todo.items():
            folder = os.path.dirname(path)
            if goal.wanted and folder in self.todo and not self.keeps_folder(folder):
                tied[folder].append(path)
        for group, paths in groups.items():
            # Unless forced, a repository stays in step with its files.
            if not self.force and (trees := self._work_trees(group)):
                files = [path for path in {*self.todo, *self.conflicts} if places.within_any(path, trees)]
                if group in self.refused or not self.conflicts.keys().isdisjoint(files):
                    pending += files
                    if any(not places.within(path, group) for path in files):
                        self.conflicts.setdefault(group, Caveat("restore.together"))
            for path in paths:
                tied[group].append(path)
                tied[path].append(group)
        pending += () if self.force else self.conflicts
        while pending:
            if (path := pending.pop()) in self.held:
                continue
            self.held.add(path)
            self.sources.pop(path, None)
            dropped = self.todo.pop(path, None)
            pending += tied[path]
            folder = os.path.dirname(path)
            if (
                (dropped is None or dropped.found)
                and folder in self.todo
                and not is_folder(self.todo[folder].wanted)
            ):
                pending.append(folder)
            if dropped and is_folder(dropped.found) and dropped.wanted and not dropped.wanted.is_folder:
                self.refused.setdefault(path, Caveat("restore.now_a_folder"))
