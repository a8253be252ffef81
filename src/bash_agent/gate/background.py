"""Undo for what goes on between commands.

What a command's jobs change after it has returned is a step of its own. Outside the sandbox, a command
that the user has moved into the background keeps its step open until it ends.
"""

import contextlib
import os

from bash_agent.events import Emit, Notice
from bash_agent.gate.account import Changed
from bash_agent.gate.confinement import Confinement
from bash_agent.gate.sandbox_news import in_words
from bash_agent.gate.saving import Saving
from bash_agent.sandbox.confined import Confined
from bash_agent.shell.jobs import Job
from bash_agent.undo.terms import Recording


class Background:
    def __init__(self, confinement: Confinement, saving: Saving, emit: Emit) -> None:
        self._confinement, self._saving, self._emit = confinement, saving, emit
        self._walls: dict[str, Confined] = {}
        self._followed: dict[Job, Recording] = {}

    def follow(self, job: Job, step: contextlib.ExitStack, recording: Recording) -> None:
        """The step is closed the moment that the job ends."""
        self._followed[job] = recording
        job.when_ended(step.close)

    def after(self, wall: Confined) -> None:
        """A confined command's guards go for its jobs too."""
        self._walls = {watch: each for watch, each in self._walls.items() if os.path.exists(watch)}
        self._walls[wall.watch] = wall

    def settle(self, *, is_last: bool = False) -> None:
        for job in [job for job in self._followed if not job.running]:
            self._tell(self._followed.pop(job), f"In the background, job {job.number}:")
        for recording in self._saving.settle(is_last=is_last):
            wall = self._walls.get(recording.watch)
            if wall and (planted := self._confinement.planted(wall, recording.changes)):
                wall.sandbox.close()
                is_clean = self._saving.roll_back(recording)
                what = in_words(planted, wall.sandbox.workspace)
                fate = "and that was rolled back" if is_clean else "which is still there"
                self._emit(Notice(f"Background jobs were stopped: one made {what}, {fate}.", warning=True))
                continue
            if wall:
                self._confinement.note_work(recording.changes)
            self._tell(recording, "Meanwhile, in the background:")

    def _tell(self, recording: Recording, heading: str) -> None:
        if recording.changes:
            self._emit(Notice(heading))
            self._emit(Changed(recording.changes, False, [], held=recording.held_bytes))
        for note in recording.notes:
            self._emit(Notice(note, warning=True))
