"""Storing what one command does beyond files.

What is saved before it runs has a running step of its own, so that it outlasts an agent that is killed.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bash_agent.cancel import Cancel
from bash_agent.undo import budget
from bash_agent.undo.database import Database
from bash_agent.undo.folder import StoreFolder
from bash_agent.undo.recorder import Unmade
from bash_agent.undo.remotes import Remotes

if TYPE_CHECKING:
    from bash_agent.beyond.interface import RemoteChange


class RemoteRecording:
    """Its methods raise `UndoError`."""

    def __init__(self, folder: StoreFolder, max_bytes: int, work: Unmade, cwd: str) -> None:
        self._folder, self._max_bytes, self._work, self._cwd = folder, max_bytes, work, cwd
        self._step: int | None = None
        self._sign: int | None = None

    def _own_step(self, database: Database) -> int:
        if self._step is None:
            self._step = database.begin_step(self._work.label, None, self._work.conversation, self._work.turn)
            self._sign = self._folder.mark_running(self._step)
        return self._step

    def new_file(self) -> tuple[Path, int]:
        """For a copy, with the room that the budget leaves for it."""
        with self._folder.open(Cancel()) as database:
            file = Remotes(database, self._folder.path).new_file(self._own_step(database))
            return file, budget.room(database, self._max_bytes)

    def note(self, saved: Sequence["RemoteChange"]) -> None:
        with self._folder.open(Cancel()) as database:
            Remotes(database, self._folder.path).put(self._own_step(database), saved, self._cwd)

    def finish(self, changes: Sequence["RemoteChange"], number: int | None) -> None:
        """They join the step with that `number`, if there is one."""
        if not (changes or self._step):
            return
        with self._folder.open(Cancel()) as database:
            own = self._own_step(database)
            step = next((each.id for each in database.steps() if number and each.number == number), own)
            Remotes(database, self._folder.path).put(step, changes, self._cwd)
            if changes and step == own:
                database.finish_step(own, [], {}, False)
            else:
                database.drop_step(own)
            database.contents.sweep()
            self._folder.forget_agent(own)
        self._step = None

    def close(self) -> None:
        """A step that was not finished is then taken for that of an agent that died."""
        if self._sign is not None:
            os.close(self._sign)
            self._sign = None
