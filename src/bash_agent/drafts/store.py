"""The drafts of this machine: finding, reading, applying and discarding them."""

import contextlib
import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from bash_agent import paths
from bash_agent.changes import places
from bash_agent.changes.compare import compare
from bash_agent.changes.describe import describe
from bash_agent.changes.diffs import with_whole_diffs
from bash_agent.changes.summary import is_folded, runs_later
from bash_agent.changes.versions import read_version
from bash_agent.config.values import Config
from bash_agent.core import Caveat, Change, Draft
from bash_agent.drafts.applying import Application, Applied, has_begun
from bash_agent.drafts.folder import DraftError, DraftFolder, Facts
from bash_agent.drafts.layers import DraftDelta, reading
from bash_agent.undo.budget import DAY_SECONDS
from bash_agent.undo.goals import alike
from bash_agent.undo.opening import open_store
from bash_agent.undo.selection import Selection
from bash_agent.undo.store import UndoStore

_ENDED_SECONDS = 90 * DAY_SECONDS
"""A conversation that is resumed within that time learns how its draft ended."""


class Drafts(Protocol):
    """What a front end may ask of a `DraftStore`, which may be on another machine."""

    def waiting(self) -> list[Draft]:
        """Those of every workspace that have changes, newest first, and without the changes' meaning."""

    def find(self, name: str, conversation: str, folder: str) -> str | None:
        """The one whose id starts with `name`. Or else the conversation's, or the folder's latest."""

    def summary(self, draft: str) -> Draft:
        """Without its changes, and also once it has ended."""

    def read(self, draft: str, with_diffs: bool = False) -> Draft: ...

    def apply(self, draft: str, only: Sequence[str] = (), force: bool = False, stamp: str = "") -> Applied:
        """With the `stamp` of what was shown, it raises `DraftChanged` unless that is still all."""

    def discard(self, draft: str) -> None: ...


class DraftChanged(DraftError):
    def __init__(self) -> None:
        super().__init__("The draft has changed since it was shown, so nothing was applied.")


class DraftStore:
    def __init__(
        self,
        undo_store: Callable[[str], UndoStore],
        folder: Path | None = None,
        release: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`undo_store` takes a workspace. `release` ends what the caller runs in the draft of that id."""
        self.folder = folder or paths.data_dir() / "drafts"
        self._undo_store, self._release = undo_store, release

    def _open(self, draft: str) -> DraftFolder:
        return DraftFolder(self.folder.resolve() / (draft if draft.isalnum() else "none"))

    def _unended(self) -> list[tuple[DraftFolder, Facts]]:
        """Newest first. One that cannot be read does not keep the others from being found."""
        found = []
        for folder in [self._open(path.parent.name) for path in self.folder.glob("*/journal")]:
            with contextlib.suppress(DraftError):
                if not (facts := folder.facts).ending:
                    found.append((folder, facts))
        return sorted(found, key=lambda each: -each[1].time)

    def of(self, conversation: str, workspace: str) -> DraftFolder | None:
        own = (conversation, workspace)
        found = (folder for folder, facts in self._unended() if (facts.conversation, facts.workspace) == own)
        return next(found, None) if conversation else None

    def create(self, conversation: str, workspace: str) -> DraftFolder:
        self._tidy()
        return DraftFolder.create(self.folder, workspace, conversation)

    def waiting(self) -> list[Draft]:
        self._tidy()
        listed = (replace(folder.summary(), changes=self._changes(folder)) for folder, _ in self._unended())
        return [each for each in listed if each.changes]

    def find(self, name: str, conversation: str, folder: str) -> str | None:
        if name:
            named = [path.name for path in self.folder.glob("*") if path.name.startswith(name)]
            if len(named) > 1:
                raise DraftError(f"Several drafts start with {name}. Give more of the id.")
            return self._waiting(named[0]).id if named else None
        drafts = self._unended()
        own = [each for each, facts in drafts if conversation and facts.conversation == conversation]
        near = [(each, facts) for each, facts in drafts if _is_meant(facts.workspace, folder)]
        near.sort(key=lambda each: -len(each[1].workspace))
        return next((each.id for each in (*own, *dict(near)) if self._changes(each)), None)

    def summary(self, draft: str) -> Draft:
        return self._open(draft).summary()

    def _waiting(self, draft: str) -> DraftFolder:
        if ending := (folder := self._open(draft)).facts.ending:
            raise DraftError(f"Draft {draft} was already {ending}.")
        return folder

    @contextlib.contextmanager
    def _delta(self, folder: DraftFolder) -> Iterator[DraftDelta]:
        try:
            with reading(folder) as delta:
                yield delta.read_whole()
        except OSError as error:
            raise DraftError(f"Draft {folder.id} cannot be used: {error}") from None

    def _changes(self, folder: DraftFolder) -> tuple[Change, ...]:
        with self._delta(folder) as delta:
            return tuple(compare(delta))

    def read(self, draft: str, with_diffs: bool = False) -> Draft:
        with self._delta(folder := self._waiting(draft)) as delta:
            found = _described(folder.summary(), delta)
            if with_diffs:
                return replace(found, changes=tuple(with_whole_diffs(found.changes, delta, found.workspace)))
            return found

    def apply(self, draft: str, only: Sequence[str] = (), force: bool = False, stamp: str = "") -> Applied:
        folder = self._waiting(draft)
        self._release(draft)
        with folder.locked(alone=True), self._delta(self._waiting(draft)) as delta:
            found = _described(folder.summary(), delta)
            if stamp not in ("", found.stamp):
                raise DraftChanged
            return Application(folder, found, delta, self._undo_store(found.workspace), force=force).run(only)

    def discard(self, draft: str) -> None:
        folder = self._waiting(draft)
        self._release(draft)
        with folder.locked(alone=True):
            if token := (facts := self._waiting(draft).facts).applying:
                self._take_back(self._undo_store(facts.workspace), token)
            folder.end("discarded")

    @staticmethod
    def _take_back(store: UndoStore, token: str) -> None:
        """An apply that was cut short."""
        step = store.step_of(token)
        if step and has_begun(step) and not store.undo(Selection(step=step.number)).complete:
            raise DraftError(f"An apply was cut short, and cannot be taken back. See undo {step.number}.")
        store.drop(token)

    def remove_if_empty(self, folder: DraftFolder) -> None:
        with contextlib.suppress(DraftError, OSError), folder.locked(alone=True):
            if not ((facts := folder.facts).ending or facts.picked or self._changes(folder)):
                paths.remove_tree(str(folder.path))

    def _tidy(self) -> None:
        """What a kill has left, and the facts of drafts that ended long ago."""
        for path in self.folder.glob("*"):
            with contextlib.suppress(DraftError, OSError):
                folder, age = self._open(path.name), time.time() - os.stat(path).st_mtime
                if folder.facts.ending and age > _ENDED_SECONDS:
                    paths.remove_tree(str(path))
                elif folder.facts.ending and folder.facts.time:
                    folder.remove_contents()
                elif age > DAY_SECONDS and not folder.summary().commands:
                    self.remove_if_empty(folder)


def open_drafts(settings: Config) -> DraftStore:
    """For a caller that has no gate, and so runs nothing in them."""
    return DraftStore(lambda workspace: open_store(settings, Path(workspace)))


def _is_meant(workspace: str, folder: str) -> bool:
    """Every folder is below the home folder, so being there is not enough."""
    return workspace == folder or (
        places.within(folder, workspace) and not places.within(places.home(), workspace)
    )


def _described(draft: Draft, delta: DraftDelta) -> Draft:
    changes, home = describe(delta), places.home()
    later = [each.path for each in changes if runs_later(each, home)]
    told = [each for each in changes if each.role == "git" or not is_folded(each, draft.workspace)]
    paths_told = sorted({*later, *(path for each in told for path in each.paths)})
    versions = [
        (path, new and not new.is_folder and (*new.identity, new.mode))
        for path in paths_told
        for new in [delta.after.get(path)]
    ]
    outdated = [
        path for each in told if each.role != "git" for path in each.paths if _is_outdated(path, delta)
    ]
    is_half_applied = any(each.kind == "draft.half_applied" for each in draft.caveats)
    caveats = [Caveat("draft.outdated", tuple(outdated))] if outdated and not is_half_applied else []
    return replace(
        draft,
        changes=tuple(changes),
        runs_later=tuple(later),
        caveats=(*draft.caveats, *caveats),
        stamp=hashlib.sha256(ascii(versions).encode()).hexdigest()[:16],
    )


def _is_outdated(path: str, delta: DraftDelta) -> bool:
    with contextlib.suppress(OSError):
        return not alike(read_version(path), delta.before.get(path))
    return False
