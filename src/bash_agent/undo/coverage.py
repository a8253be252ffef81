"""What will stand in the way of saving a command's changes, as far as that can be told beforehand."""

import contextlib
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bash_agent.cancel import Cancel
from bash_agent.changes import places
from bash_agent.changes.rights import Unlocker, can_make_with_owner, can_read
from bash_agent.changes.sqlite.files import database_files
from bash_agent.changes.versions import read_version
from bash_agent.core import Caveat, Change, Effect
from bash_agent.sandbox.recording.backups import needed_bytes
from bash_agent.undo.plan import DISK_FULL, OVER_BUDGET, Plan
from bash_agent.undo.processes import holders
from bash_agent.undo.survey import ScanArea, Survey, TooLarge, take_survey

MAX_ENTRIES = 200_000
MAX_HOME_ENTRIES = 20_000
HOME_BYTES = 100_000_000
MODEST_BYTES = 16_000_000
"""The size of a snapshot that cannot come close to covering its tree."""
_MAX_LEFT_OUT = 100
_SURVEY_SECONDS = 3


class Coverage:
    def __init__(self, workspace: str, max_bytes: int, stores: str, kept: str) -> None:
        """`stores` and `kept` are the folders of all stores, and of what undo keeps."""
        self.excluded = [*places.own_folders(), stores, kept]
        """Never in a snapshot, even inside the workspace."""
        self._stores = stores
        self._workspace = workspace
        self._max_bytes = max_bytes

    def survey(self, cwd: str, cancel: Cancel, unlocker: Unlocker | None) -> Survey | None:
        """Of the workspace or, if that is too large, of as much around `cwd` as is quick to scan."""
        near = cwd if places.within(cwd, self._workspace) else self._workspace
        scopes = dict.fromkeys([ScanArea(self._workspace, True), ScanArea(near, True), ScanArea(near, False)])
        for number, scope in enumerate(scopes):
            if places.within_any(scope.root, self.excluded):
                continue
            limit = MAX_HOME_ENTRIES if number or _holds_home(scope.root) else MAX_ENTRIES
            try:
                return take_survey(
                    scope,
                    self.excluded,
                    cancel,
                    unlocker,
                    max_entries=limit,
                    seconds=_SURVEY_SECONDS / 3**number,
                )
            except TooLarge:
                continue
        return None

    def oversize(self, survey: Survey) -> dict[str, int]:
        """The files to leave out of a snapshot, largest first, with their sizes."""
        budget = self._max_bytes // 2  # the other half is for what commands change
        if not survey.scope.deep:
            budget = min(budget, MODEST_BYTES)
        elif _holds_home(survey.scope.root):
            budget = min(budget, HOME_BYTES)
        if survey.size <= budget:
            return {}
        files = sorted(survey.files(), reverse=True)
        total = sum(size for size, _, _ in files)
        left_out: dict[str, int] = {}
        for size, _, path in files:
            if total <= (budget if len(left_out) <= _MAX_LEFT_OUT else min(budget, MODEST_BYTES)):
                break
            left_out[path] = size
            total -= size
        return left_out

    def plan(
        self, cwd: str, preview: Effect | None, cancel: Cancel, how: Plan, room: int, free: float
    ) -> Plan:
        """`how` is what is known so far. `room` is what the budget allows, and `free` what the disk does."""
        cwd = os.path.realpath(cwd)
        changes, removed = (preview.changes, preview.removed_folders) if preview else ((), ())
        named, sizes, obstacles = self._name_paths(changes, cancel, is_recorded=how.is_recorded)
        largest, needed = max(sizes, key=sizes.__getitem__, default=""), sum(sizes.values())
        if needed > free:
            obstacles.append(Caveat(DISK_FULL, (largest,) if largest else ()))
        elif needed > room and not how.is_recorded:  # a recording may do with a link, and asks if not
            obstacles.append(Caveat(OVER_BUDGET, (largest,), needed))
        known = {obstacle.kind for obstacle in how.obstacles}
        obstacles = [*how.obstacles, *(each for each in obstacles if each.kind not in known)]
        gaps = [*self._lost_owners(changes, removed), *self._open_files(changes)]
        # A rehearsal may have failed for being one, and the real run then goes further.
        previewed = bool(preview and preview.is_complete and not preview.exit_code)
        plan = replace(
            how,
            obstacles=obstacles,
            gaps=gaps,
            cwd=cwd,
            previewed=previewed,
            named=named,
            removed_folders=[*removed],
        )
        if previewed or not plan.is_scanned:
            return plan
        survey = self.survey(cwd, cancel, None)
        return replace(
            plan, gaps=[*gaps, *self._survey_gaps(survey, named)], scope=survey.scope if survey else None
        )

    def _lost_owners(self, changes: Sequence[Change], removed_folders: Sequence[str]) -> Iterator[Caveat]:
        if os.geteuid() == 0:
            return
        foreign: dict[str, list[str]] = {}
        for path in dict.fromkeys(
            [*(path for each in changes for path in _disowned(each)), *removed_folders]
        ):
            with contextlib.suppress(OSError):
                if (version := read_version(path)) and not can_make_with_owner(path, version):
                    kind = "gap.group" if version.uid == os.geteuid() else "gap.user"
                    foreign.setdefault(kind, []).append(path)
        for kind, paths in foreign.items():
            yield Caveat(kind, tuple(paths))

    def _open_files(self, changes: Sequence[Change]) -> Iterator[Caveat]:
        """Undo will not replace or move a file that another process is writing."""
        paths = set()
        for change in changes:
            if change.kind == "modified" and "mode" in change.aspects and not change.is_rewritten:
                continue
            for path in change.paths:
                file, *journals = database_files(path)
                # A deleted file can come back while its process runs, but not beside a journal in use.
                paths.update(journals if change.kind == "deleted" else [file, *journals])
        if busy := sorted((path, holder) for path, holder in holders(paths).items() if holder.writes):
            path, holder = busy[0]
            yield Caveat("gap.open", (path, holder.name), holder.pid)

    def _name_paths(
        self, changes: Sequence[Change], cancel: Cancel, *, is_recorded: bool
    ) -> tuple[dict[str, bool], dict[str, int], list[Caveat]]:
        """Also the sizes of those that must be copied, and the first obstacle of each kind."""
        named: dict[str, bool] = {}
        sizes: dict[str, int] = {}
        obstacles: dict[str, str] = {}
        for change in changes:
            cancel.check()
            for path, is_lost in _paths_of(change):
                if places.within_any(path, [self._stores] if is_recorded else self.excluded):
                    obstacles |= {"undo.store": path} if is_lost else {}
                    continue
                named.setdefault(path, False)
                try:
                    version = read_version(path) if is_lost else None
                except OSError:
                    obstacles.setdefault("undo.unreadable", path)
                    continue
                if version is None or stat.S_ISSOCK(version.mode):
                    continue
                if version.is_special or (version.is_file and not can_read(path)):
                    obstacles.setdefault("undo.unreadable", path)
                elif version.is_file:
                    named[path] = True
                    if not is_recorded or (change.kind == "modified" and change.replaced):
                        sizes[path] = needed_bytes(os.lstat(path))
        return named, sizes, [Caveat(kind, (path,)) for kind, path in obstacles.items()]

    def _survey_gaps(self, survey: Survey | None, named: dict[str, bool]) -> Iterator[Caveat]:
        if survey is None:
            yield Caveat("gap.workspace")
            return
        if survey.scope != (self._workspace, True):
            yield Caveat("gap.but_under" if survey.scope.deep else "gap.but_in", (survey.scope.root,))
        if sizes := {path: size for path, size in self.oversize(survey).items() if not named.get(path)}:
            yield Caveat("gap.budget", tuple(sizes), sum(sizes.values()))
        if survey.mounts:
            yield Caveat("gap.mount", tuple(survey.mounts))
        unreadable = [folder for folder in survey.unreadable if not _is_locked_by_owner(folder)]
        if os.geteuid() != 0:
            unreadable += [
                path for _, mode, path in survey.files() if not mode & stat.S_IROTH and not can_read(path)
            ]
        if unreadable:
            yield Caveat("gap.unreadable", tuple(unreadable))


def _holds_home(folder: str) -> bool:
    return places.within(places.home(), folder)


def _is_locked_by_owner(folder: str) -> bool:
    """Then it can be opened when the time comes to save it."""
    try:
        return os.lstat(folder).st_uid == os.geteuid() and not os.access(folder, os.R_OK | os.X_OK)
    except OSError:
        return False


def _paths_of(change: Change) -> Iterator[tuple[str, bool]]:
    """Each with whether undo will need a copy of it. A rename is undone by renaming, whatever its size."""
    yield change.path, change.kind in ("modified", "deleted") or change.overwrites
    if change.source:
        yield change.source, not _is_rename(change.source, change.path)


def _disowned(change: Change) -> Iterator[str]:
    """The paths to which undo would have to give their owner again. A write in place keeps it."""
    for path, is_lost in _paths_of(change):
        if is_lost and (change.kind != "modified" or change.aspects & {"type", "owner", "target"}):
            yield path


def _is_rename(source: str, target: str) -> bool:
    try:
        return os.stat(os.path.dirname(source)).st_dev == os.stat(places.nearest_folder(target)).st_dev
    except OSError:
        return False
