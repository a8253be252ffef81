"""A shell with its gate. It needs no model."""

import os
import threading
from collections.abc import Mapping
from functools import cached_property

from bash_agent import events
from bash_agent.app.confirm import ExecOnConfirm
from bash_agent.app.job_news import JobNews
from bash_agent.app.own_shell import OwnShell
from bash_agent.app.toolbox import Toolbox
from bash_agent.cancel import Cancel
from bash_agent.config.values import Config, workspace_of
from bash_agent.core import Effect, Judgement
from bash_agent.drafts.store import Drafts
from bash_agent.events import Emit, Event, Result
from bash_agent.gate.interface import Gate, GateContext, GrantList, close_shell
from bash_agent.gate.question import Ask, Explain
from bash_agent.policy.secrets import Masker, masker_for, without_keys
from bash_agent.programs import distrust
from bash_agent.remote.opening import open_gate
from bash_agent.shell.bash import Bash
from bash_agent.shell.interfaces import Watcher
from bash_agent.undo.store import Undo


class Session:
    """Works in `settings.workspace` with `environment`. Only their defaults come from the process."""

    def __init__(
        self,
        settings: Config,
        *,
        environment: Mapping[str, str] = os.environ,
        ask: Ask | None = None,
        emit: Emit = events.ignore,
        watcher: Watcher | None = None,
        masker: Masker | None = None,
        cancel: Cancel | None = None,
        slots: threading.Semaphore | None = None,
        toolbox: Toolbox | None = None,
        resumes_elsewhere: bool = False,
    ) -> None:
        self._resumes_elsewhere = resumes_elsewhere
        self.settings, self.cancel = settings, cancel or Cancel()
        self.masker = masker or masker_for(settings)
        at_terminal = watcher is not None and watcher.keyboard is not None
        self.toolbox = toolbox or Toolbox(settings, self.masker.mask, at_terminal=at_terminal)
        self.workspace = workspace_of(settings)
        distrust(str(self.workspace), *map(os.path.expanduser, settings.add_dir))
        self.environment, withheld = without_keys(environment, settings.secrets(), settings.reveal)
        self.ask, self._listeners, self._turn = ask, [self.toolbox.hear, emit], threading.RLock()
        folder = self.workspace if settings.target == "local" else settings.workspace
        self.bash = Bash(
            cwd=folder,
            env=self.environment,
            target=settings.target,
            attended=ask is not None,
            keep_jobs=settings.keep_jobs,
        )
        self.job_news = JobNews(self.bash, self.masker.mask)
        self.own_shell = OwnShell(self.bash, settings, self.cancel)
        self._context = GateContext(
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
        self.start_notices: list[events.Notice] = []
        """Told before the first command, since the REPL's session starts behind its prompt."""
        try:
            if settings.aliases and settings.target == "local":
                self.start_notices = self.own_shell.give_to_all()
            if settings.sandbox or settings.add_dir or self.bash.target.remote:
                _ = self.gate  # these may fail, which must be known at once
        except BaseException:
            self.bash.close()
            raise

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def gate(self) -> Gate:
        """Made when it is first needed, so that a first request need not wait for it."""
        return open_gate(self._context)

    @property
    def workspace_on_target(self) -> str:
        return self.gate.workspace if self.bash.target.remote else str(self.workspace)

    @property
    def protects_files(self) -> bool:
        """False on a target without bash-agent."""
        return not self.bash.target.remote or self.gate.protects_files

    @property
    def grants(self) -> GrantList:
        return self.gate.grants

    @property
    def undo_store(self) -> Undo:
        return self.gate.undo_store()

    @property
    def drafts(self) -> Drafts:
        return self.gate.drafts()

    def listen_first(self, listener: Emit) -> None:
        """It hears each event before the earlier listeners do, and can stop it by raising."""
        self._listeners.insert(0, listener)

    def emit(self, event: Event) -> None:
        for listener in self._listeners:
            listener(event)

    def confirm(self, explain: Explain | None = None) -> ExecOnConfirm:
        gate = self.gate
        while self.start_notices:
            self.emit(self.start_notices.pop(0))
        return ExecOnConfirm(
            self.bash,
            self.ask,
            self.settings,
            gate=gate,
            explain=explain,
            turn=self._turn,
            resumes_elsewhere=self._resumes_elsewhere,
        )

    def execute(self, cmd: str) -> Result:
        return self.confirm().execute(cmd)

    def judge(self, cmd: str) -> Judgement:
        return self.gate.judgement(cmd)

    def preview(self, cmd: str, *, unasked: bool = False) -> Effect:
        """What `cmd` would do, whatever its verdict short of a denial. Nothing is proposed."""
        return self.gate.preview(cmd, unasked)

    def look(self, cmd: str) -> str | None:
        """Unlike `gate.look`, naming this does not make the gate."""
        return self.gate.look(cmd)

    def expect_changes(self) -> None:
        """Make the gate, and have it get ready unless no command could get approval."""
        gate = self.gate
        if self.ask or self.settings.approve not in ("ask", "reads"):
            gate.expect_changes()

    def time_limit(self) -> float | None:
        """For a command that asks for none."""
        return self._context.time_limit()

    def tell_of_ended_jobs(self) -> None:
        for notice in self.job_news.for_user():
            self.emit(notice)

    def take_job_news(self) -> list[str]:
        """For the model. The user is told first, unless the front end has done that already."""
        self.tell_of_ended_jobs()
        return self.job_news.for_model()

    def learn_secrets(self) -> None:
        self._context.learn_secrets()

    def mask(self, text: str) -> str:
        self.learn_secrets()
        return self.masker.mask(text)

    def close(self) -> None:
        self.toolbox.close()
        self.own_shell.close()
        close_shell(self.bash, vars(self).get("gate"), self.emit)
