"""A shell with its gate. It needs no model."""

import os
import threading
from collections.abc import Mapping

from bash_agent import events
from bash_agent.cancel import Cancel
from bash_agent.config.settings import Settings
from bash_agent.config.workspace import workspace_of
from bash_agent.effects.undo import UndoStore
from bash_agent.events import Emit, Event, Result
from bash_agent.gate.confirm import ExecOnConfirm
from bash_agent.gate.gate import Gate
from bash_agent.gate.proposal import Effect
from bash_agent.gate.question import Ask, Explain
from bash_agent.policy.grants import Grants
from bash_agent.policy.secrets import Masker
from bash_agent.policy.verdict import Judgement
from bash_agent.policy.withheld import without_keys
from bash_agent.shell.bash import Bash
from bash_agent.shell.watcher import Watcher


def masker_for(settings: Settings) -> Masker:
    return Masker(settings.secrets(), settings.reveal)


class Session:
    """Works in `settings.workspace` with `environment`. Only their defaults come from the process."""

    def __init__(
        self,
        settings: Settings,
        *,
        environment: Mapping[str, str] = os.environ,
        ask: Ask | None = None,
        emit: Emit = events.ignore,
        watcher: Watcher | None = None,
        masker: Masker | None = None,
        cancel: Cancel | None = None,
        slots: threading.Semaphore | None = None,
    ) -> None:
        self.settings, self.cancel = settings, cancel or Cancel()
        self.masker = masker or masker_for(settings)
        self.workspace = workspace_of(settings)
        self.environment, withheld = without_keys(environment, settings.secrets(), settings.reveal)
        self._ask, self._listeners = ask, [emit]
        folder = self.workspace if settings.target == "local" else settings.workspace
        self.bash = Bash(cwd=folder, env=self.environment, target=settings.target, attended=ask is not None)
        self.gate = Gate(
            self.bash,
            settings,
            self.workspace,
            attended=ask is not None,
            masker=self.masker,
            withheld=withheld,
            emit=self.emit,
            watcher=watcher,
            cancel=self.cancel,
            slots=slots,
        )

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def grants(self) -> Grants:
        return self.gate.judge.grants

    @property
    def undo_store(self) -> UndoStore:
        return self.gate.undo_store()

    def listen_first(self, listener: Emit) -> None:
        """It hears each event before the earlier listeners do, and can stop it by raising."""
        self._listeners.insert(0, listener)

    def emit(self, event: Event) -> None:
        for listener in self._listeners:
            listener(event)

    def confirm(self, explain: Explain | None = None) -> ExecOnConfirm:
        return ExecOnConfirm(self.bash, self._ask, gate=self.gate, explain=explain)

    def execute(self, cmd: str) -> Result:
        return self.confirm().execute(cmd)

    def judge(self, cmd: str) -> Judgement:
        return self.gate.judge.command(cmd)

    def preview(self, cmd: str) -> Effect:
        """What `cmd` would do, whatever its verdict short of a denial. Nothing is proposed."""
        return self.gate.protection.preview(cmd, self.judge(cmd))

    def expect_changes(self) -> None:
        """Start undo's first snapshot in the background, unless no command could get approval to need it."""
        if self._ask or self.settings.approve not in ("ask", "reads"):
            self.gate.saving.start_snapshot()

    def why_no_preview(self) -> str | None:
        return self.gate.protection.why_no_preview()

    def learn_secrets(self) -> None:
        self.gate.judge.learn_secrets()

    def mask(self, text: str) -> str:
        self.learn_secrets()
        return self.masker.mask(text)

    def close(self) -> None:
        running = [job for job in self.bash.jobs if job.running]
        for job in running:  # before the sandbox goes, so that they can end in good order
            job.stop(wait=False)
        for job in running:
            job.stop()
        self.gate.close()
        self.bash.close()
        for job in running:
            fate = "has detached itself, and keeps running" if job.escaped else "was stopped"
            self.emit(events.Notice(f"Background job {job.number} {fate}."))
