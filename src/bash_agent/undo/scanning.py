"""Where a command cannot be recorded: a snapshot before it, and a scan for what differs afterwards."""

import time
from collections.abc import Callable

from bash_agent.cancel import Cancel
from bash_agent.changes import places
from bash_agent.changes.places import mounts_in
from bash_agent.changes.rights import Unlocker
from bash_agent.undo import singles
from bash_agent.undo.coverage import Coverage
from bash_agent.undo.database import Database, Entry, Scan
from bash_agent.undo.folder import StoreFolder
from bash_agent.undo.snapshot import Saver, update_snapshot
from bash_agent.undo.survey import take_survey
from bash_agent.undo.terms import Plan, UndoError

_SAVING_SECONDS = 3


class Scanner:
    """Does its work while the store is locked."""

    def __init__(
        self, coverage: Coverage, folder: StoreFolder, database: Database, unlocker: Unlocker
    ) -> None:
        self._coverage, self._folder, self._database, self._unlocker = coverage, folder, database, unlocker

    def snapshot_early(self, cwd: str, cancel: Cancel) -> None:
        if self._database.steps(running=True) or self._database.snapshot.listings():
            return
        # No folder's rights are lent here, since the process may end at any moment.
        if survey := self._coverage.survey(cwd, cancel, None):
            skip = self._coverage.oversize(survey)
            if self._folder.room() > 2 * (survey.size - sum(skip.values())):
                update_snapshot(survey, Saver(self._database, self._unlocker, cancel, skip), afresh=True)

    def begin(
        self, cmd: str, plan: Plan, cancel: Cancel, conversation: str, turn: str, *, whole: bool
    ) -> int:
        """Save what `plan` promised. Unless `whole`, only the paths that the preview named."""
        self.update_running()
        survey = None
        if whole and plan.previewed:
            survey = self._coverage.survey(plan.cwd, cancel, self._unlocker)
        elif whole and plan.scope:
            survey = take_survey(plan.scope, self._coverage.excluded, cancel, self._unlocker)
        saver = Saver(self._database, self._unlocker, cancel)
        missed: list[str] = []
        if survey:
            saver.skip = {path for path in self._coverage.oversize(survey) if not plan.named.get(path)}
            self._credit(update_snapshot(survey, saver, afresh=not self._database.steps(running=True)))
            missed = [*saver.skip, *saver.unreadable, *survey.unreadable]
        versions = singles.save(plan, survey, saver, self._coverage.excluded)
        missed = [] if plan.previewed or plan.gaps else missed
        if missed := missed + [path for path in saver.unreadable if plan.named.get(path)]:
            subject = places.some(missed, self._folder.workspace)
            raise UndoError(f"{subject} too large or unreadable to save for undo.")
        foreseen = {*plan.named, *places.folders_above(plan.named)}
        scan = Scan(
            survey.scope if survey else None,
            list(mounts_in(survey.scope.root)) if survey else [],
            list(versions),
            sorted(foreseen) if plan.previewed else None,
            list(plan.named),
            plan.removed_folders,
            singles.neighbours(versions, foreseen, survey),
        )
        step = self._database.begin_step(cmd, scan, conversation, turn)
        self._database.put_entries(
            step, ((path, Entry(old, old)) for path, old in versions.items()), keep_old=True
        )
        return step

    def update_running(self, not_theirs: Callable[[str], bool] | None = None) -> None:
        """Give the steps that are running what has changed so far, since they share the snapshot."""
        for step in self._database.steps(running=True):
            self._collect(step.id, save=True, not_theirs=not_theirs)

    def differences(self, step: int, *, save: bool) -> dict[str, Entry]:
        saver, scan = self._collect(step, save=save), self._database.scan(step)
        assert scan
        return singles.look_again(self._database.entries(step), scan, saver, self._coverage.excluded)

    def _collect(self, step: int, *, save: bool, not_theirs: Callable[[str], bool] | None = None) -> Saver:
        scan = self._database.scan(step)
        saver = Saver(
            self._database, self._unlocker, deadline=time.monotonic() + _SAVING_SECONDS if save else 0
        )
        if scan and scan.scope:
            # Files that a mount hid or brought were not deleted or created.
            remounted = set(scan.mounts) ^ mounts_in(scan.scope.root).keys()
            survey = take_survey(
                scan.scope, self._coverage.excluded, Cancel(), self._unlocker, avoid=remounted
            )
            saver.skip = self._coverage.oversize(survey)
            found = update_snapshot(survey, saver)
            self._credit(
                {path: entry for path, entry in found.items() if not (not_theirs and not_theirs(path))}
            )
        return saver

    def _credit(self, differences: dict[str, Entry]) -> None:
        """A change that a preview named goes to that step, and any other to each that is running."""
        scans = {
            row.id: scan
            for row in self._database.steps(running=True)
            if (scan := self._database.scan(row.id))
        }
        claimed = {path for scan in scans.values() for path in scan.named}
        for step, scan in scans.items():
            others = claimed - set(scan.named)
            own = (
                (path, entry)
                for path, entry in differences.items()
                if scan.scope and places.within(path, scan.scope.root) and path not in others
            )
            self._database.put_entries(step, own, keep_old=True)
