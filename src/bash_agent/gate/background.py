"""Undo for what goes on between commands.

What confined jobs change is a step of its own. Outside the sandbox, a command that the user has moved into
the background keeps its step open until it ends.
"""

import contextlib

from bash_agent.cancel import Cancel
from bash_agent.effects.sandbox.confined import Confined
from bash_agent.effects.undo import Recording, UndoError
from bash_agent.events import Emit, Notice
from bash_agent.gate.account import Changed
from bash_agent.gate.confinement import Confinement
from bash_agent.gate.proposal import Origin
from bash_agent.gate.sandbox_news import in_words
from bash_agent.gate.saving import Saving
from bash_agent.shell.jobs import Job

LABEL = "(background jobs)"


class Background:
    def __init__(self, confinement: Confinement, saving: Saving, emit: Emit) -> None:
        self._confinement, self._saving, self._emit = confinement, saving, emit
        self._open = contextlib.ExitStack()
        self._recording: Recording | None = None
        self._last: tuple[Confined, Origin] | None = None
        self._followed: dict[Job, Recording] = {}

    def follow(self, job: Job, step: contextlib.ExitStack, recording: Recording) -> None:
        """The step is closed the moment that the job ends, before anyone else's change can join it."""
        self._followed[job] = recording
        job.when_ended(step.close)

    def after(self, wall: Confined, origin: Origin) -> None:
        """Name the latest confined command. Its guards and its turn go for the jobs."""
        self._last = wall, origin

    def watch(self) -> None:
        if self._recording or not (self._last and self._last[0].sandbox.keeper.others()):
            return
        store, origin = self._saving.store, self._last[1]
        with contextlib.suppress(UndoError):  # the next command meets the same trouble, and tells of it
            plan = store.plan(store.workspace, None, Cancel())
            record = store.record(
                LABEL, plan, Cancel(), conversation=origin.conversation, turn=origin.turn, confined=True
            )
            self._recording = self._open.enter_context(record)

    def settle(self) -> None:
        for job in [job for job in self._followed if not job.running]:
            self._tell(self._followed.pop(job), f"In the background, job {job.number}:")
        recording, self._recording = self._recording, None
        if not (recording and self._last):
            return
        wall = self._last[0]
        recording.witnessed = wall.sandbox.log.take_witnessed()
        self._open.close()
        if planted := self._confinement.planted(wall, recording.changes):
            wall.sandbox.close()
            fate = "and that was rolled back" if self._saving.roll_back(recording) else "which is still there"
            what = in_words(planted, wall.sandbox.workspace)
            self._emit(Notice(f"Background jobs were stopped: one made {what}, {fate}.", warning=True))
        elif recording.changes:
            self._tell(recording, "Meanwhile, in the background:")

    def _tell(self, recording: Recording, heading: str) -> None:
        if recording.changes:
            self._emit(Notice(heading))
            self._emit(Changed(recording.changes, False, []))
        for note in recording.notes:
            self._emit(Notice(note, warning=True))
