"""What confined jobs change between commands is a step of its own, so that it too can be undone."""

import contextlib

from bash_agent.cancel import Cancel
from bash_agent.effects.sandbox import Confined
from bash_agent.effects.undo import Recording, UndoError
from bash_agent.events import Emit, Notice
from bash_agent.gate.account import Changed
from bash_agent.gate.confinement import Confinement
from bash_agent.gate.proposal import Origin
from bash_agent.gate.sandbox_news import in_words
from bash_agent.gate.saving import Saving

LABEL = "(background jobs)"


class Background:
    def __init__(self, confinement: Confinement, saving: Saving, emit: Emit) -> None:
        self._confinement, self._saving, self._emit = confinement, saving, emit
        self._open = contextlib.ExitStack()
        self._recording: Recording | None = None
        self._last: tuple[Confined, Origin] | None = None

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
            self._emit(Notice("Meanwhile, in the background:"))
            self._emit(Changed(recording.changes, False, []))
