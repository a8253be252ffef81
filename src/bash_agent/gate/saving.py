"""The gate's use of the undo store: saving around a command, and rolling one back."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bash_agent.beyond.kinds import Kinds
from bash_agent.cancel import Cancel
from bash_agent.core import Caveat, Judgement, Proposal, Request
from bash_agent.events import Changed, Waiting
from bash_agent.gate.interface import GateContext
from bash_agent.sandbox.recording.support import why_no_recording
from bash_agent.undo.errors import UndoDiskFull, UndoError
from bash_agent.undo.opening import open_store
from bash_agent.undo.plan import DISK_FULL, Plan, Recording
from bash_agent.undo.store import UndoStore


class Saving:
    def __init__(self, context: GateContext) -> None:
        self._context, self._bash, self._settings = context, context.bash, context.settings
        self._store: UndoStore | None = None
        self._getting_ready: threading.Thread | None = None
        self._ready_cancel = Cancel()
        self.kinds = Kinds(self._bash.environment, context.workspace)
        self.unrecordable: dict[str, list[Caveat]] = {}
        """The commands that have turned out to be so, with what they ran into."""

    @property
    def store(self) -> UndoStore:
        if self._store is None:
            folder = self._bash.scratch / "undo" if self._settings.no_save else None
            self._store = open_store(self._settings, Path(self._context.workspace), folder)
            self._store.kinds = self.kinds
        return self._store

    def get_ready(self, first: Callable[[], object] | None) -> None:
        """On a thread: `first`, and then a snapshot if commands cannot be recorded."""

        def work(store: UndoStore, cwd: str) -> None:
            if first:
                first()
            if why_no_recording():
                store.snapshot_early(cwd, self._ready_cancel)

        if self._settings.undo and not (self._bash.target.remote or self._getting_ready):
            arguments = self.store, self._bash.cwd
            self._getting_ready = threading.Thread(target=work, args=arguments, name="undo", daemon=True)
            self._getting_ready.start()

    def stop_getting_ready(self) -> None:
        if self._getting_ready:
            self._ready_cancel.request()
            self._getting_ready.join()

    def settle(self, *, only: str = "", is_last: bool = False) -> list[Recording]:
        """As the store's method does, if there has been any need of the store."""
        return self._store.settle(only=only, is_last=is_last) if self._store else []

    def close(self) -> None:
        if self._settings.no_save and self._store:  # it may hold files on other disks
            with suppress(UndoError):
                self._store.clear()

    def note_own(self, cmd: str, judgement: Judgement, conversation: str) -> None:
        if not judgement.only_reads and not self._bash.target.remote:
            self.store.record_nothing(
                f"!{self._context.masker.mask(cmd)}", conversation=conversation, by_user=True
            )

    def label(self, request: Request) -> str:
        return self._context.masker.mask(request.edited or request.action.label or request.text)

    @contextmanager
    def record(self, proposal: Proposal, plan: Plan | None) -> Iterator[Recording | None]:
        """None if it runs without undo, as the user was told. Raises `UndoError` if saving fails."""
        origin, label = proposal.request.origin, self.label(proposal.request)
        with ExitStack() as stack:
            recording = self._start(stack, label, proposal, plan) if plan else None
            try:
                yield recording
            finally:
                if recording is None and not proposal.judgement.only_reads:
                    self._context.emit(Changed(self._context.workspace, is_blind=True))
                    if not self._bash.target.remote:
                        self.store.record_nothing(label, conversation=origin.conversation, turn=origin.turn)

    def _start(self, stack: ExitStack, label: str, proposal: Proposal, plan: Plan) -> Recording | None:
        self._context.emit(Waiting("Saving for undo"))
        record = self.store.record(
            label,
            plan,
            self._context.cancel,
            conversation=proposal.request.origin.conversation,
            turn=proposal.request.origin.turn,
            ignored=[str(self._bash.scratch)],
            is_unasked=proposal.effect.is_contained,
        )
        try:
            return stack.enter_context(record)
        except UndoDiskFull:
            if any(obstacle.kind == DISK_FULL for obstacle in plan.obstacles):
                return None
            raise

    def roll_back(self, recording: Recording | None) -> bool:
        """Whether the files are now as they were before the command."""
        if recording is None or not recording.is_stored:
            return False
        try:
            return recording.step is None or self.store.roll_back(recording.step).complete
        except UndoError:
            return False
